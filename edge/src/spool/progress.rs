//! How far a file has been read. A file is known by its rows, since rotation changes its name, and
//! copying or compressing it changes everything else.

use serde::{Deserialize, Serialize};
use sidewire_data::Record;

/// Each hash is of the file's samples from its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FileProgress {
    /// Names the file in this spool. The one file of format version 1 has 0.
    pub(crate) id: u64,
    pub(crate) samples: u64,
    /// The hash of those samples.
    pub(crate) fingerprint: u64,
    /// The hash of the first, which finds the file again. Format version 1 kept none.
    pub(crate) first: Option<u64>,
    /// The hash without the last, if that one's line had no ending and so may yet grow.
    pub(crate) before_open_line: Option<u64>,
    /// The hashes at the two greatest powers of two that `samples` has reached, the smaller first.
    checkpoints: [u64; 2],
}

/// The hash of a file's first samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Prefix {
    pub(crate) samples: u64,
    pub(crate) fingerprint: u64,
}

impl FileProgress {
    pub(crate) fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn of_version_1(Prefix { samples, fingerprint }: Prefix) -> Self {
        Self { samples, fingerprint, ..Self::default() }
    }

    pub(crate) fn advance(&mut self, sample: &Record, line_is_open: bool) {
        self.before_open_line = line_is_open.then_some(self.fingerprint);
        self.samples += 1;
        self.fingerprint = sample.fingerprint(self.fingerprint);
        self.first.get_or_insert(self.fingerprint);
        if self.samples.is_power_of_two() {
            self.checkpoints = [self.checkpoints[1], self.fingerprint];
        }
    }

    pub(crate) fn whole(&self) -> Prefix {
        Prefix { samples: self.samples, fingerprint: self.fingerprint }
    }

    /// From a quarter to a half of the samples. It tells a slightly shorter copy from another file.
    pub(crate) fn checkpoint(&self) -> Prefix {
        Prefix { samples: 1 << self.samples.max(1).ilog2() >> 1, fingerprint: self.checkpoints[0] }
    }
}
