//! Which of a source's numbers are taken. It outlives their results, and holds no content.

use std::ops::Range;

use prost::Message;
use rangemap::{RangeMap, RangeSet};
use sidewire_service::delivery::{BootId, Sample};

use super::run::Run;
use crate::error::{Error, Result};

/// Past this many stretches of taken numbers, the earliest gap is forgotten.
const MOST_STRETCHES: usize = 4096;
/// Past this many stretches of known boots, the earliest is forgotten.
const MOST_BOOTS: usize = 32;

/// What a ledger says of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    /// All of its numbers were free, and it now has them.
    New(MissingCount),
    /// Some of its numbers are taken, so nothing changes.
    Overlaps,
    /// The number that it follows is not taken: the store has lost what it acknowledged.
    Forgotten,
}

impl Admission {
    pub(crate) fn is_new(self) -> bool {
        matches!(self, Self::New(_))
    }
}

/// The numbers without a result between a source's first and its last, before a run and after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MissingCount {
    pub(crate) before: u64,
    pub(crate) after: u64,
}

/// The ledger of one source.
///
/// Every number that has had a result is in `taken`. From `exact_from` on, no other is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Ledger {
    taken: RangeSet<u64>,
    exact_from: u64,
    /// The boots in which the latest of the taken numbers were given out, where that is known.
    boots: RangeMap<u64, BootId>,
    /// It holds the time of every sample that has had a result.
    times: Range<i64>,
    /// The numbers in the gaps of `taken`, and in those that it has forgotten.
    missing: u64,
}

/// Each list of bounds alternates starts and ends, each less the one before it.
#[derive(Message)]
struct LedgerRecord {
    #[prost(uint64, repeated, tag = "1")]
    taken: Vec<u64>,
    #[prost(uint64, tag = "2")]
    exact_from: u64,
    #[prost(uint64, repeated, tag = "3")]
    boot_bounds: Vec<u64>,
    #[prost(fixed64, repeated, tag = "4")]
    boots: Vec<u64>,
    #[prost(sint64, tag = "5")]
    times_start: i64,
    #[prost(sint64, tag = "6")]
    times_end: i64,
    #[prost(uint64, tag = "7")]
    missing: u64,
}

fn write_bounds<'a>(ranges: impl Iterator<Item = &'a Range<u64>>) -> Vec<u64> {
    let mut previous = 0;
    let bounds = ranges.flat_map(|range| [range.start, range.end]);
    bounds.map(|bound| bound - std::mem::replace(&mut previous, bound)).collect()
}

fn read_bounds(deltas: &[u64]) -> impl Iterator<Item = Range<u64>> {
    let mut end = 0u64;
    let ranges = deltas.as_chunks().0.iter().map(move |&[gap, length]| {
        let start = end.saturating_add(gap);
        end = start.saturating_add(length);
        start..end
    });
    ranges.filter(|range| !range.is_empty())
}

impl Ledger {
    /// `next_seq` is stored beside a ledger. Format version 1 wrote only that, and took every
    /// number below it, as a replica of that version still does during an upgrade.
    pub(super) fn read(bytes: &[u8], next_seq: u64) -> Result<Self> {
        let record = LedgerRecord::decode(bytes).map_err(Error::store)?;
        let boots = record.boots.into_iter().map(BootId);
        let mut ledger = Self {
            taken: read_bounds(&record.taken).collect(),
            exact_from: record.exact_from,
            boots: read_bounds(&record.boot_bounds).zip(boots).collect(),
            times: record.times_start..record.times_end,
            missing: record.missing,
        };
        if ledger.next_seq() < next_seq {
            ledger.taken.insert(ledger.next_seq()..next_seq);
            ledger.times = i64::MIN..i64::MAX;
        }
        Ok(ledger)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let record = LedgerRecord {
            taken: write_bounds(self.taken.iter()),
            exact_from: self.exact_from,
            boot_bounds: write_bounds(self.boots.iter().map(|(range, _)| range)),
            boots: self.boots.iter().map(|(_, boot)| boot.0).collect(),
            times_start: self.times.start,
            times_end: self.times.end,
            missing: self.missing,
        };
        record.encode_to_vec()
    }

    /// The number after the last that is taken.
    pub(crate) fn next_seq(&self) -> u64 {
        self.taken.last().map_or(0, |stretch| stretch.end)
    }

    pub(crate) fn is_taken(&self, seq: u64) -> bool {
        self.taken.contains(&seq)
    }

    /// The numbers in `seqs` that are not taken.
    pub(crate) fn free(&self, seqs: &Range<u64>) -> Vec<Range<u64>> {
        self.taken.gaps(seqs).collect()
    }

    /// Whether a taken number is this very sample's, for when its result cannot be compared.
    /// A doubt counts as no, since a sample that is stored twice is better than one that is lost.
    /// Its time may be out by `slack`.
    pub(crate) fn vouches_for(&self, sample: Sample<'_>, boot: BootId, slack: u64) -> bool {
        let taken_in = self.boots.get(&sample.seq).copied().unwrap_or(BootId::UNKNOWN);
        let Range { start, end } = self.times;
        let times = start.saturating_sub_unsigned(slack)..end.saturating_add_unsigned(slack);
        sample.seq >= self.exact_from && taken_in == boot && times.contains(&sample.time)
    }

    /// Gives the run its numbers if all of them are free.
    pub(super) fn admit(&mut self, run: &Run) -> Admission {
        let seqs = run.batch.seqs();
        if run.follows.is_some_and(|seq| !self.is_taken(seq)) {
            return Admission::Forgotten;
        }
        if self.taken.overlaps(&seqs) {
            return Admission::Overlaps;
        }

        for &time in &run.batch.times {
            let known = if self.times.is_empty() { time..time } else { self.times.clone() };
            self.times = known.start.min(time)..known.end.max(time + 1);
        }
        let gaps = MissingCount { before: self.missing, after: self.missing_with(&seqs) };
        self.missing = gaps.after;
        self.taken.insert(seqs.clone());
        if run.batch.boot != BootId::UNKNOWN {
            self.boots.insert(seqs, run.batch.boot);
        }
        self.keep_within_limits();
        Admission::New(gaps)
    }

    /// `seqs` are all free.
    fn missing_with(&self, seqs: &Range<u64>) -> u64 {
        let Some(first) = self.taken.first() else { return 0 };
        if seqs.start >= self.next_seq() {
            self.missing + (seqs.start - self.next_seq())
        } else if seqs.end <= first.start {
            self.missing + (first.start - seqs.end)
        } else {
            self.missing.saturating_sub(seqs.end - seqs.start)
        }
    }

    fn keep_within_limits(&mut self) {
        if self.taken.len() > MOST_STRETCHES {
            let earliest: Vec<_> = self.taken.iter().take(2).cloned().collect();
            self.taken.insert(earliest[0].end..earliest[1].start);
            self.exact_from = self.exact_from.max(earliest[1].start);
        }
        if self.boots.len() > MOST_BOOTS
            && let Some((earliest, _)) = self.boots.first_range_value()
        {
            self.boots.remove(earliest.clone());
        }
    }
}
