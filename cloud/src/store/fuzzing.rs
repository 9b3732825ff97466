//! The fuzzer's way to the stores' own decoders.

use super::{ledger::Ledger, page::Cursor};

/// Reads `bytes` as a ledger and as a cursor. Written again, each must read the same.
pub fn fuzz_stored(next_seq: u64, bytes: &[u8]) {
    if let Ok(ledger) = Ledger::read(bytes, next_seq) {
        let written = ledger.to_bytes();
        let again = Ledger::read(&written, ledger.next_seq());
        assert_eq!(again.ok().map(|again| again.to_bytes()), Some(written));
    }
    if let Ok(Some(cursor)) = Cursor::parse(&String::from_utf8_lossy(bytes)) {
        let written = cursor.to_string();
        let again = Cursor::parse(&written).ok().flatten();
        assert_eq!(again.map(|again| again.to_string()), Some(written));
    }
}
