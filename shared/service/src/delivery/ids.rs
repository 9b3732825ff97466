//! The names of samples, and of what made them.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use sidewire_model::{BundleId, EncoderId, Manifest};

/// One numbering of one device's samples.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub device: Arc<str>,
    pub epoch: u64,
}

/// A store holds at most one result under each.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SampleId {
    pub source: Source,
    pub seq: u64,
}

/// Consecutive samples of one epoch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub epoch: u64,
    pub seqs: Range<u64>,
}

impl Span {
    pub fn count(&self) -> u64 {
        self.seqs.end.saturating_sub(self.seqs.start)
    }
}

/// A random number that an agent draws each time it starts.
///
/// Copies of a spool share their epoch and go on from the same number, but what each takes after
/// the copy has a boot of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BootId(pub u64);

impl BootId {
    /// From a sender or a spool that does not record boots.
    pub const UNKNOWN: Self = Self(0);

    pub fn random() -> Self {
        Self(rand::random_range(1..=u64::MAX))
    }
}

/// What made a code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub bundle: BundleId,
    /// Without it, only that very bundle decodes the code.
    pub encoder: Option<EncoderId>,
}

impl Origin {
    pub fn of(manifest: &Manifest) -> Self {
        Self { bundle: manifest.id, encoder: Some(manifest.encoder()) }
    }

    /// From the numbers on the wire or on disk, where an encoder of 0 is not known.
    pub fn from_numbers(bundle: u64, encoder: u64) -> Self {
        Self { bundle: BundleId(bundle), encoder: (encoder != 0).then_some(EncoderId(encoder)) }
    }

    pub fn encoder_number(self) -> u64 {
        self.encoder.map_or(0, |encoder| encoder.0)
    }

    /// Whether a code means the same from either. The sensors of one bundle differ in their encoders.
    pub fn encodes_like(self, other: Self) -> bool {
        match (self.encoder, other.encoder) {
            (Some(own), Some(others)) => own == others,
            _ => self.bundle == other.bundle,
        }
    }
}
