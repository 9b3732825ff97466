//! From a frame's short counter to its samples' ids.
//!
//! A counter wraps, and starts again at each boot, so the cloud remembers for each device which
//! sample it had reached at which time. That is its track. A frame that fits no boot in the track
//! starts a new one, with an epoch of its own: a sample that is stored twice is better than one
//! that is lost.

use prost::Message;

use super::{
    boot::{Anchor, Boot, Evidence, Fit},
    sighting::Sighting,
};

/// Past this many boots, the one that was heard from longest ago is forgotten.
const MOST_BOOTS: usize = 16;
/// The number of position 0 in the epoch that holds a boot's negative positions.
const BEFORE_THE_FIRST_LAP: i64 = 1 << 32;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Track {
    #[prost(message, repeated, tag = "1")]
    boots: Vec<Boot>,
}

/// Where a frame belongs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct FramePlace {
    pub(super) epoch: u64,
    /// Of its first sample.
    pub(super) first_position: i64,
    /// The frame took at least this many milliseconds to arrive, so its samples are that much older.
    pub(super) delay: i64,
    /// A stored sample whose time is further than this from the frame's is another, whatever its id.
    /// Without it, the frame's times prove nothing.
    pub(super) slack: Option<u64>,
}

impl FramePlace {
    /// The epoch and number of the frame's sample at `index`.
    pub(super) fn id(self, index: usize) -> (u64, u64) {
        match self.first_position + index as i64 {
            position @ 0.. => (self.epoch, position as u64),
            position => (self.epoch + 1, (BEFORE_THE_FIRST_LAP + position).max(0) as u64),
        }
    }
}

impl Track {
    /// Whether the device ran as another boot between `boot`'s frames and the one that is seen. One
    /// with another number does not rule out a good fit: the frame may be late, or two devices may
    /// share a name.
    fn is_interrupted(&self, boot: &Boot, seen: Sighting, fit: Fit) -> bool {
        let after_it = boot.latest().time + 1..=seen.time;
        let before_it = seen.time..boot.earliest().time;
        let counts = |other: &&Boot| {
            other.epoch != boot.epoch
                && (other.number == boot.number || fit.evidence == Evidence::Possible)
        };
        let mut anchors = self.boots.iter().filter(counts).flat_map(|other| &other.anchors);
        anchors.any(|anchor| after_it.contains(&anchor.time) || before_it.contains(&anchor.time))
    }

    /// The boot's place in the track, and the fit.
    fn best_fit(&self, seen: Sighting) -> Option<(usize, Fit)> {
        let same_number = |(_, boot): &(usize, &Boot)| boot.number == u32::from(seen.boot);
        let fits = self.boots.iter().enumerate().filter(same_number).filter_map(|(at, boot)| {
            let fit = boot.fit(seen).filter(|&fit| !self.is_interrupted(boot, seen, fit))?;
            // A device's own clock is never taken for a delay on the way.
            if seen.has_clock && fit.evidence == Evidence::Late && fit.is_certain {
                return None;
            }
            let distance = boot.anchors.iter().map(|anchor| anchor.time.abs_diff(seen.time)).min();
            Some(((fit.evidence, distance), (at, fit)))
        });
        fits.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
    }

    fn start_boot(&mut self, seen: Sighting) -> (usize, Fit) {
        if self.boots.len() == MOST_BOOTS {
            self.boots.sort_by_key(|boot| boot.latest().time);
            self.boots.remove(0);
        }
        self.boots.push(Boot::new(seen));
        let fit = Fit {
            evidence: Evidence::OnTime,
            position: seen.in_the_first_lap(),
            is_certain: false,
        };
        (self.boots.len() - 1, fit)
    }

    /// Places a frame, and remembers it.
    pub(super) fn place(&mut self, seen: Sighting) -> FramePlace {
        let (at, fit) = self.best_fit(seen).unwrap_or_else(|| self.start_boot(seen));
        let boot = &mut self.boots[at];
        let is_late = fit.evidence == Evidence::Late && !seen.has_clock;
        let delay = if is_late { boot.delay(fit.position, seen) } else { 0 };
        boot.add(Anchor { position: fit.position, time: seen.time - delay });

        let believes_times = seen.is_timed && !fit.is_certain;
        FramePlace {
            epoch: boot.epoch,
            first_position: fit.position + 1 - seen.count,
            delay,
            slack: believes_times.then(|| seen.slack()),
        }
    }
}
