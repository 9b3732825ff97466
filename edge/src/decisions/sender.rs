//! What to send from the spool, and what a cloud's replies mean for it.

use std::{collections::VecDeque, ops::Range, time::Duration};

use anyhow::Result;
use sidewire_model::BundleId;
use sidewire_service::{
    CLOCK_TOLERANCE,
    delivery::{Batch, BootId, BundleNews, Hello, Origin, Receipt, Reply, Source, Span, Welcome},
};
use tokio::time::Instant;

use super::budget::Budget;
use crate::spool::{Backlog, Durability, Lineage, State};

/// The most samples that the agent puts in one batch.
const BATCH_SAMPLES: usize = 2048;
const MOST_SAMPLES_IN_FLIGHT: usize = 8192;
pub(crate) const MOST_BATCHES_IN_FLIGHT: usize = 32;
/// The most other bundles that a hello declares. Any more wait for a later stream.
const MOST_ORIGINS: usize = 255;

#[derive(Debug, Clone)]
pub struct Settings {
    pub boot: BootId,
    pub reply: Reply,
    pub linger: Duration,
    pub ack_timeout: Duration,
    /// Bytes a second.
    pub max_rate: Option<u64>,
}

/// One instant, on the clock that never jumps and on the device's own.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub clock: i64,
}

/// What the uplink should do next.
#[derive(Debug)]
pub enum Step {
    Send(Batch),
    /// Ask again at this time, or when a reply or a new sample comes.
    Wait(Option<Instant>),
    /// Nothing is wrong, but the next samples need a new hello.
    Reopen,
    /// The cloud has owed a reply for too long.
    TimedOut,
}

struct Sent {
    batch: Batch,
    at: Instant,
}

struct Stream {
    hello: Hello,
    opened: Now,
    /// [`Welcome::compares_samples`], once the welcome has come.
    compares_samples: Option<bool>,
    /// In order of number. [`State::in_flight`] has the same numbers.
    in_flight: VecDeque<Sent>,
    /// Numbers must rise along a stream, so none below this one can be sent on it.
    next_seq: u64,
    /// The cloud has owed a reply, and given none, since this time.
    owed_since: Instant,
}

impl Stream {
    fn can_carry(&self, first_seq: u64, lineage: Lineage) -> bool {
        let hello = &self.hello;
        let declared = hello.origin == lineage.origin || hello.backlog.contains(&lineage.origin);
        declared && lineage.epoch == hello.source.epoch && first_seq >= self.next_seq
    }

    fn has_room_for(&self, samples: usize) -> bool {
        let in_flight: usize = self.in_flight.iter().map(|sent| sent.batch.count()).sum();
        self.in_flight.len() < MOST_BATCHES_IN_FLIGHT
            && in_flight + samples <= MOST_SAMPLES_IN_FLIGHT
    }

    /// Whether the device's clock has jumped since the hello reported it.
    fn clock_has_stepped(&self, now: Now) -> bool {
        let elapsed = (now.instant - self.opened.instant).as_millis() as i64;
        now.clock.abs_diff(self.opened.clock + elapsed) > CLOCK_TOLERANCE
    }
}

pub struct Sender {
    settings: Settings,
    budget: Option<Budget>,
    /// Halved when a link is too thin to carry a batch before the deadline.
    batch_samples: usize,
    /// The bundles that the cloud last said it has not loaded. Their samples are passed over.
    unavailable: Vec<BundleId>,
    /// Since when some sample has been unsent. It outlasts a stream, as `--linger` may.
    unsent_since: Option<Instant>,
    stream: Option<Stream>,
}

impl Sender {
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            budget: settings.max_rate.map(|rate| Budget::new(rate, now)),
            settings,
            batch_samples: BATCH_SAMPLES,
            unavailable: Vec::new(),
            unsent_since: None,
            stream: None,
        }
    }

    /// The waiting samples that are not in flight and whose bundle the cloud can take, in order.
    fn unsent<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (Range<u64>, Lineage)> {
        let waiting = state.waiting.iter();
        let takeable = waiting.filter(|(_, own)| !self.unavailable.contains(&own.origin.bundle));
        takeable.flat_map(|(seqs, &own)| state.in_flight.gaps(seqs).map(move |gap| (gap, own)))
    }

    /// A bundle that the cloud has not loaded, if only the samples of such bundles are left.
    pub fn stuck_on(&self, state: &State) -> Option<BundleId> {
        let (_, first) = state.waiting.first_range_value()?;
        let stuck = state.in_flight.is_empty() && self.unsent(state).next().is_none();
        stuck.then_some(first.origin.bundle)
    }

    /// Starts a stream, for a device that now makes codes of `k` features with `origin`.
    pub fn hello(&mut self, state: &State, origin: Origin, k: u32, now: Now) -> Hello {
        let first_unsent = self.unsent(state).next().map(|(_, lineage)| lineage);
        let mut backlog = Vec::new();
        for lineage in first_unsent.iter().chain(state.waiting.iter().map(|(_, lineage)| lineage)) {
            let is_new = lineage.origin != origin && !backlog.contains(&lineage.origin);
            if is_new && backlog.len() < MOST_ORIGINS {
                backlog.push(lineage.origin);
            }
        }
        let epoch = first_unsent.map_or(state.epoch, |lineage| lineage.epoch);
        let hello = Hello {
            source: Source { device: state.device.as_str().into(), epoch },
            origin,
            boot: self.settings.boot,
            k,
            usual_key: String::new(),
            time: now.clock,
            reply: self.settings.reply,
            backlog,
            acknowledged: state.acknowledged.clone(),
        };
        self.stream = Some(Stream {
            hello: hello.clone(),
            opened: now,
            compares_samples: None,
            in_flight: VecDeque::new(),
            next_seq: 0,
            owed_since: now.instant,
        });
        hello
    }

    pub fn welcomed(&mut self, spool: &mut impl Backlog, welcome: &Welcome, now: Now) {
        let Some(stream) = &mut self.stream else { return };
        stream.compares_samples = Some(welcome.compares_samples);
        let epoch = stream.hello.source.epoch;

        let clock_error = now.clock.saturating_sub(welcome.time);
        if clock_error.unsigned_abs() > CLOCK_TOLERANCE {
            tracing::warn!(
                "this device's clock is {} s from the cloud's, so samples may meet the wrong side rows",
                clock_error / 1000
            );
        }

        let state = spool.state_mut();
        let lost = if welcome.compares_samples {
            state.lose_acknowledged(&welcome.forgotten)
        } else {
            leave_a_copied_epoch(state, epoch, welcome.next_seq);
            let beyond = welcome.next_seq..welcome.next_seq.saturating_add(1 << 60);
            state.lose_acknowledged(&[Span { epoch, seqs: beyond }])
        };
        if lost > 0 {
            tracing::error!(
                "{lost} samples are lost: the cloud acknowledged them, and its store has been \
                 restored, replaced or emptied since"
            );
        }
        if !std::mem::replace(&mut state.sending, true) || lost > 0 {
            spool.save(Durability::Synced);
        }
    }

    pub fn hear(&mut self, news: &BundleNews) {
        for bundle in news.unavailable.iter().filter(|bundle| !self.unavailable.contains(bundle)) {
            tracing::warn!(
                "the cloud has not loaded the bundle {bundle}, so its samples wait in the spool \
                 while the others are sent. If it is gone for good, pass --retire {bundle} to the cloud"
            );
        }
        self.unavailable.clone_from(&news.unavailable);
    }

    /// Charges the budget for the socket's bytes up to `total`.
    pub fn note_traffic(&mut self, total: u64, now: Instant) {
        self.budget.iter_mut().for_each(|budget| budget.charge(total, now));
    }

    /// Charges the budget for a batch's `bytes`, which are about to reach the socket.
    pub fn spend(&mut self, bytes: usize, now: Instant) {
        self.budget.iter_mut().for_each(|budget| budget.spend(bytes, now));
    }

    /// As [`Self::next`], but it sends nothing more.
    pub fn await_replies(&mut self, now: Instant) -> Step {
        let owing =
            |stream: &&Stream| stream.compares_samples.is_none() || !stream.in_flight.is_empty();
        let owed_since = self.stream.as_ref().filter(owing).map(|stream| stream.owed_since);
        let deadline = owed_since.map(|since| since + self.settings.ack_timeout);
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.batch_samples = (self.batch_samples / 2).max(1);
            return Step::TimedOut;
        }
        Step::Wait(deadline)
    }

    /// With `hurry`, no more samples come unless some are sent, so there is no use in lingering.
    pub fn next(&mut self, spool: &mut impl Backlog, hurry: bool, now: Now) -> Result<Step> {
        let first_unsent = self.unsent(spool.state()).next();
        let unsent: u64 = self.unsent(spool.state()).map(|(seqs, _)| seqs.end - seqs.start).sum();
        let Step::Wait(deadline) = self.await_replies(now.instant) else {
            return Ok(Step::TimedOut);
        };
        let owed = deadline.is_some();
        let Some(stream) = &mut self.stream else { return Ok(Step::Reopen) };
        let (Some(compares_samples), Some((seqs, lineage))) =
            (stream.compares_samples, first_unsent)
        else {
            return Ok(Step::Wait(deadline));
        };
        let unsent_since = *self.unsent_since.get_or_insert(now.instant);

        if !compares_samples && is_overtaken(spool.state(), seqs.start, lineage.epoch) {
            spool.state_mut().move_to_epoch(seqs, lineage.epoch, State::random_epoch());
            spool.save(Durability::Synced);
            return self.next(spool, hurry, now);
        }
        // A new hello also reports a clock that has stepped, to both ends.
        if !stream.can_carry(seqs.start, lineage) || stream.clock_has_stepped(now) {
            return Ok(if owed { Step::Wait(deadline) } else { Step::Reopen });
        }
        if !stream.has_room_for(self.batch_samples) {
            return Ok(Step::Wait(deadline));
        }

        let full = hurry || unsent >= self.batch_samples as u64;
        let lingered = if full { unsent_since } else { unsent_since + self.settings.linger };
        let due = self.budget.as_ref().map_or(lingered, |budget| budget.free_at.max(lingered));
        if due > now.instant {
            return Ok(Step::Wait(Some(deadline.map_or(due, |deadline| deadline.min(due)))));
        }

        let mut batch = spool.read(seqs, self.batch_samples)?;
        if let Some(budget) = &self.budget {
            batch = budget.fit(&batch, spool.bits(batch.origin.bundle), unsent);
        }
        let state = spool.state_mut();
        state.in_flight.insert(batch.seqs());
        state.sent_to = state.sent_to.max(batch.seqs().end);
        if batch.count() as u64 == unsent {
            self.unsent_since = None;
        }
        if !owed {
            stream.owed_since = now.instant;
        }
        stream.next_seq = batch.seqs().end;
        stream.in_flight.push_back(Sent { batch: batch.clone(), at: now.instant });
        Ok(Step::Send(batch))
    }

    /// The batch that carried the sample `seq`, if that is in flight.
    pub fn in_flight(&self, seq: u64) -> Option<&Batch> {
        let sent = &self.stream.as_ref()?.in_flight;
        let batch = &sent.get(sent.partition_point(|sent| sent.batch.seqs().end <= seq))?.batch;
        batch.seqs().contains(&seq).then_some(batch)
    }

    /// Lets go of the samples that the receipt covers. Returns how long each whole batch took.
    pub fn acknowledged(
        &mut self,
        spool: &mut impl Backlog,
        receipt: &Receipt,
        now: Instant,
    ) -> Vec<Duration> {
        let Some(stream) = &mut self.stream else { return Vec::new() };
        let epoch = stream.hello.source.epoch;
        let state = spool.state_mut();
        let covered = state.in_flight.iter().map(|seqs| seqs.start..seqs.end.min(receipt.end_seq));
        for seqs in covered.filter(|seqs| !seqs.is_empty()).collect::<Vec<_>>() {
            stored_spans(receipt, seqs, epoch).into_iter().for_each(|span| state.acknowledge(span));
        }
        if let Some(moved) = receipt.moved.last().filter(|_| state.epoch == epoch) {
            tracing::warn!(
                "the cloud holds other samples under this spool's numbers, so it is a copy. \
                 Its samples are stored, and it goes on, under the new epoch {}",
                moved.epoch
            );
            state.epoch = moved.epoch;
        }
        spool.save(Durability::Unsynced);

        stream.owed_since = now;
        let mut latencies = Vec::new();
        while let Some(sent) =
            stream.in_flight.pop_front_if(|sent| sent.batch.seqs().end <= receipt.end_seq)
        {
            latencies.push(now - sent.at);
            self.batch_samples =
                BATCH_SAMPLES.min(self.batch_samples + self.batch_samples.div_ceil(8));
        }
        latencies
    }

    /// What was in flight waits again, and does not linger a second time.
    pub fn disconnected(&mut self, spool: &mut impl Backlog) {
        if let Some(oldest) = self.stream.take().and_then(|mut stream| stream.in_flight.pop_front())
        {
            self.unsent_since =
                Some(oldest.at.checked_sub(self.settings.linger).unwrap_or(oldest.at));
        }
        spool.end_stream();
    }
}

/// Divides `seqs`, which were sent under `sent_as`, by the epochs that store them.
fn stored_spans(receipt: &Receipt, seqs: Range<u64>, sent_as: u64) -> Vec<Span> {
    let mut epochs = rangemap::RangeMap::new();
    epochs.insert(seqs.clone(), sent_as);
    epochs.extend(receipt.moved.iter().map(|span| (span.seqs.clone(), span.epoch)));
    let within = |(own, &epoch): (&Range<u64>, &u64)| Span {
        epoch,
        seqs: own.start.max(seqs.start)..own.end.min(seqs.end),
    };
    epochs.overlapping(&seqs).map(within).collect()
}

/// A cloud of format version 1 drops any number below `next_seq`. If this spool has not sent that
/// far, it is a copy, and what it has not sent needs another epoch.
fn leave_a_copied_epoch(state: &mut State, epoch: u64, next_seq: u64) {
    if next_seq <= state.sent_to {
        return;
    }
    let new_epoch = State::random_epoch();
    state.move_to_epoch(state.sent_to..u64::MAX, epoch, new_epoch);
    if state.epoch == epoch {
        tracing::warn!(
            "the cloud holds samples that this spool never sent, so it is a copy. It starts a new epoch"
        );
        state.epoch = new_epoch;
    }
}

/// Whether a later number than `seq` has been acknowledged. A cloud of format version 1 would then
/// take `seq` for a duplicate.
fn is_overtaken(state: &State, seq: u64, epoch: u64) -> bool {
    state.acknowledged.iter().any(|span| span.epoch == epoch && span.seqs.end > seq)
}
