//! One run of a device's counter, and how well a frame fits it.

use prost::Message;
use sha2::{Digest, Sha256};

use super::sighting::{LAP, SAME_TIME, Sighting};

/// Past this many anchors, the one that its neighbours predict best is forgotten.
const MOST_ANCHORS: usize = 24;
/// A crystal's drift, and not the worst timer's: a wider margin would be met by chance.
const STEADY_DRIFT: f64 = 0.0002;

/// The last sample of some frame.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Anchor {
    /// The first frame that arrived is in lap 0, so it can be negative.
    #[prost(sint64, tag = "1")]
    pub(super) position: i64,
    #[prost(sint64, tag = "2")]
    pub(super) time: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Boot {
    /// As in its frames.
    #[prost(uint32, tag = "1")]
    pub(super) number: u32,
    /// It is even, which leaves the next for negative positions.
    #[prost(uint64, tag = "2")]
    pub(super) epoch: u64,
    /// Never empty. Positions rise, and times never fall.
    #[prost(message, repeated, tag = "3")]
    pub(super) anchors: Vec<Anchor>,
}

/// Why a frame may be a boot's, strongest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    /// Its counter is where its time says, or it lies among frames that have arrived.
    OnTime,
    /// Its counter is a few frames from the first or the latest that has arrived.
    Near,
    /// It is behind the latest frame, and was held up on its way.
    Late,
    /// Nothing speaks against it.
    Possible,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fit {
    pub(super) evidence: Evidence,
    pub(super) position: i64,
    /// Neither another lap nor another boot can have made the frame, whatever its time.
    pub(super) is_certain: bool,
}

impl Fit {
    fn at(position: i64, evidence: Evidence) -> Self {
        Self { evidence, position, is_certain: false }
    }
}

impl Boot {
    /// The same frame makes the same epoch, on any replica and after a restore.
    pub(super) fn new(seen: Sighting) -> Self {
        let hash = Sha256::digest(format!("{} {} {}", seen.boot, seen.counter, seen.time));
        let epoch = hash.iter().take(6).fold(0, |epoch, &byte| epoch << 8 | u64::from(byte)) & !1;
        let first = Anchor { position: seen.in_the_first_lap(), time: seen.time };
        Self { number: seen.boot.into(), epoch, anchors: vec![first] }
    }

    pub(super) fn earliest(&self) -> Anchor {
        self.anchors.first().copied().unwrap_or_default()
    }

    pub(super) fn latest(&self) -> Anchor {
        self.anchors.last().copied().unwrap_or_default()
    }

    /// Milliseconds a sample: a steady frame's own, or else the mean over all that is known.
    fn pace(&self, seen: Sighting) -> Option<f64> {
        let samples = self.latest().position - self.earliest().position;
        let elapsed = self.latest().time - self.earliest().time;
        let mean = (samples > 0 && elapsed > 0).then(|| elapsed as f64 / samples as f64);
        if seen.is_steady { seen.pace } else { mean.or(seen.pace) }
    }

    /// The position that the frame's time suggests, going on or back from `anchor`.
    fn expected(&self, anchor: Anchor, seen: Sighting) -> f64 {
        let samples = self.pace(seen).map_or(0.0, |pace| (seen.time - anchor.time) as f64 / pace);
        anchor.position as f64 + samples
    }

    /// That position, if the frame is steady and its counter agrees.
    fn on_time(&self, anchor: Anchor, seen: Sighting) -> Option<i64> {
        let expected = self.expected(anchor, seen);
        let position = seen.nearest(expected);
        let for_latency = seen.pace?.recip() * SAME_TIME as f64 / 4.0;
        let margin = 0.5 + for_latency + (position - anchor.position).abs() as f64 * STEADY_DRIFT;
        let agrees = (position as f64 - expected).abs() <= margin;
        (seen.is_steady && agrees && self.is_in_order(position, seen)).then_some(position)
    }

    /// Whether a frame at `position` follows the frames that are clearly earlier, and comes before
    /// those that are clearly later.
    fn is_in_order(&self, position: i64, seen: Sighting) -> bool {
        self.anchors.iter().all(|anchor| match seen.time - anchor.time {
            elapsed if elapsed > SAME_TIME => position > anchor.position,
            elapsed if elapsed < -SAME_TIME => position < anchor.position,
            _ => true,
        })
    }

    pub(super) fn fit(&self, seen: Sighting) -> Option<Fit> {
        let earlier = self.anchors.partition_point(|anchor| anchor.time <= seen.time);
        let before = earlier.checked_sub(1).map(|at| self.anchors[at]);
        let after = self.anchors.get(earlier).copied();
        let mut neighbours = before.into_iter().chain(after);
        if let Some(position) = neighbours.find_map(|anchor| self.on_time(anchor, seen)) {
            return Some(Fit::at(position, Evidence::OnTime));
        }
        match (before, after) {
            (Some(before), Some(after)) => self.fit_between(before, after, seen),
            (Some(latest), None) => self.fit_after(latest, seen),
            (None, earliest) => Some(self.fit_before(earliest?, seen)),
        }
    }

    fn fit_between(&self, before: Anchor, after: Anchor, seen: Sighting) -> Option<Fit> {
        // A pause between the two is more likely on the far side.
        let closer = if seen.time - before.time <= after.time - seen.time { before } else { after };
        let expected =
            self.expected(closer, seen).clamp(before.position as f64, after.position as f64);
        let nearest = seen.nearest(expected);
        let mut laps = [nearest, nearest - LAP, nearest + LAP].into_iter();
        if let Some(position) = laps.find(|&position| self.is_in_order(position, seen)) {
            return Some(Fit::at(position, Evidence::OnTime));
        }
        // If the device kept its period from one to the other, it did not boot, and the frame is late.
        let at_its_period = (after.position - before.position) as f64 * seen.pace.unwrap_or(0.0);
        let is_unbroken =
            (after.time - before.time).abs_diff(at_its_period as i64) <= SAME_TIME as u64;
        let is_a_little_late = seen.is_near(nearest, expected as i64) && !seen.starts_at_zero();
        let is_certain = (seen.is_steady && is_unbroken && is_a_little_late) || !seen.is_timed;
        is_certain.then_some(Fit { evidence: Evidence::Late, position: nearest, is_certain })
    }

    fn fit_before(&self, earliest: Anchor, seen: Sighting) -> Fit {
        let nearest = seen.nearest(earliest.position as f64);
        if seen.is_near(nearest, earliest.position) && self.is_in_order(nearest, seen) {
            return Fit::at(nearest, Evidence::Near);
        }
        let previous = seen.after(earliest.position - 1) - LAP;
        Fit::at(previous.min(seen.nearest(self.expected(earliest, seen))), Evidence::Possible)
    }

    /// For a frame whose time is after the latest frame's. In order, it is:
    ///
    /// | If its counter is | Then |
    /// |---|---|
    /// | Behind, at about the same time | A copy, or a neighbour |
    /// | A few frames ahead | The next, unless it has old samples as new ones |
    /// | Low enough for a boot, and it starts at 0 or cannot have come round | Another boot's |
    /// | Behind, and it cannot have come round | Late |
    /// | Anything else | The first after an outage or a pause |
    fn fit_after(&self, latest: Anchor, seen: Sighting) -> Option<Fit> {
        // Unless a device is steady, its samples can come at any rate. Without times, the usual rate
        // is all there is to go by.
        let pace = self.pace(seen).filter(|_| seen.is_steady || !seen.is_timed).unwrap_or(0.0);
        let has_time_for = |samples| seen.has_time_for(samples, pace, latest.time);
        // A boot's counter starts at 0, and it may have drawn the same number as this one.
        let can_be_a_boot = has_time_for(seen.in_the_first_lap());
        let ahead = seen.after(latest.position);
        let can_be_ahead = has_time_for(ahead - latest.position);
        let behind = ahead - LAP;
        let is_just_behind = latest.position - behind < LAP / 2;

        if seen.time - latest.time <= SAME_TIME && is_just_behind && self.is_in_order(behind, seen)
        {
            return Some(Fit::at(behind, Evidence::Late));
        }
        if seen.is_near(ahead, latest.position) {
            let is_certain = !can_be_a_boot && !has_time_for(ahead + LAP - latest.position);
            // A frame that goes on from the latest has none of its samples as new ones.
            let goes_on = ahead - seen.new >= latest.position || !can_be_a_boot;
            return goes_on.then_some(Fit {
                evidence: Evidence::Near,
                position: ahead,
                is_certain,
            });
        }

        // A frame that is held up just after a wrap is far commoner than a boot just then.
        let is_after_a_wrap =
            !seen.is_timed && behind >= LAP && seen.is_near(behind, latest.position);
        if can_be_a_boot && !is_after_a_wrap && (seen.starts_at_zero() || !can_be_ahead) {
            return None;
        }
        if is_just_behind && !can_be_ahead {
            return Some(Fit { evidence: Evidence::Late, position: behind, is_certain: true });
        }
        Some(Fit::at(ahead.max(seen.nearest(self.expected(latest, seen))), Evidence::Possible))
    }

    /// The least time that a frame at `position` took to arrive: it was made before any later frame.
    pub(super) fn delay(&self, position: i64, seen: Sighting) -> i64 {
        let later = self.anchors.iter().find(|anchor| anchor.position >= position);
        let (Some(later), pace) = (later, seen.pace.filter(|_| seen.is_steady)) else { return 0 };
        let between = (later.position - position) as f64 * pace.unwrap_or(0.0);
        let delay = seen.time - (later.time - between as i64);
        if delay > SAME_TIME { delay } else { 0 }
    }

    pub(super) fn add(&mut self, mut anchor: Anchor) {
        let Err(at) = self.anchors.binary_search_by_key(&anchor.position, |known| known.position)
        else {
            return;
        };
        if self.anchors.get(at).is_some_and(|later| later.time < anchor.time) {
            return;
        }
        if let Some(earlier) = self.anchors[..at].last() {
            anchor.time = anchor.time.max(earlier.time);
        }
        self.anchors.insert(at, anchor);

        // In samples, how far an anchor is from the straight line between its neighbours.
        let distance_from_line = |at: usize| {
            let [before, own, after] = [at - 1, at, at + 1].map(|at| self.anchors[at]);
            let share = (own.time - before.time) as f64 / (after.time - before.time).max(1) as f64;
            let on_the_line =
                before.position as f64 + share * (after.position - before.position) as f64;
            (on_the_line - own.position as f64).abs() as u64
        };
        let best_predicted = (1..self.anchors.len() - 1).min_by_key(|&at| distance_from_line(at));
        // So a regular device needs only its first and its latest.
        let is_needless =
            |&at: &usize| self.anchors.len() > MOST_ANCHORS || distance_from_line(at) == 0;
        if let Some(at) = best_predicted.filter(is_needless) {
            self.anchors.remove(at);
        }
    }
}
