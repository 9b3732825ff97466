//! Calibrates the linear rule.
//!
//! The score charges for pushing an unlikely label below 0, but the head clamps such a label at no
//! cost. So with few features the best answers come from a longer step away from P(y|s) than the
//! score takes. At full rank, the stretch is 1.

use crate::export::LinearHead;

const STRETCHES: [f32; 8] = [1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0];

/// The Brier score of the head's probabilities, for each rung and stretch, summed over rows.
pub(super) struct StretchLosses(Vec<[f64; STRETCHES.len()]>);

impl StretchLosses {
    pub(super) fn new(k: usize) -> Self {
        Self(vec![[0.0; STRETCHES.len()]; k])
    }

    /// Each list has a part for each row: k features, k numbers for each class, P(y|s), and so on.
    pub(super) fn add(
        &mut self,
        features: &[f32],
        table: &[f32],
        prior: &[f32],
        labels: &[u32],
        weights: &[f64],
    ) {
        let k = self.0.len();
        let classes = prior.len() / labels.len();
        for (row, (&label, weight)) in labels.iter().zip(weights).enumerate() {
            let prior = &prior[row * classes..][..classes];
            let table = &table[row * classes * k..][..classes * k];
            let mut corrections = vec![0.0; classes];
            for (feature, losses) in self.0.iter_mut().enumerate() {
                for (correction, g) in corrections.iter_mut().zip(table.chunks(k)) {
                    *correction += features[row * k + feature] * g[feature];
                }
                for (loss, stretch) in losses.iter_mut().zip(STRETCHES) {
                    *loss += weight * brier(prior, &corrections, stretch, label as usize);
                }
            }
        }
    }

    /// For each rung from 1. A tie goes to the smaller stretch.
    pub(super) fn best(&self) -> Vec<f32> {
        let best = |losses: &[f64; STRETCHES.len()]| {
            let tried = STRETCHES.into_iter().zip(losses);
            tried.min_by(|a, b| a.1.total_cmp(b.1)).map_or(1.0, |(stretch, _)| stretch)
        };
        self.0.iter().map(best).collect()
    }
}

fn brier(prior: &[f32], corrections: &[f32], stretch: f32, label: usize) -> f64 {
    let score =
        |class: usize| (prior[class] + stretch * corrections[class]).max(LinearHead::LEAST_SCORE);
    let total: f32 = (0..prior.len()).map(score).sum();
    let squares: f32 = (0..prior.len()).map(|class| score(class).powi(2)).sum();
    f64::from(squares / (total * total) - 2.0 * score(label) / total + 1.0)
}
