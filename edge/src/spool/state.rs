//! The spool's bookkeeping: what has become of each sample's number. It does no I/O.

use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};
use sidewire_data::Time;
use sidewire_service::delivery::{Origin, Span};

use super::progress::FileProgress;

/// Past this many, the oldest acknowledged span is no longer checked against the store.
const MOST_ACKNOWLEDGED: usize = 64;

/// What a stream must declare before it can carry a sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The epoch in which it is numbered.
    pub epoch: u64,
    /// What made its code.
    pub origin: Origin,
}

/// The file that gave the latest samples. Its samples from `first_sample` up to `taken.samples` have the
/// consecutive numbers from `first_seq`, which is how it can restore those that are destroyed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct InputFile {
    pub(crate) taken: FileProgress,
    pub(super) first_sample: u64,
    pub(super) first_seq: u64,
}

impl InputFile {
    fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + (self.taken.samples - self.first_sample)
    }
}

/// Each number below `next_seq` is in exactly one state. It is in `waiting`, `destroyed` or
/// `dropped_in_flight`; or it is counted in `dropped` or `lost`; or it has been acknowledged.
/// Numbers go on rising from one epoch to the next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    /// Names this spool, and its copies, for life.
    pub(super) id: u64,
    /// Rises each time that the state is written, so the newer of two copies can be told.
    pub(super) revision: u64,
    /// The name under which the samples are sent.
    pub device: String,
    /// The epoch of the samples that are accepted from now on.
    pub epoch: u64,
    /// The number of the next new sample.
    pub next_seq: u64,

    /// The samples that are on disk and have not been acknowledged.
    pub waiting: RangeMap<u64, Lineage>,
    /// With their epochs, the samples that damage has destroyed and that `file` can restore.
    pub(super) destroyed: RangeMap<u64, u64>,
    /// The samples that the open stream has sent, and that have not been acknowledged.
    #[serde(skip)]
    pub in_flight: RangeSet<u64>,
    /// Those of them that were dropped meanwhile. They count as dropped unless they are acknowledged.
    pub(super) dropped_in_flight: RangeSet<u64>,
    /// The latest samples that were acknowledged, oldest first, under the epochs that store them.
    pub acknowledged: Vec<Span>,

    /// No number from this one on has been sent.
    pub sent_to: u64,
    /// An agent is sending, so `sent_to` on disk may be behind.
    pub sending: bool,

    pub(crate) file: Option<InputFile>,
    /// What the commits take.
    pub(crate) bytes: u64,
    /// When the oldest waiting sample was accepted.
    pub(super) oldest: Option<i64>,
    /// Samples that were given up to make room. It never falls.
    pub dropped: u64,
    /// Samples that damage or the cloud's store has lost for good. It never falls.
    pub lost: u64,
}

fn count<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> u64 {
    ranges.into_iter().map(|seqs| seqs.end - seqs.start).sum()
}

fn shared(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl State {
    /// The state of a new spool.
    pub fn new(device: &str, epoch: u64) -> Self {
        Self {
            id: epoch,
            revision: 0,
            device: device.to_owned(),
            epoch,
            next_seq: 0,
            waiting: RangeMap::new(),
            destroyed: RangeMap::new(),
            in_flight: RangeSet::new(),
            dropped_in_flight: RangeSet::new(),
            acknowledged: Vec::new(),
            sent_to: 0,
            sending: false,
            file: None,
            bytes: 0,
            oldest: None,
            dropped: 0,
            lost: 0,
        }
    }

    /// Few enough bits to stay exact in JSON.
    pub(crate) fn random_epoch() -> u64 {
        rand::random_range(1..1 << 48)
    }

    /// The samples that wait.
    pub fn depth(&self) -> u64 {
        count(self.waiting.iter().map(|(seqs, _)| seqs))
    }

    /// The samples that are lost, with those that their file could still restore.
    pub fn lost_or_destroyed(&self) -> u64 {
        self.lost + count(self.destroyed.iter().map(|(seqs, _)| seqs))
    }

    pub(crate) fn age_seconds(&self) -> f64 {
        let oldest = self.oldest.filter(|_| !self.waiting.is_empty());
        oldest.map_or(0.0, |at| (Time::now().millis() - at).max(0) as f64 / 1000.0)
    }

    /// Gives the next numbers to `count` new samples, of which there must be one.
    pub fn accept(&mut self, count: usize, origin: Origin) -> Range<u64> {
        let seqs = self.next_seq..self.next_seq + count as u64;
        self.waiting.insert(seqs.clone(), Lineage { epoch: self.epoch, origin });
        self.next_seq = seqs.end;
        seqs
    }

    /// Notes that `seqs`, which have just been accepted, brought the input file to `taken`.
    pub(super) fn advance_file(&mut self, seqs: Range<u64>, taken: FileProgress) {
        let first_sample = taken.samples - count([&seqs]);
        let goes_on = |file: &InputFile| {
            file.taken.id == taken.id
                && file.seqs().end == seqs.start
                && file.taken.samples == first_sample
        };
        self.file = Some(match self.file.filter(goes_on) {
            Some(file) => InputFile { taken, ..file },
            None => InputFile { taken, first_sample, first_seq: seqs.start },
        });
    }

    /// Something else now answers for these samples.
    pub fn release(&mut self, seqs: Range<u64>) {
        self.waiting.remove(seqs.clone());
        self.in_flight.remove(seqs.clone());
        self.dropped_in_flight.remove(seqs);
    }

    /// The cloud has stored these samples, under the span's epoch.
    pub fn acknowledge(&mut self, span: Span) {
        self.release(span.seqs.clone());
        let leads_to_it =
            |known: &&mut Span| known.epoch == span.epoch && known.seqs.end == span.seqs.start;
        match self.acknowledged.iter_mut().rfind(leads_to_it) {
            Some(known) => known.seqs.end = span.seqs.end,
            None => self.acknowledged.push(span),
        }
        if self.acknowledged.len() > MOST_ACKNOWLEDGED {
            self.acknowledged.remove(0);
        }
    }

    /// Counts acknowledged samples that the store no longer has as lost, once. Returns how many.
    pub fn lose_acknowledged(&mut self, forgotten: &[Span]) -> u64 {
        let before: u64 = self.acknowledged.iter().map(Span::count).sum();
        for known in std::mem::take(&mut self.acknowledged) {
            let same_epoch = forgotten.iter().filter(|span| span.epoch == known.epoch);
            let gone: RangeSet<u64> = same_epoch.map(|span| span.seqs.clone()).collect();
            let kept = gone.gaps(&known.seqs).map(|seqs| Span { epoch: known.epoch, seqs });
            self.acknowledged.extend(kept);
        }
        let lost = before - self.acknowledged.iter().map(Span::count).sum::<u64>();
        self.acknowledged.drain(..self.acknowledged.len().saturating_sub(MOST_ACKNOWLEDGED));
        self.lost += lost;
        lost
    }

    /// Gives up the waiting samples in `seqs`, to make room.
    pub fn drop_samples(&mut self, seqs: Range<u64>) {
        for (waiting, _) in self.waiting.overlapping(&seqs) {
            let part = shared(waiting, &seqs);
            self.dropped += self.in_flight.gaps(&part).map(|gap| gap.end - gap.start).sum::<u64>();
            let sent = self.in_flight.overlapping(&part).map(|sent| shared(sent, &part));
            self.dropped_in_flight.extend(sent);
        }
        self.waiting.remove(seqs);
    }

    /// Nothing that is in flight will be acknowledged now.
    pub fn end_stream(&mut self) {
        self.dropped += count(self.dropped_in_flight.iter());
        self.dropped_in_flight.clear();
        self.in_flight.clear();
    }

    /// Puts the waiting samples in `seqs` that are in the epoch `from` into `to`.
    pub(crate) fn move_to_epoch(&mut self, seqs: Range<u64>, from: u64, to: u64) {
        let overlapping = self.waiting.overlapping(&seqs).filter(|(_, own)| own.epoch == from);
        let moved: Vec<_> = overlapping
            .map(|(waiting, own)| (shared(waiting, &seqs), Lineage { epoch: to, ..*own }))
            .collect();
        self.waiting.extend(moved);
    }

    /// Brings a state that was read from disk into line with `held`, the samples that are really
    /// there. Returns the numbers of those that should be and are not.
    pub fn resume(&mut self, held: &RangeMap<u64, Origin>) -> Vec<Range<u64>> {
        self.end_stream();
        // Commits can be newer than the only state that has survived.
        let newest = held.last_range_value().map_or(0, |(seqs, _)| seqs.end);
        let mut expected = std::mem::take(&mut self.destroyed);
        let known_destroyed = expected.clone();
        expected.extend(self.waiting.iter().map(|(seqs, own)| (seqs.clone(), own.epoch)));
        if newest > self.next_seq {
            expected.insert(self.next_seq..newest, self.epoch);
            self.next_seq = newest;
            self.sending = true;
        }
        if std::mem::take(&mut self.sending) {
            self.sent_to = self.next_seq;
        }

        self.waiting.clear();
        for (seqs, epoch) in expected {
            for (there, &origin) in held.overlapping(&seqs) {
                self.waiting.insert(shared(there, &seqs), Lineage { epoch, origin });
            }
            self.destroyed.extend(held.gaps(&seqs).map(|gap| (gap, epoch)));
        }
        let newly_destroyed =
            self.destroyed.iter().flat_map(|(seqs, _)| known_destroyed.gaps(seqs));
        let newly_destroyed = newly_destroyed.collect();
        self.give_up_on_destroyed(self.file.map(|file| file.seqs()));
        newly_destroyed
    }

    /// Counts the destroyed samples as lost for good, but for those in `restorable`.
    pub(super) fn give_up_on_destroyed(&mut self, restorable: Option<Range<u64>>) {
        let restorable = restorable.unwrap_or_default();
        for (seqs, epoch) in std::mem::take(&mut self.destroyed) {
            let kept = shared(&seqs, &restorable);
            self.lost += count([&seqs]);
            if !kept.is_empty() {
                self.lost -= count([&kept]);
                self.destroyed.insert(kept, epoch);
            }
        }
    }

    /// The number of the sample at `index`, from 0, in the file `id`, if that sample is destroyed.
    pub(crate) fn destroyed_seq_of(&self, id: u64, index: u64) -> Option<u64> {
        let file = self.file.filter(|file| file.taken.id == id)?;
        let seq = file.first_seq + index.checked_sub(file.first_sample)?;
        self.destroyed.contains_key(&seq).then_some(seq)
    }

    /// These destroyed samples are on disk again.
    pub(super) fn restore(&mut self, seqs: Range<u64>, origin: Origin) {
        for (destroyed, &epoch) in self.destroyed.overlapping(&seqs) {
            self.waiting.insert(shared(destroyed, &seqs), Lineage { epoch, origin });
        }
        self.destroyed.remove(seqs);
    }
}
