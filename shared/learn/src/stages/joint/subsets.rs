//! Which sensors, and how many features of each, a training row shows.

use rand::{RngExt, seq::index};
use sidewire_model::SensorSet;

use crate::{layers::Rng, stages::link::Coding};

/// The share of the rows that show every sensor.
const ALL_PRESENT: f64 = 0.4;
/// The share of the other rows that are sure to lack just one sensor, which is the usual fault.
const ONE_ABSENT: f64 = 0.5;
/// The share of the rows whose sensors are all at one rung, as in a fleet with one setting.
const SAME_RUNG: f64 = 0.7;

/// `size` of so many `sensors`, at random.
pub(super) fn subset_of_size(sensors: usize, size: usize, rng: &mut Rng) -> SensorSet {
    index::sample(rng, sensors, size).into_iter().collect()
}

/// It is never empty.
pub(super) fn draw_subset(sensors: usize, rng: &mut Rng) -> SensorSet {
    let size = if rng.random_bool(ALL_PRESENT) {
        sensors
    } else if rng.random_bool(ONE_ABSENT) {
        sensors - 1
    } else {
        rng.random_range(1..sensors)
    };
    subset_of_size(sensors, size, rng)
}

/// For each sensor, the features that each row shows of it: 0 where it is absent.
pub(super) struct Rungs(pub(super) Vec<Vec<usize>>);

impl Rungs {
    /// Every one of `rows` shows every sensor at `rung`.
    pub(super) fn even(sensors: usize, rows: usize, rung: usize) -> Self {
        Self(vec![vec![rung; rows]; sensors])
    }

    /// `subsets` has each row's sensors.
    pub(super) fn draw(
        sensors: usize,
        subsets: &[SensorSet],
        coding: Coding,
        rng: &mut Rng,
    ) -> Self {
        let mut rungs = Self::even(sensors, subsets.len(), 0);
        for (row, subset) in subsets.iter().enumerate() {
            let shared = rng.random_bool(SAME_RUNG).then(|| coding.draw_any_rung(rng));
            for sensor in subset.positions() {
                rungs.0[sensor][row] = shared.unwrap_or_else(|| coding.draw_any_rung(rng));
            }
        }
        rungs
    }
}
