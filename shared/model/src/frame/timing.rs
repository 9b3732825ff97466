//! How a frame gives its samples' times: as one period, or as gaps in some unit.

use crate::packing::Gaps;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// The periods, in milliseconds, that a frame names by their place here.
pub const PERIODS: [i64; 126] = {
    let short = [0, 1, 10, 20, 40, 50, 100, 125, 200, 250, 320, 400, 500, 640, 750];
    let fractions = [1280, 1500, 2500, 2560, 5120, 10_240];
    let seconds = [75, 90, 100, 150];
    let minutes = [40, 45, 60, 90];
    let hours = [2, 3, 4, 5, 6, 8, 12, 24];
    let mut periods = [0; 126];
    let mut at = 0;
    while at < periods.len() {
        periods[at] = match at {
            0..15 => short[at],
            15..21 => fractions[at - 15],
            21..81 => (at as i64 - 20) * SECOND,
            81..85 => seconds[at - 81] * SECOND,
            85..114 => (at as i64 - 83) * MINUTE,
            114..118 => minutes[at - 114] * MINUTE,
            _ => hours[at - 118] * HOUR,
        };
        at += 1;
    }
    periods
};

/// A time may be out by a quarter of the mean gap, within these bounds.
const LEAST_SLACK: i64 = 250;
const MOST_SLACK: i64 = 2 * SECOND;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Timing {
    /// In milliseconds: the period, or the unit of the gaps.
    pub(super) unit: i64,
    /// For each sample but the first, as [`Gaps`] gives it. `None` if every gap is one unit.
    pub(super) changes: Option<Vec<u64>>,
}

fn nearest_listed(period: i64) -> i64 {
    PERIODS.into_iter().min_by_key(|listed| listed.abs_diff(period)).unwrap_or(0)
}

fn rounded_quotient(dividend: i64, divisor: i64) -> i64 {
    (dividend + divisor / 2) / divisor
}

/// The first gap is compared with one unit.
const BEFORE_THE_FIRST_GAP: Gaps = Gaps { time: 0, gap: 1 };

impl Timing {
    /// The cheapest timing that keeps each of `times`, of which there is one at least, within the
    /// slack. With `is_exact` there is no slack.
    pub(super) fn choose(times: &[i64], is_exact: bool) -> Self {
        let last = times[times.len() - 1];
        let gaps = times.len() as i64 - 1;
        let mean = rounded_quotient((last - times[0]).max(0), gaps.max(1));
        let slack = if is_exact { 0 } else { (mean / 4).clamp(LEAST_SLACK, MOST_SLACK) };

        let is_even = |&period: &i64| {
            let mut back = times.iter().rev().zip(0..);
            back.all(|(time, steps)| (last - steps * period - time).abs() <= slack)
        };
        let periods = [nearest_listed(mean), rounded_quotient(mean, SECOND) * SECOND, mean];
        if let Some(unit) = periods.into_iter().find(is_even) {
            return Self { unit, changes: None };
        }

        // A regular sensor that skips samples has gaps that are multiples of its shortest.
        let shortest = times.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(0);
        let usual = nearest_listed(shortest).max(SECOND);
        // Otherwise a time is rounded up, so that it still meets a side row of that very time.
        let steps_back = |unit: i64, time: i64| {
            let rounding = if unit > SECOND { unit / 2 } else { 0 };
            (last - time + rounding).div_euclid(unit)
        };
        let is_close = |&unit: &i64| {
            times.iter().all(|&time| (last - steps_back(unit, time) * unit - time).abs() <= slack)
        };
        let unit = [usual, SECOND, LEAST_SLACK].into_iter().find(is_close).unwrap_or(1);

        let mut gaps = Gaps { time: -steps_back(unit, times[0]), ..BEFORE_THE_FIRST_GAP };
        let changes = times[1..].iter().map(|&time| gaps.change_to(-steps_back(unit, time)));
        Self { unit, changes: Some(changes.collect()) }
    }

    /// The times of `count` samples that end at `last`, unless one overflows.
    pub(super) fn times(&self, count: usize, last: i64) -> Option<Vec<i64>> {
        let mut gaps = BEFORE_THE_FIRST_GAP;
        let steps: Vec<i64> = match &self.changes {
            None => (0..count as i64).collect(),
            Some(changes) => {
                let later = changes.iter().map(|&change| gaps.time_after(change));
                std::iter::once(0).chain(later).collect()
            }
        };
        let end = *steps.last()?;
        let time = |step: i64| last.checked_sub(end.checked_sub(step)?.checked_mul(self.unit)?);
        steps.into_iter().map(time).collect()
    }
}
