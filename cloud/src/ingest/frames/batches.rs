//! From frames that have their places to the batches that `submit` takes.

use std::sync::Arc;

use sidewire_model::frame::{Frame, Numbering, Provenance};
use sidewire_service::delivery::{Batch, BootId, Codes};

use super::{sighting::Sighting, track::FramePlace};
use crate::{bundles::Served, ingest::duplicates::Likeness};

/// A frame, and the bundle that decodes its codes.
pub(super) struct Readable {
    pub(super) frame: Frame,
    pub(super) served: Arc<Served>,
    /// Whether its times are known, and not reckoned from its arrival.
    pub(super) is_timed: bool,
}

/// Samples of one device that go to `submit` together.
pub(super) struct Part {
    pub(super) epoch: u64,
    pub(super) batch: Batch,
    pub(super) likeness: Likeness,
}

/// One device's samples. The new ones go first, so that each is stored with its longest code.
#[derive(Default)]
pub(super) struct DeviceBatches {
    pub(super) new: Vec<Part>,
    pub(super) repeated: Vec<Part>,
}

impl Readable {
    /// Why the bundle cannot have made these codes, if it cannot.
    pub(super) fn check(&self) -> Result<(), String> {
        let quantiser = self.served.manifest().quantiser;
        let is_a_rung =
            |bits| quantiser.rungs().any(|rung| quantiser.bits.code_bits(rung.k()) == bits);
        match [self.frame.code_bits, self.frame.repeat_bits]
            .into_iter()
            .find(|&bits| !is_a_rung(bits))
        {
            Some(bits) => {
                Err(format!("the bundle {} has no code of {bits} bits", self.served.id()))
            }
            None => Ok(()),
        }
    }

    /// `None` if the frame has its samples' whole ids.
    pub(super) fn sighting(&self) -> Option<Sighting> {
        Sighting::of(&self.frame, self.is_timed)
    }
}

/// Frames without times that come together have waited somewhere, and were not all sent just now. Where
/// the device keeps a period, each is dated back from the last of its boot.
pub(super) fn date_back(frames: &[Readable], places: &mut [Option<FramePlace>]) {
    let mut untimed: Vec<(Sighting, &mut FramePlace)> = frames
        .iter()
        .zip(places)
        .filter_map(|(readable, place)| readable.sighting().zip(place.as_mut()))
        .filter(|(seen, _)| !seen.is_timed && seen.is_steady)
        .collect();
    let end = |seen: &Sighting, place: &FramePlace| place.first_position + seen.count;
    untimed.sort_by_key(|(seen, place)| (place.epoch, end(seen, place)));
    for boot in untimed.chunk_by_mut(|a, b| a.1.epoch == b.1.epoch) {
        let Some(((last, last_place), earlier)) = boot.split_last_mut() else { continue };
        for (seen, place) in earlier {
            let samples_since = end(last, last_place) - end(seen, place);
            let age = samples_since as f64 * seen.pace.unwrap_or(0.0);
            let sent = last.time - last_place.delay - age as i64;
            place.delay = place.delay.max(seen.time - sent);
        }
    }
}

impl DeviceBatches {
    /// `placement` is for a frame with a counter. A part holds at most `most` samples.
    pub(super) fn add(&mut self, readable: Readable, placement: Option<FramePlace>, most: usize) {
        let Readable { frame, served, .. } = readable;
        let feature_bits = served.manifest().quantiser.bits.code_bits(1);
        let provenance = match frame.numbering {
            Numbering::Whole { provenance, .. } => provenance,
            Numbering::Counter { .. } => Provenance::default(),
        };
        for (index, sample) in frame.samples.into_iter().enumerate() {
            let ((epoch, seq), likeness) = match (frame.numbering, placement) {
                (Numbering::Whole { epoch, seq, .. }, _) => {
                    ((epoch, seq + index as u64), Likeness::Exact)
                }
                (_, Some(placement)) => (
                    placement.id(index),
                    placement.slack.map_or(Likeness::WholeRun, Likeness::Within),
                ),
                (_, None) => continue,
            };
            let (parts, bits) = match index < frame.repeated {
                true => (&mut self.repeated, frame.repeat_bits),
                false => (&mut self.new, frame.code_bits),
            };
            let codes = Codes { k: (bits / feature_bits) as u32, bytes: sample.code };
            let time = sample.time - placement.map_or(0, |placement| placement.delay);
            let mut batch = Batch {
                first_seq: seq,
                boot: BootId(provenance.boot),
                reread: provenance.is_reread,
                ..Batch::new(served.origin, codes, vec![time])
            };
            batch.keys.extend(Some(sample.key).filter(|key| !key.is_empty()));
            batch.suspects.extend(sample.suspect.map(Some));

            let starts_a_run =
                likeness == Likeness::WholeRun && [0, frame.repeated].contains(&index);
            let goes_on = |last: &&mut Part| {
                last.epoch == epoch
                    && last.likeness == likeness
                    && last.batch.count() < most
                    && !starts_a_run
            };
            let apart = match parts.last_mut().filter(goes_on) {
                Some(last) => last.batch.append(batch),
                None => Some(batch),
            };
            parts.extend(apart.map(|batch| Part { epoch, batch, likeness }));
        }
    }
}
