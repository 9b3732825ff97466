//! How far a file has been read. A file is known by its rows, since rotation changes its name, and
//! copying or compressing it changes everything else.

use serde::{Deserialize, Serialize};
use sidewire_data::Record;

/// The distances, in samples, between the hashes that are kept of a file's latest part.
const STRIDES: [u64; 5] = [1, 8, 64, 512, 4096];
/// Hashes kept at each stride.
const RECENT: u64 = 16;

/// A last line that had no ending when it was taken, and so may yet grow.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenLine {
    /// The hash of the samples before it.
    pub(crate) before: u64,
    /// Whether its sample was made from the cell at which it ended.
    pub(crate) ends_in_a_used_cell: bool,
}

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
    /// Of the last sample.
    pub(crate) open_line: Option<OpenLine>,
    /// Where samples are windows, the rows up to the last one's end. Another hop cuts other windows
    /// from the same rows.
    pub(crate) readings: Option<Prefix>,
    /// The hashes at the two greatest powers of two that `samples` has reached, the smaller first.
    checkpoints: [u64; 2],
    /// For each of [`STRIDES`], a ring of half-length hashes at its latest multiples. They find the
    /// place in a file that has lost its end, as a log does in a power cut.
    recent: [[u32; RECENT as usize]; STRIDES.len()],
}

/// The hash of a file's first samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Prefix {
    pub(crate) samples: u64,
    pub(crate) fingerprint: u64,
}

impl Prefix {
    pub(crate) fn and(self, next: &Record) -> Self {
        Self { samples: self.samples + 1, fingerprint: next.fingerprint(self.fingerprint) }
    }
}

impl FileProgress {
    pub(crate) fn new(id: u64) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn of_version_1(Prefix { samples, fingerprint }: Prefix) -> Self {
        Self { samples, fingerprint, ..Self::default() }
    }

    pub(crate) fn advance(&mut self, sample: &Record) {
        Prefix { samples: self.samples, fingerprint: self.fingerprint } = self.whole().and(sample);
        self.first.get_or_insert(self.fingerprint);
        if self.samples.is_power_of_two() {
            self.checkpoints = [self.checkpoints[1], self.fingerprint];
        }
        for (ring, stride) in self.recent.iter_mut().zip(STRIDES) {
            if self.samples.is_multiple_of(stride) {
                ring[(self.samples / stride % RECENT) as usize] = self.fingerprint as u32;
            }
        }
    }

    /// Whether the file began with `prefix`, if a hash of that many samples has been kept.
    pub(crate) fn began_with(&self, prefix: Prefix) -> Option<bool> {
        let mut rings = self.recent.iter().zip(STRIDES);
        let (ring, stride) = rings.find(|&(_, stride)| {
            let back = (self.samples / stride).checked_sub(prefix.samples / stride);
            prefix.samples.is_multiple_of(stride) && back.is_some_and(|back| back < RECENT)
        })?;
        Some(ring[(prefix.samples / stride % RECENT) as usize] == prefix.fingerprint as u32)
    }

    pub(crate) fn whole(&self) -> Prefix {
        Prefix { samples: self.samples, fingerprint: self.fingerprint }
    }

    /// From a quarter to a half of the samples. It tells a slightly shorter copy from another file.
    pub(crate) fn checkpoint(&self) -> Prefix {
        Prefix { samples: 1 << self.samples.max(1).ilog2() >> 1, fingerprint: self.checkpoints[0] }
    }
}
