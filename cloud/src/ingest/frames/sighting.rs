//! What a frame with a counter says of its place among its device's samples.

use sidewire_model::frame::{COUNTER_LAP, Frame, Numbering};

pub(super) const LAP: i64 = COUNTER_LAP as i64;
/// Two frames' times for one sample differ by less than this, in milliseconds.
pub(super) const SAME_TIME: i64 = 10_000;
/// The share by which a poor timer may run fast or slow.
const DRIFT: f64 = 0.02;
/// Fewer samples are evenly spaced by chance.
const STEADY_SAMPLES: i64 = 4;

/// A position is a counter with its laps. A frame's is that of its last sample.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sighting {
    pub(super) boot: u8,
    /// Of its last sample.
    pub(super) counter: i64,
    pub(super) time: i64,
    /// Its samples, and how many of them are new.
    pub(super) count: i64,
    pub(super) new: i64,
    /// The mean gap between them, in milliseconds, if that is above 0.
    pub(super) pace: Option<f64>,
    /// Whether `pace` is a period that the device keeps to.
    pub(super) is_steady: bool,
    /// If not, `time` comes from the frame's arrival, which may have been late by any amount.
    pub(super) is_timed: bool,
    /// Whether `time` is by the device's own clock, which no delay on the way has changed.
    pub(super) has_clock: bool,
}

impl Sighting {
    /// `None` if the frame has its samples' whole ids.
    pub(super) fn of(frame: &Frame, is_timed: bool) -> Option<Self> {
        let Numbering::Counter { boot, counter } = frame.numbering else { return None };
        let count = frame.samples.len() as i64;
        let time = frame.samples.last()?.time;
        let span = time - frame.samples[0].time;
        Some(Self {
            boot,
            counter: counter as i64 + count - 1,
            time,
            count,
            new: count - frame.repeated as i64,
            pace: (span > 0).then(|| span as f64 / (count - 1) as f64),
            is_steady: frame.period.is_some_and(|period| period > 0) && count >= STEADY_SAMPLES,
            is_timed,
            has_clock: frame.has_clock,
        })
    }

    /// The position with this counter that is nearest to `target`.
    pub(super) fn nearest(self, target: f64) -> i64 {
        let laps = (target - self.counter as f64) / LAP as f64;
        self.counter + LAP * laps.round().clamp(-1e6, 1e9) as i64
    }

    /// The first position with this counter after `position`.
    pub(super) fn after(self, position: i64) -> i64 {
        position + 1 + (self.counter - position - 1).rem_euclid(LAP)
    }

    /// Its position if the counter has not wrapped since the boot.
    pub(super) fn in_the_first_lap(self) -> i64 {
        self.after(self.count - 2)
    }

    /// Whether its first sample may be the first after a boot.
    pub(super) fn starts_at_zero(self) -> bool {
        self.in_the_first_lap() < self.count
    }

    /// How far another frame's time for one of its samples may be from its own. Each frame reckons back
    /// from its last sample, by the device's timer.
    pub(super) fn slack(self) -> u64 {
        let span = self.pace.unwrap_or(0.0) * self.count as f64;
        SAME_TIME as u64 + (DRIFT * span) as u64
    }

    /// Whether two positions are only a few frames like this one apart.
    pub(super) fn is_near(self, position: i64, other: i64) -> bool {
        (position - other).abs() <= (self.count + 8 * self.new + 16).min(LAP / 3)
    }

    /// Whether a device can take `samples` at `pace` between `since` and this frame.
    pub(super) fn has_time_for(self, samples: i64, pace: f64, since: i64) -> bool {
        samples as f64 * pace * (1.0 - DRIFT) <= (self.time - since + SAME_TIME) as f64
    }
}
