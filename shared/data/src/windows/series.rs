//! The latest readings of one key.

use std::collections::VecDeque;

use crate::{pace::usual_step, shape::WindowShape};

/// As [`USUAL_STEPS`](crate::pace::USUAL_STEPS), where one window's few steps are all that is known
/// of the usual one.
const USUAL_STEPS_OF_ONE_WINDOW: i64 = 10;

/// It holds the last `min(seen, length)` readings.
#[derive(Debug, Default)]
pub(super) struct Series {
    /// Reading after reading.
    pub(super) values: VecDeque<f32>,
    /// In milliseconds, and never falling. It is empty if readings have no times.
    pub(super) times: VecDeque<i64>,
    /// The readings since the series started, or since its last gap.
    seen: usize,
}

/// What a reading did to its series.
#[derive(PartialEq)]
pub(super) enum Progress {
    Filling,
    Window,
    /// It would have completed a window, but for a gap.
    Gap,
}

impl Series {
    /// The numbers that it holds, with a time counted as two.
    pub(super) fn size(&self) -> usize {
        self.values.len() + 2 * self.times.len()
    }

    pub(super) fn push(
        &mut self,
        reading: &[f32],
        time: Option<i64>,
        shape: WindowShape,
        max_gap: Option<i64>,
    ) -> Progress {
        self.values.extend(reading);
        self.times.extend(time);
        self.seen += 1;
        if self.seen > shape.length {
            self.forget(1, reading.len());
        }
        if self.seen < shape.length || !(self.seen - shape.length).is_multiple_of(shape.hop) {
            return Progress::Filling;
        }
        let Some(before) = self.readings_before_a_gap(max_gap) else { return Progress::Window };
        self.forget(before, reading.len());
        self.seen = shape.length - before;
        Progress::Gap
    }

    fn forget(&mut self, readings: usize, channels: usize) {
        self.values.drain(..readings * channels);
        self.times.drain(..readings.min(self.times.len()));
    }

    /// How many readings come before the last gap, if there is one.
    fn readings_before_a_gap(&self, max_gap: Option<i64>) -> Option<usize> {
        let steps = self.times.iter().zip(self.times.iter().skip(1)).map(|(a, b)| b - a);
        let steps: Vec<i64> = steps.collect();
        let most =
            max_gap.or_else(|| Some(USUAL_STEPS_OF_ONE_WINDOW * usual_step(steps.clone())?))?;
        Some(steps.iter().rposition(|&step| step > most)? + 1)
    }
}
