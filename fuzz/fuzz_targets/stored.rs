//! A ledger from a store, and a cursor from a client.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (u64, &[u8])| sidewire_cloud::fuzz_stored(input.0, input.1));
