//! Frames, whichever transport brought them: read, placed, and handed to `submit`.
//!
//! Many links cannot send a frame again. So one that no served bundle can decode is held in the store,
//! and is answered once one can.

mod batches;
mod boot;
mod keys;
mod sighting;
mod sorting;
mod track;
#[cfg(test)]
mod track_tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use batches::{DeviceBatches, Part, Readable, date_back};
use futures_util::future::join_all;
pub(crate) use keys::DeviceKeys;
use prost::Message;
use sidewire_data::Time;
use sidewire_model::frame::{Frame, Tag};
use sidewire_service::{CLOCK_TOLERANCE, delivery::Source};
pub(crate) use sorting::Verdict;
use sorting::{FrameSource, Rules, Sorted, WHILE_SHARED};
use tokio::time::Instant;
use track::{FramePlace, Track};

use super::{
    fleet::{DeviceCounts, Fleet},
    submit::{Submission, Submitter, most_samples},
};
use crate::{
    access::Scope,
    error::{Error, Result},
    metrics::FrameOutcome,
    store::{Arrival, Swap},
};

/// Frames are read until their samples take about this much memory, and are then stored.
const BYTES_AT_ONCE: usize = 4 << 20;
/// How often a track is read again when another request has changed it meanwhile.
const ATTEMPTS: usize = 64;

pub(crate) struct Frames {
    pub(super) submitter: Arc<Submitter>,
    pub(super) fleet: Arc<Fleet>,
    pub(crate) keys: DeviceKeys,
}

impl Frames {
    /// Gives a verdict on each frame. One outside `scope`, the limits of its sender's token, is bad.
    /// After a failure, some may be stored: bring them all again.
    pub(crate) async fn receive(
        &self,
        arrivals: &[Arrival],
        scope: Option<&Scope>,
    ) -> Result<Vec<Verdict>> {
        let catalog = self.submitter.bundles.catalog();
        let rules = Rules { catalog: &catalog, keys: &self.keys, scope };
        let mut outcomes = Vec::with_capacity(arrivals.len());
        let mut sorted = Sorted::default();
        let mut refused = BTreeMap::new();
        for arrival in arrivals {
            outcomes.push(sorted.add(arrival, &rules));
            if sorted.bytes >= BYTES_AT_ONCE {
                refused.extend(self.store(std::mem::take(&mut sorted)).await?);
            }
        }
        refused.extend(self.store(sorted).await?);

        let verdicts = outcomes.into_iter().map(|outcome| match outcome {
            Ok(source) => refused.get(&source).cloned().map_or(Verdict::Stored, Verdict::Bad),
            Err(verdict) => verdict,
        });
        let verdicts: Vec<Verdict> = verdicts.collect();
        for (Arrival { device, .. }, verdict) in arrivals.iter().zip(&verdicts) {
            let metrics = &self.submitter.metrics;
            match verdict {
                Verdict::Stored => _ = metrics.frames(FrameOutcome::Stored).inc(),
                Verdict::Held(cause) => metrics.report_frame(FrameOutcome::Held, || {
                    format!("a frame of the device {device:?} is held: {cause}")
                }),
                Verdict::Bad(cause) => metrics.report_frame(FrameOutcome::Bad, || {
                    format!("a frame of the device {device:?} is bad: {cause}")
                }),
            }
        }
        Ok(verdicts)
    }

    /// Returns the sources of which some samples can never be stored, each with the reason.
    async fn store(
        &self,
        Sorted { by_source, to_hold, .. }: Sorted,
    ) -> Result<Vec<(FrameSource, String)>> {
        if !to_hold.is_empty() {
            let pushed_out = self.submitter.writer.hold(to_hold).await?;
            for _ in 0..pushed_out {
                let report = || "held frames are dropped, to make room for newer ones".to_owned();
                self.submitter.metrics.report_frame(FrameOutcome::Dropped, report);
            }
        }
        // Together, so that the devices share their commits.
        let devices = by_source.into_iter().map(async |(source, frames)| {
            let refusal = self.store_source(&source, frames).await?;
            Ok(refusal.map(|cause| (source, cause)))
        });
        join_all(devices).await.into_iter().filter_map(Result::transpose).collect()
    }

    async fn store_source(
        &self,
        source: &FrameSource,
        mut frames: Vec<Readable>,
    ) -> Result<Option<String>> {
        let arrived = Instant::now();
        let device = &source.device;
        // A frame is easiest to place just after the one before it.
        frames.sort_by_key(|readable| readable.sighting().map(|seen| seen.time));
        let mut placements = self.place(source, &frames).await?;
        date_back(&frames, &mut placements);
        let counts = self.fleet.visit(device, frames[frames.len() - 1].served.id());
        self.check_clock(device, &frames[frames.len() - 1].frame, &counts);
        let mut parts = DeviceBatches::default();
        for (readable, placement) in frames.into_iter().zip(placements) {
            let most = most_samples(&readable.served);
            parts.add(readable, placement, most);
        }

        let mut refusal = None;
        for Part { epoch, batch, likeness } in parts.new.into_iter().chain(parts.repeated) {
            let submission = Submission {
                source: Source { device: Arc::clone(device), epoch },
                usual_key: self.keys.of(device),
                batch,
                likeness,
                follows: None,
                scope: None,
                arrived,
                device: counts.clone(),
            };
            match self.submitter.submit(submission).await {
                // Neither would pass by waiting, and a broker would send the frame for ever.
                Err(error @ (Error::Invalid(_) | Error::Overloaded(_))) => {
                    refusal = Some(error.to_string())
                }
                outcome => drop(outcome?),
            }
        }
        Ok(refusal)
    }

    /// The clock is the device's or its gateway's. One that is behind cannot be told from a frame that has waited, but one that is ahead can.
    fn check_clock(&self, device: &str, frame: &Frame, counts: &DeviceCounts) {
        let last = frame.samples.last();
        let lead = last.map_or(0, |sample| sample.time - Time::now().millis()).max(0);
        let was_wrong = counts.set_clock_error(lead).unsigned_abs() > CLOCK_TOLERANCE;
        if lead.unsigned_abs() > CLOCK_TOLERANCE && !was_wrong {
            let seconds = lead / 1000;
            tracing::warn!(
                "the clock of the device {device:?} is {seconds} s ahead of the cloud's"
            );
            self.submitter.metrics.wrong_clocks.inc();
        }
    }

    /// The track is durable before any result that rests on it, so every replica places a frame alike.
    async fn place(
        &self,
        source: &FrameSource,
        frames: &[Readable],
    ) -> Result<Vec<Option<FramePlace>>> {
        if frames.iter().all(|readable| readable.sighting().is_none()) {
            return Ok(vec![None; frames.len()]);
        }
        let Submitter { lookups, writer, .. } = &*self.submitter;
        for _ in 0..ATTEMPTS {
            let name = source.track_name();
            let old = lookups.note(name.clone()).await?;
            // A damaged track costs a new epoch, and holds up nothing.
            let mut track = Track::decode(&old[..]).unwrap_or_default();
            let sightings = frames.iter().map(Readable::sighting);
            let mut place = |seen| {
                let place = track.place(seen);
                FramePlace { epoch: place.epoch ^ source.epoch_mask(), ..place }
            };
            let placements = sightings.map(|seen| seen.map(&mut place)).collect();
            let new = track.encode_to_vec();
            if new == old || writer.swap(Swap { name, old, new }).await? {
                return Ok(placements);
            }
        }
        Err(Error::Overloaded("too many frames of this device have come at once"))
    }

    /// Answers every held frame that this replica now can. Replicas may do so at once. `released` are
    /// the short tags whose frames an operator has said are all of the one encoder that is left.
    pub(crate) async fn catch_up(&self, released: &[Tag]) -> Result<()> {
        while self.answer_held(released).await? {}
        Ok(())
    }

    /// Takes a page of every tag together, so that several sensors' frames meet each other's codes.
    /// Returns whether there were any.
    async fn answer_held(&self, released: &[Tag]) -> Result<bool> {
        let Submitter { bundles, lookups, writer, .. } = &*self.submitter;
        let catalog = bundles.catalog();
        let mut shelves = BTreeSet::new();
        for encoder in catalog.sensor_views().filter_map(|served| served.origin.encoder) {
            let tags = [Tag::short(encoder), Tag::long(encoder)];
            for tag in tags.into_iter().filter(|&tag| catalog.tagged(tag).is_ok()) {
                shelves.insert(tag.number());
                if released.contains(&Tag::short(encoder)) {
                    shelves.insert(WHILE_SHARED + tag.number());
                }
            }
        }
        let mut held = Vec::new();
        for shelf in shelves {
            held.extend(lookups.read(move |store| store.held(shelf)).await?);
        }
        if held.is_empty() {
            return Ok(false);
        }

        let ids: Vec<u64> = held.iter().map(|frame| frame.id).collect();
        let arrivals: Vec<Arrival> = held.into_iter().map(|frame| frame.arrival).collect();
        self.receive(&arrivals, None).await?;
        writer.with_store(move |store| store.release(&ids)).await?;
        tracing::info!("took {} frames that were held", arrivals.len());
        Ok(true)
    }
}
