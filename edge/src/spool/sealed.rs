//! Checksums. SQLite checks the structure of its file, but not what the rows hold.

use serde::{Serialize, de::DeserializeOwned};

pub(super) fn checksum(bytes: &[u8]) -> i64 {
    twox_hash::XxHash64::oneshot(0, bytes) as i64
}

/// One line: a checksum, a space, and JSON.
pub(super) fn seal(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    format!("{} {json}", checksum(json.as_bytes()))
}

/// `None` if the line is damaged. In its database, format version 1 wrote the JSON alone.
pub(super) fn unseal<T: DeserializeOwned>(line: &str) -> Option<T> {
    if line.starts_with('{') {
        return serde_json::from_str(line).ok();
    }
    let (sum, json) = line.split_once(' ')?;
    (sum.parse() == Ok(checksum(json.as_bytes()))).then(|| serde_json::from_str(json).ok())?
}
