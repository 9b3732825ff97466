//! Which frames to publish from the spool, and what a broker's acknowledgements mean for it.

use std::{collections::VecDeque, ops::Range, time::Duration};

use anyhow::Result;
use sidewire_model::{
    Quantiser, Rung,
    frame::{FrameOptions, Layout, Packed, Packer, Provenance, Sample, Stamp},
};
use sidewire_service::{
    BadInput,
    delivery::{Batch, Origin},
};
use tokio::time::Instant;

use super::sender::Now;
use crate::spool::{Backlog, Durability, Lineage};

const USUAL_FRAME_BYTES: usize = 1024;
/// A smaller frame has no room for whole ids, and has a counter and the time instead.
const WHOLE_IDS_FROM_BYTES: usize = 48;
const MOST_FRAMES_IN_FLIGHT: usize = 32;
const SAMPLES_A_READ: usize = 2048;

pub(crate) fn frame_samples(batch: &Batch) -> impl Iterator<Item = Sample> {
    batch.samples("").map(|sample| Sample {
        time: sample.time,
        key: sample.key.to_owned(),
        suspect: sample.suspect,
        code: sample.code.to_vec(),
    })
}

fn provenance(batch: &Batch) -> Provenance {
    Provenance { boot: batch.boot.0, is_reread: batch.reread }
}

#[derive(Debug, Clone)]
pub struct PublisherSettings {
    pub frames: FrameOptions,
    /// Without it, a frame waits until it is full.
    pub linger: Option<Duration>,
    pub ack_timeout: Duration,
    /// The agent's own, for a backlog of format version 1, which does not name its encoder.
    pub origin: Origin,
}

impl PublisherSettings {
    /// A broker does not say when a message was sent, so every frame does.
    pub fn layout(&self, quantiser: Quantiser, rung: Rung) -> sidewire_model::Result<Layout> {
        let size = self.frames.frame_size.unwrap_or(USUAL_FRAME_BYTES);
        let stamp = if size < WHOLE_IDS_FROM_BYTES { Stamp::Clock } else { Stamp::Whole };
        Layout::new(self.frames.with_size(size), quantiser.bits, rung, stamp)
    }
}

/// What the uplink should do next.
#[derive(Debug)]
pub enum PublishStep {
    /// A frame, whose codes have so many features.
    Publish(Packed, u32),
    /// Ask again at this time, or when an acknowledgement or a new sample comes.
    Wait(Option<Instant>),
    /// The broker has owed an acknowledgement for too long.
    TimedOut,
}

/// Consecutive samples that can share frames.
struct Packing {
    lineage: Lineage,
    k: u32,
    packer: Packer,
}

/// One connection's. The spool's `in_flight` has the samples of `in_flight`, and those that wait in
/// `packing`.
pub struct Publisher {
    settings: PublisherSettings,
    packing: Option<Packing>,
    /// The new samples of each frame that has not been acknowledged, in order.
    in_flight: VecDeque<Range<u64>>,
    /// The broker has owed an acknowledgement, and given none, since this time.
    owed_since: Instant,
    /// Since when some sample has waited for its frame.
    unsent_since: Option<Instant>,
}

impl Publisher {
    pub fn new(settings: PublisherSettings, now: Instant) -> Self {
        Self {
            settings,
            packing: None,
            in_flight: VecDeque::new(),
            owed_since: now,
            unsent_since: None,
        }
    }

    fn packing_from(
        &self,
        batch: &Batch,
        lineage: Lineage,
        spool: &mut impl Backlog,
    ) -> Result<Packing> {
        let Origin { bundle, encoder } = lineage.origin;
        let own = self.settings.origin;
        let encoder = encoder.or(own.encoder.filter(|_| own.bundle == bundle));
        let (Some(encoder), Some(bits)) = (encoder, spool.bits(bundle)) else {
            return Err(BadInput(format!(
                "the spool has samples of the bundle {bundle}, and too little of it to make frames. \
                 Drain it with that bundle, or over gRPC"
            ))
            .into());
        };
        let quantiser = Quantiser { k: batch.codes.k as usize, bits };
        let layout = self.settings.layout(quantiser, quantiser.whole())?;
        let mut packer = Packer::new(layout, encoder, lineage.epoch, batch.first_seq);
        packer.provenance = provenance(batch);
        Ok(Packing { lineage, k: batch.codes.k, packer })
    }

    /// Moves samples from the spool until a frame is full. Returns whether one should go now, because
    /// it is full or because the next samples cannot join it.
    fn fill(&mut self, spool: &mut impl Backlog) -> Result<bool> {
        while !self.packing.as_ref().is_some_and(|packing| packing.packer.is_full()) {
            let state = spool.state();
            let mut unsent = state.waiting.iter().flat_map(|(seqs, &lineage)| {
                state.in_flight.gaps(seqs).map(move |gap| (gap, lineage))
            });
            let Some((seqs, lineage)) = unsent.next() else { return Ok(false) };
            drop(unsent);
            let batch = spool.read(seqs, SAMPLES_A_READ)?;

            let goes_on = |packing: &Packing| {
                packing.lineage == lineage
                    && packing.k == batch.codes.k
                    && packing.packer.provenance == provenance(&batch)
                    && packing.packer.next_seq() == batch.first_seq
            };
            let packing = match &mut self.packing {
                Some(packing) if goes_on(packing) => packing,
                Some(packing) if packing.packer.waiting() > 0 => break,
                _ => self.packing.insert(self.packing_from(&batch, lineage, spool)?),
            };
            frame_samples(&batch).for_each(|sample| packing.packer.push(sample));
            let state = spool.state_mut();
            state.in_flight.insert(batch.seqs());
            state.sent_to = state.sent_to.max(batch.seqs().end);
        }
        Ok(true)
    }

    /// With `hurry`, no more samples come unless some are sent, so there is no use in waiting.
    pub fn next(&mut self, spool: &mut impl Backlog, hurry: bool, now: Now) -> Result<PublishStep> {
        let deadline = self.in_flight.front().map(|_| self.owed_since + self.settings.ack_timeout);
        if deadline.is_some_and(|deadline| deadline <= now.instant) {
            return Ok(PublishStep::TimedOut);
        }
        if self.in_flight.len() == MOST_FRAMES_IN_FLIGHT {
            return Ok(PublishStep::Wait(deadline));
        }
        let is_full = self.fill(spool)?;
        let Some(packing) = self.packing.as_mut().filter(|packing| packing.packer.waiting() > 0)
        else {
            return Ok(PublishStep::Wait(deadline));
        };
        let unsent_since = *self.unsent_since.get_or_insert(now.instant);
        let lingered = self.settings.linger.map(|linger| unsent_since + linger);
        let is_due = is_full || hurry || lingered.is_some_and(|at| at <= now.instant);
        let Some(frame) = is_due.then(|| packing.packer.take(now.clock)).flatten() else {
            return Ok(PublishStep::Wait(deadline.into_iter().chain(lingered).min()));
        };

        if packing.packer.waiting() == 0 {
            self.unsent_since = None;
        }
        if deadline.is_none() {
            self.owed_since = now.instant;
        }
        self.in_flight.push_back(frame.seqs.clone());
        Ok(PublishStep::Publish(frame, packing.k))
    }

    /// The broker has taken the oldest `frames` of those in flight.
    pub fn acknowledged(&mut self, spool: &mut impl Backlog, frames: usize, now: Instant) {
        for seqs in self.in_flight.drain(..frames) {
            spool.state_mut().release(seqs);
        }
        spool.save(Durability::Unsynced);
        self.owed_since = now;
    }

    /// What was in flight waits again, and does not linger a second time.
    pub fn disconnected(&mut self, spool: &mut impl Backlog, now: Instant) {
        if let (Some(linger), false) = (self.settings.linger, self.in_flight.is_empty()) {
            self.unsent_since = Some(now.checked_sub(linger).unwrap_or(now));
        }
        self.packing = None;
        self.in_flight.clear();
        spool.end_stream();
    }
}
