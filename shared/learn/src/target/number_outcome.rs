//! How a set of numeric answers compares with the truth.

use serde::{Deserialize, Serialize};
use sidewire_model::{Estimate, Knots, Posterior};

use super::truth::Truth;

/// The share of the truths that intervals should hold.
const COVERAGE: f64 = 0.9;
/// A tail is searched for between these, by halving the ratio between them so many times.
const TAILS: std::ops::Range<f64> = 1e-5..0.5;
const HALVINGS: usize = 14;
const MOST_PLOTTED: usize = 600;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Answered {
    pub(crate) truth: f64,
    pub(crate) value: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NumberOutcome {
    pub(crate) samples: f64,
    pub(crate) rmse: f64,
    /// Half the width of the RMSE's 95% interval, if the rows are independent.
    pub(crate) rmse_margin: f64,
    pub(crate) mae: f64,
    pub(crate) coverage: f64,
    /// The mean width of the intervals.
    pub(crate) width: f64,
    /// The RMSE of always answering the mean.
    pub(crate) spread: f64,
    /// Some of the rows, for a plot.
    pub(crate) plotted: Vec<Answered>,
}

fn weighted_mean(weights: &[f64], figure: impl Fn(usize) -> f64) -> f64 {
    let terms = weights.iter().enumerate().map(|(row, weight)| weight * figure(row));
    terms.sum::<f64>() / weights.iter().sum::<f64>()
}

impl NumberOutcome {
    pub(crate) fn new(estimates: &[Estimate], truth: &Truth) -> Self {
        let Truth { values, weights, .. } = truth;
        let samples = truth.samples();
        let error = |row: usize| estimates[row].value - values[row];
        let mse = weighted_mean(weights, |row| error(row).powi(2));
        let variance_of_squares = weighted_mean(weights, |row| (error(row).powi(2) - mse).powi(2));
        let mse_margin = 1.96 * (variance_of_squares / samples).sqrt();
        let centre = weighted_mean(weights, |row| values[row]);

        // An odd step does not fall in with rows that take turns.
        let plotted = estimates.iter().zip(values).step_by((values.len() / MOST_PLOTTED) | 1);
        Self {
            samples,
            rmse: mse.sqrt(),
            rmse_margin: ((mse + mse_margin).sqrt() - (mse - mse_margin).max(0.0).sqrt()) / 2.0,
            mae: weighted_mean(weights, |row| error(row).abs()),
            coverage: weighted_mean(weights, |row| estimates[row].covers(values[row]).into()),
            width: weighted_mean(weights, |row| estimates[row].high - estimates[row].low),
            spread: weighted_mean(weights, |row| (values[row] - centre).powi(2)).sqrt(),
            plotted: plotted
                .map(|(estimate, &truth)| Answered { truth, value: estimate.value })
                .collect(),
        }
    }
}

/// Split conformal calibration: the largest tail whose intervals hold enough of the held-out truths.
pub(crate) fn calibrate_tail(knots: &Knots, posteriors: &[Posterior], truth: &Truth) -> f64 {
    // With one row more, which is the next sample, the share is still right.
    let enough = (COVERAGE * (1.0 + 1.0 / truth.samples())).min(1.0);
    let coverage = |tail: f64| {
        let covers =
            |row: usize| knots.estimate(&posteriors[row].0, tail).covers(truth.values[row]);
        weighted_mean(&truth.weights, |row| covers(row).into())
    };
    let mut tails = TAILS;
    for _ in 0..HALVINGS {
        let middle = (tails.start * tails.end).sqrt();
        if coverage(middle) >= enough {
            tails.start = middle;
        } else {
            tails.end = middle;
        }
    }
    tails.start
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_a_worked_example() {
        let estimates = [Estimate::new(1.0, 0.0, 2.0), Estimate::new(6.0, 4.0, 8.0)];
        let truth = Truth { labels: vec![0, 0], values: vec![0.0, 9.0], weights: vec![3.0, 1.0] };
        let outcome = NumberOutcome::new(&estimates, &truth);
        let NumberOutcome { rmse, mae, coverage, width, spread, .. } = outcome;
        assert_eq!([rmse, mae, coverage, width], [3f64.sqrt(), 1.5, 0.75, 2.5]);
        assert_eq!(spread, (81.0f64 * 3.0 / 16.0).sqrt());
    }
}
