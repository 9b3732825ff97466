//! Open Inference Protocol requests, as gRPC and as REST with binary tensors.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| sidewire_cloud::fuzz_tensors(input));
