//! What training saw in a column, so that a sample unlike it can be marked.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Suspect;

/// The values of a column that are not suspect.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Expected {
    /// Value i of the column belongs to range i modulo their number, so an array has one range for
    /// each channel or one in all. With none, no value is out of range.
    pub ranges: Vec<RangeInclusive<f32>>,
    /// Whether training had no missing value here, not even inside an array.
    pub complete: bool,
}

impl Expected {
    /// `values` are the column's part of an encoded row.
    pub(crate) fn judge(&self, values: &[f32]) -> Option<Suspect> {
        // Folds without an early exit vectorise, and nearly every sample passes.
        if self.complete && values.iter().fold(false, |any, value| any | value.is_nan()) {
            return Some(Suspect::Missing);
        }
        let outside = |range: &RangeInclusive<f32>, value: &f32| {
            (value < range.start()) | (value > range.end())
        };
        let any_outside = match &self.ranges[..] {
            [] => false,
            [range] => values.iter().fold(false, |any, value| any | outside(range, value)),
            ranges => values.chunks(ranges.len()).any(|reading| {
                ranges
                    .iter()
                    .zip(reading)
                    .fold(false, |any, (range, value)| any | outside(range, value))
            }),
        };
        any_outside.then_some(Suspect::OutOfRange)
    }
}
