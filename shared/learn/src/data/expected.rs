//! Learns the values of X that are not suspect.

use std::{collections::HashMap, ops::RangeInclusive};

use sidewire_model::{Expected, Kind};

use super::{condenser::Condenser, rows::Rows};

/// An array with more channels, or a longer vector, has one range in all.
const MOST_RANGES: usize = 64;
/// The tail of a range is its outer hundredth, and at least this many values.
const SHORTEST_TAIL: usize = 5;
/// A range goes on for this many times the length of its tail, so that skewed columns get room.
const TAILS: f64 = 5.0;
/// About this many values of an array stand behind the bulk of its range.
const VALUES: usize = 2_000_000;
/// A new category is suspect where at most this share of rows had one that no other row has.
const NOVELTY: f64 = 0.0005;

/// Gives each raw field of `x` what it held in `rows`, of which `values` has the condensed form.
pub(super) fn learn_expected(x: &mut Condenser, values: &[f32], rows: &Rows) {
    let row_width = x.condensed.width();
    let mut start = 0;
    for (field, condensed) in x.raw.fields.iter_mut().zip(&x.condensed.fields) {
        let width = condensed.width();
        let cell = |row: &usize| &values[row * row_width + start..][..width];
        let cells = || rows.indices.iter().map(cell);

        let mut expected = Expected::default();
        expected.complete = !cells().flatten().any(|value| value.is_nan());
        expected.ranges = match &field.kind {
            _ if field.clock.is_some() || field.sound.is_some() => Vec::new(),
            Kind::Set { .. } => Vec::new(),
            Kind::Category { .. } => known_tokens(cells().map(|cell| cell[0] as u32), rows),
            kind => {
                let channels = channels(kind);
                let sample = rows.thinned((VALUES / width).max(100));
                let range = |channel: usize| {
                    let of_channel = |cell| <[f32]>::iter(cell).skip(channel).step_by(channels);
                    let bulk = sample.indices.iter().map(cell).flat_map(of_channel);
                    usual_range(cells().flat_map(of_channel).copied(), bulk.copied().collect())
                };
                (0..channels).map(range).collect()
            }
        };
        field.expected = Some(expected);
        start += width;
    }
}

fn channels(kind: &Kind) -> usize {
    let last_axis = match kind {
        Kind::Array { shape } => shape.last().copied().unwrap_or(1),
        Kind::Image { shape: [_, _, channels] } => *channels,
        _ => 1,
    };
    if last_axis <= MOST_RANGES { last_axis } else { 1 }
}

/// An unseen category has the token 0. The share of rows whose category occurs once is the chance
/// that an ordinary row brings a new one (Good and Turing).
fn known_tokens(tokens: impl Iterator<Item = u32>, rows: &Rows) -> Vec<RangeInclusive<f32>> {
    let mut counts: HashMap<u32, f64> = HashMap::new();
    for (token, weight) in tokens.zip(&rows.weights) {
        *counts.entry(token).or_default() += weight.max(1.0);
    }
    let unknown = counts.get(&0).copied().unwrap_or(0.0);
    let novel = unknown + counts.values().filter(|&&count| count <= 1.0).count() as f64;
    if novel <= NOVELTY * rows.samples() { vec![1.0..=f32::MAX] } else { Vec::new() }
}

/// From the least to the most of `all`, and further on each side by the spread of `bulk`, which is
/// a sample of them, or by [`TAILS`] times that side's tail.
fn usual_range(all: impl Iterator<Item = f32>, mut bulk: Vec<f32>) -> RangeInclusive<f32> {
    let mut least = f64::MAX;
    let mut most = f64::MIN;
    for value in all {
        least = least.min(value.into());
        most = most.max(value.into());
    }
    bulk.retain(|value| !value.is_nan());
    // No network reads a column that was constant, so no value of it misleads one.
    if least >= most || bulk.is_empty() {
        return f32::MIN..=f32::MAX;
    }

    let tail = (bulk.len() / 100).max(SHORTEST_TAIL).min((bulk.len() - 1) / 2);
    let upper_rank = bulk.len() - 1 - tail;
    let lower = f64::from(*bulk.select_nth_unstable_by(tail, f32::total_cmp).1);
    let upper = f64::from(*bulk.select_nth_unstable_by(upper_rank, f32::total_cmp).1);
    let spread = if upper > lower { upper - lower } else { most - least };
    let low = least - spread.max(TAILS * (lower - least));
    let high = most + spread.max(TAILS * (most - upper));
    (low as f32).max(f32::MIN)..=(high as f32).min(f32::MAX)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::{LogNormal, StandardNormal};

    use super::*;
    use crate::layers::Rng;

    fn range_of(values: &[f32]) -> RangeInclusive<f32> {
        usual_range(values.iter().copied(), values.to_vec())
    }

    #[test]
    fn ordinary_rows_pass_even_with_forty_skewed_columns() {
        let rng = &mut Rng::seed_from_u64(1);
        let mut draw = |column: usize, count: usize| -> Vec<f32> {
            let skewed = LogNormal::new(0.0, 1.5).unwrap();
            let one = |_| {
                if column.is_multiple_of(4) {
                    rng.sample(StandardNormal)
                } else {
                    rng.sample(skewed)
                }
            };
            (0..count).map(one).collect()
        };
        let mut marked = 0;
        for column in 0..40 {
            let range = range_of(&draw(column, 1000));
            marked += draw(column, 20_000).iter().filter(|value| !range.contains(value)).count();
        }
        assert!(marked < 20_000 / 200, "{marked}");
    }

    #[test]
    fn a_stray_in_training_does_not_hide_errors_on_the_other_side() {
        let mut values: Vec<f32> = (0..1000).map(|row| 20.0 + (row % 10) as f32).collect();
        values[7] = 9999.0;
        let range = range_of(&values);
        assert!(range.contains(&15.0) && !range.contains(&-99.0) && !range.contains(&65535.0));
    }
}
