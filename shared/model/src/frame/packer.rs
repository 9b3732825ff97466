//! Samples in, frames out. It does no I/O, and has no clock of its own.

use std::{collections::VecDeque, ops::Range};

use super::{
    format::{Draft, Provenance, Sample},
    layout::{Layout, Stamp},
};
use crate::{EncoderId, packing::best_order};

/// One more uneven gap is taken to cost this many bits beyond the order of its code.
const GAP_BITS: usize = 5;

/// A frame, ready to send.
#[derive(Debug, Clone, PartialEq)]
pub struct Packed {
    /// They pass the layout's size only where one sample alone does, as with a long key.
    pub bytes: Vec<u8>,
    /// The numbers of its new samples.
    pub seqs: Range<u64>,
}

#[derive(Debug, Clone)]
pub struct Packer {
    layout: Layout,
    encoder: EncoderId,
    /// A spool's epoch, or a number that differs from boot to boot.
    epoch: u64,
    /// Only frames with whole ids say it.
    pub provenance: Provenance,
    /// Consecutive samples from `first_seq`: those that are to be repeated, and then those that wait.
    samples: Vec<Sample>,
    first_seq: u64,
    /// The new samples in each of the last frames, oldest first, and at most `layout.repeat` of
    /// them. Their sum is the number of samples that are to be repeated.
    recent: VecDeque<usize>,
}

impl Packer {
    pub fn new(layout: Layout, encoder: EncoderId, epoch: u64, first_seq: u64) -> Self {
        Self {
            layout,
            encoder,
            epoch,
            provenance: Provenance::default(),
            samples: Vec::new(),
            first_seq,
            recent: VecDeque::new(),
        }
    }

    fn repeats(&self) -> usize {
        self.recent.iter().sum()
    }

    /// The samples that no frame has carried.
    pub fn waiting(&self) -> usize {
        self.samples.len() - self.repeats()
    }

    /// The time of the first of them.
    pub fn oldest_waiting(&self) -> Option<i64> {
        self.samples.get(self.repeats()).map(|sample| sample.time)
    }

    /// The number that the next sample gets.
    pub fn next_seq(&self) -> u64 {
        self.first_seq + self.samples.len() as u64
    }

    /// The sample's code has the layout's length at least.
    pub fn push(&mut self, sample: Sample) {
        self.samples.push(sample);
    }

    /// Of the last `repeated` samples that were sent, and the first `new` that wait.
    fn draft(&self, repeated: usize, new: usize, now: i64) -> Draft<'_> {
        let Layout { size, code_bits, repeat_bits, stamp, is_padded, .. } = self.layout;
        let start = self.repeats() - repeated;
        Draft {
            encoder: self.encoder,
            epoch: self.epoch,
            provenance: self.provenance,
            first_seq: self.first_seq + start as u64,
            samples: &self.samples[start..start + repeated + new],
            repeated,
            repeat_bits,
            code_bits,
            stamp,
            now,
            least_bytes: if is_padded { size } else { 0 },
        }
    }

    /// Whether a frame should go now, since another sample would not fit in it.
    pub fn is_full(&self) -> bool {
        let waiting = self.waiting();
        if waiting == 0 || waiting >= self.layout.samples {
            return waiting > 0;
        }
        let draft = self.draft(self.repeats(), waiting, self.samples[self.samples.len() - 1].time);
        let timing = draft.timing();
        let order = timing.changes.as_deref().and_then(best_order);
        let one_more = self.layout.code_bits + order.map_or(0, |order| order as usize + GAP_BITS);
        draft.write_shortest(&timing).bits.length() + one_more > 8 * self.layout.size
    }

    /// The next frame, full or not, if a sample waits. It is sent at `now`, by the samples' clock.
    ///
    /// Uneven times, marks, keys and an age take room. The frame then has fewer new samples, then
    /// fewer repeats, and last of all a shorter code.
    pub fn take(&mut self, now: i64) -> Option<Packed> {
        let Layout { size, code_bits, feature_bits, .. } = self.layout;
        let fits = |draft: &Draft<'_>| draft.to_bytes().len() <= size;
        let mut repeated = self.repeats();
        let mut new = self.waiting().min(self.layout.samples);
        if new == 0 {
            return None;
        }
        if !fits(&self.draft(repeated, new, now)) {
            new = bisect(new, |new| fits(&self.draft(repeated, new, now)));
        }
        if new == 0 {
            new = 1;
            repeated = bisect(repeated, |repeated| fits(&self.draft(repeated, new, now)));
        }
        let whole = self.draft(repeated, new, now);
        let lengths = (feature_bits..=code_bits).rev().step_by(feature_bits);
        let longest = lengths.map(|code_bits| Draft { code_bits, ..whole }).find(fits);

        let first_new = self.first_seq + self.repeats() as u64;
        let bytes = longest.unwrap_or(whole).to_bytes();
        self.recent.push_back(new);
        if self.recent.len() > self.layout.repeat {
            self.forget_oldest_frame();
        }
        self.forget_across_a_step_back();
        Some(Packed { bytes, seqs: first_new..first_new + new as u64 })
    }

    fn forget_oldest_frame(&mut self) {
        let count = self.recent.pop_front().unwrap_or(0);
        self.samples.drain(..count);
        self.first_seq += count as u64;
    }

    /// The cloud takes a counter whose time goes back for another boot's. A sample that is repeated
    /// on both sides of that would be stored twice.
    fn forget_across_a_step_back(&mut self) {
        let steps_back = |samples: &[Sample]| !samples.is_sorted_by_key(|sample| sample.time);
        if self.layout.stamp != Stamp::Whole && steps_back(&self.samples) {
            while !self.recent.is_empty() {
                self.forget_oldest_frame();
            }
        }
    }
}

/// A count below `too_many` that `fits`, and whose next does not. It is 0 if none was found.
fn bisect(mut too_many: usize, fits: impl Fn(usize) -> bool) -> usize {
    let mut found = 0;
    while found + 1 < too_many {
        let middle = found.midpoint(too_many);
        if fits(middle) {
            found = middle;
        } else {
            too_many = middle;
        }
    }
    found
}
