//! A number as the answer.
//!
//! The heads give a probability for each of a few values of the target, its knots, as they would
//! for classes. The answer is the mean of that distribution, and the interval leaves out a share of
//! it on each side.

use serde::{Deserialize, Serialize};

use crate::{Field, SensorSet};

/// A value, and the interval that holds the truth nine times in ten.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The mean.
    pub value: f64,
    /// At most the value.
    pub low: f64,
    /// At least the value.
    pub high: f64,
}

impl Estimate {
    /// An estimate with these fields.
    pub fn new(value: f64, low: f64, high: f64) -> Self {
        Self { value, low, high }
    }

    /// Whether the interval holds `truth`.
    pub fn covers(&self, truth: f64) -> bool {
        (self.low..=self.high).contains(&truth)
    }
}

/// A value of the target. For intervals, its probability is spread evenly from `from` to `to`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Knot {
    /// The value.
    pub value: f64,
    /// At most the value, and at least the `to` of the knot before.
    pub from: f64,
    /// At least the value.
    pub to: f64,
}

impl Knot {
    /// A knot that stands for its value alone.
    pub fn at(value: f64) -> Self {
        Self { value, from: value, to: value }
    }
}

/// The knots of a target, in rising order. There are at least two.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<Knot>", into = "Vec<Knot>")]
pub struct Knots {
    each: Vec<Knot>,
    /// Answers are rounded to this many decimals, which may be negative.
    decimals: i32,
}

impl From<Vec<Knot>> for Knots {
    fn from(each: Vec<Knot>) -> Self {
        let steps = each.windows(2).map(|pair| pair[1].value - pair[0].value);
        let finest = steps.fold(f64::MAX, f64::min);
        Self { each, decimals: (3.0 - finest.log10()).ceil().clamp(-40.0, 60.0) as i32 }
    }
}

impl From<Knots> for Vec<Knot> {
    fn from(knots: Knots) -> Self {
        knots.each
    }
}

impl Knots {
    /// Each knot.
    pub fn each(&self) -> &[Knot] {
        &self.each
    }

    /// The position of the knot that is nearest to `value`.
    pub fn nearest(&self, value: f64) -> usize {
        let is_passed = |pair: &&[Knot]| pair[0].value.midpoint(pair[1].value) < value;
        self.each.windows(2).take_while(is_passed).count()
    }

    /// Digits past a thousandth of the finest step between knots are noise.
    fn rounded(&self, value: f64) -> f64 {
        let scale = 10f64.powi(self.decimals.abs());
        if self.decimals < 0 {
            (value / scale).round() * scale
        } else {
            (value * scale).round() / scale
        }
    }

    /// The value that has `share` of the probability below it.
    fn quantile(&self, probabilities: &[f32], share: f64) -> f64 {
        let mut left = share * probabilities.iter().map(|&p| f64::from(p)).sum::<f64>();
        for (knot, &probability) in self.each.iter().zip(probabilities) {
            let probability = f64::from(probability);
            if left < probability {
                let within = knot.from + (knot.to - knot.from) * left / probability;
                return if knot.from == knot.to { knot.value } else { self.rounded(within) };
            }
            left -= probability;
        }
        self.each[self.each.len() - 1].value
    }

    /// The mean of a distribution over the knots.
    pub fn mean(&self, probabilities: &[f32]) -> f64 {
        // Probabilities sum to 1 only within 1e-7, which a large offset would multiply.
        let least = self.each[0].value;
        let terms = self.each.iter().zip(probabilities);
        let above: f64 = terms.map(|(knot, &p)| f64::from(p) * (knot.value - least)).sum();
        self.rounded(least + above).max(least).min(self.each[self.each.len() - 1].value)
    }

    /// The mean, and the interval that leaves out the share `tail` on each side. That is widened to
    /// hold the mean, where the distribution is so skewed that it would not.
    pub fn estimate(&self, probabilities: &[f32], tail: f64) -> Estimate {
        let value = self.mean(probabilities);
        Estimate {
            value,
            low: self.quantile(probabilities, tail).min(value),
            high: self.quantile(probabilities, 1.0 - tail).max(value),
        }
    }
}

/// The tails that give intervals of 90% on held-out rows, at one rung.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tails {
    /// For the answer from the code and S.
    pub with_side: f64,
    /// For the answer from the code alone.
    pub without_side: f64,
}

/// How far one rung's answers are from the truth.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RungError {
    /// Features sent.
    pub k: usize,
    /// Payload bytes.
    pub bytes: usize,
    /// The root of the mean squared error.
    pub rmse: f64,
    /// Half the width of the RMSE's own 95% interval.
    pub rmse_margin: f64,
    /// The mean absolute error.
    pub mae: f64,
    /// The share of the intervals that hold the truth.
    pub coverage: f64,
    /// The intervals' mean width.
    pub width: f64,
}

/// How far a bundle's answers are from the truth, on rows that have one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Errors {
    /// The number of rows.
    pub samples: u64,
    /// The RMSE of always answering those rows' mean.
    pub spread: f64,
    /// The RMSE of P(Y|S).
    pub side_only: f64,
    /// Each rung, shortest first.
    pub rungs: Vec<RungError>,
}

/// What a bundle that predicts a number says of its target.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Numeric {
    /// How the target's column is read.
    pub field: Field,
    /// One for each of the manifest's labels, which spell their values.
    pub knots: Knots,
    /// For each rung, from that of no features.
    pub tails: Vec<Tails>,
    /// With several sensors, `tails` are for all of them. These are for each other set, by its bits,
    /// at any rungs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subset_tails: Vec<Tails>,
    /// On the held-out rows.
    pub validation: Errors,
}

impl Numeric {
    /// A target whose intervals are not calibrated yet.
    pub fn new(field: Field, knots: Knots) -> Self {
        Self {
            field,
            knots,
            tails: Vec::new(),
            subset_tails: Vec::new(),
            validation: Errors::default(),
        }
    }

    /// What an interval leaves out on each side, where it came from `k` features of `sensors`.
    pub fn tail(&self, k: usize, with_side: bool, sensors: SensorSet) -> f64 {
        let tails = self.subset_tails.get(usize::from(sensors.bits())).or(self.tails.get(k));
        let tails = tails.copied().unwrap_or_default();
        if with_side { tails.with_side } else { tails.without_side }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_reaches_a_cap_exactly_and_always_holds_the_mean() {
        let middle = Knot { value: 1e9 + 50.0, from: 1e9, to: 1e9 + 100.0 };
        let knots = Knots::from(vec![Knot::at(1e9), middle, Knot::at(1e9 + 100.0)]);
        let above = |probabilities: [f32; 3]| {
            let Estimate { value, low, high } = knots.estimate(&probabilities, 0.05);
            [low, value, high].map(|figure| (100.0 * (figure - 1e9)).round() / 100.0)
        };
        assert_eq!(above([0.0, 0.5, 0.5]), [10.0, 75.0, 100.0]);
        assert_eq!(above([0.99, 0.0, 0.01]), [0.0, 1.0, 1.0]);
        assert_eq!([-5.0, 1e9 + 26.0, 2e9].map(|value| knots.nearest(value)), [0, 1, 2]);
    }
}
