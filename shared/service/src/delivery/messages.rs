//! A device's conversation with the cloud: a hello and its welcome, then batches and their receipts.

use sidewire_model::BundleId;

use super::{
    answers::Answers,
    ids::{BootId, Origin, Source, Span},
};

/// What comes back with each acknowledgement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Labels,
    Probabilities,
    Nothing,
}

/// What a device says once, when it connects.
#[derive(Debug, Clone)]
pub struct Hello {
    /// Every sample on the stream is numbered in this source.
    pub source: Source,
    /// What the device encodes new samples with.
    pub origin: Origin,
    pub boot: BootId,
    /// The usual number of features in a code.
    pub k: u32,
    /// The key of samples that have none of their own. Empty means the device's name.
    pub usual_key: String,
    /// The device's clock.
    pub time: i64,
    pub reply: Reply,
    /// What made the other codes that the device holds.
    pub backlog: Vec<Origin>,
    /// What a cloud has acknowledged to this spool.
    pub acknowledged: Vec<Span>,
}

/// The cloud's answer to a [`Hello`].
#[derive(Debug, Clone)]
pub struct Welcome {
    /// The cloud's clock.
    pub time: i64,
    /// The number after the last that the store holds from the source.
    pub next_seq: u64,
    /// Whether the cloud compares a sample with the one stored under its number. A cloud of format
    /// version 1 does not: it takes every number below `next_seq` for a duplicate.
    pub compares_samples: bool,
    /// The parts of [`Hello::acknowledged`] that the store has no record of.
    pub forgotten: Vec<Span>,
}

/// What the cloud's bundles mean for a device. It comes with the welcome, and when they change.
#[derive(Debug, Clone)]
pub struct BundleNews {
    /// The bundle that devices should use.
    pub current: BundleId,
    /// The bundles in [`Hello::backlog`] that are neither served nor retired.
    pub unavailable: Vec<BundleId>,
}

/// The cloud's word that samples have durable results.
#[derive(Debug, Clone, Default)]
pub struct Receipt {
    /// It covers every sample on the stream with a lower number.
    pub end_seq: u64,
    /// In order of number. A sample that was sent before has the answer that was stored then, or
    /// none if that result has expired.
    pub answers: Vec<Answers>,
    /// Samples whose numbers were taken by other content, with the epochs that they are stored under.
    pub moved: Vec<Span>,
}

impl Receipt {
    /// The epoch under which the sample `seq` is stored, if it was sent under `sent_as`.
    pub fn epoch_of(&self, seq: u64, sent_as: u64) -> u64 {
        self.moved.iter().find(|span| span.seqs.contains(&seq)).map_or(sent_as, |span| span.epoch)
    }
}
