//! The spool's bookkeeping.
//!
//! The database holds it, in the same transactions as the samples. The file `mark` holds a copy,
//! which `--status` reads. SQLite takes a truncated log for an older, sound database, so that
//! copy is also what shows that samples have gone.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use serde::{Deserialize, Serialize};
use sidewire_data::Time;
use sidewire_service::BadInput;

pub(super) const MARK: &str = "mark";

pub(super) fn checksum(bytes: &[u8]) -> i64 {
    twox_hash::XxHash64::oneshot(0, bytes) as i64
}

/// The part of a file that the spool has taken.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct FilePrefix {
    /// The number of the file's first sample.
    pub(super) first_seq: u64,
    pub(crate) samples: u64,
    pub(crate) fingerprint: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) device: String,
    pub(crate) epoch: u64,
    /// Samples below this number are acknowledged, or were dropped.
    pub(super) released: u64,
    /// The number of the next sample.
    pub(super) next: u64,
    /// The most that `next` has been. The samples from `next` to here were destroyed.
    pub(crate) high: u64,
    /// The input, if it is a file.
    pub(crate) file: Option<FilePrefix>,
    pub(crate) depth: u64,
    pub(crate) bytes: u64,
    /// When the oldest sample was accepted.
    pub(super) oldest: Option<i64>,
    pub(crate) dropped: u64,
    pub(crate) lost: u64,
}

/// Few enough bits to stay exact in JSON.
pub(super) fn new_epoch() -> u64 {
    rand::random_range(1..1 << 48)
}

impl State {
    /// The state of the spool in `directory`, which an agent may be using.
    pub(crate) fn of(directory: &Path) -> Result<Self, BadInput> {
        // A read can meet a write halfway.
        (0..3)
            .find_map(|_| Self::read_mark(directory))
            .ok_or_else(|| BadInput(format!("{}: there is no readable spool", directory.display())))
    }

    pub(super) fn read_mark(directory: &Path) -> Option<Self> {
        let text = std::fs::read_to_string(directory.join(MARK)).ok()?;
        let (sum, json) = text.lines().next()?.split_once(' ')?;
        (sum.parse() == Ok(checksum(json.as_bytes()))).then(|| serde_json::from_str(json).ok())?
    }

    pub(super) fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// In place and without a sync: the copy may lag, and then it only shows less.
    pub(super) fn write_mark(&self, mark: &File) {
        let json = self.json();
        mark.write_all_at(format!("{} {json}\n{:64}", checksum(json.as_bytes()), "").as_bytes(), 0)
            .ok();
    }

    /// Samples that damage destroyed, and that their file could still restore.
    pub(crate) fn missing(&self) -> u64 {
        self.high.saturating_sub(self.next)
    }

    pub(crate) fn age_seconds(&self) -> f64 {
        self.oldest
            .filter(|_| self.depth > 0)
            .map_or(0.0, |at| (Time::now().millis() - at).max(0) as f64 / 1000.0)
    }
}
