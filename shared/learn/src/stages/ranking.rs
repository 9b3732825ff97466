//! Orders the features of the linear rule by what each adds on held-out rows.
//!
//! Feature i adds the term t_i(y) = w(y|s) f_i(x) g_i(s, y) to the scores. With the residual
//! e(y) = [y is the label] - P(y|s), any sum u of such terms lowers the Brier score by
//! 2 e.u - u.u. So the means of e.t_i and of t_i.t_j say all that any order and scale would gain.

use crate::linear::Matrix;

/// Means over some rows, each times the number of classes.
pub(super) struct Moments {
    /// Of e.t_i.
    pub(super) agreement: Vec<f64>,
    /// Of t_i.t_j.
    pub(super) overlap: Matrix,
}

/// A feature's place in the code.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Ranked {
    /// Its position in training.
    pub(super) feature: usize,
    /// What its term is multiplied by. Below 1, it undoes overfitting.
    pub(super) shrink: f64,
    /// What it adds to those before it, which is twice its increase in H.
    pub(super) gain: f64,
}

impl Moments {
    /// The sum of H over the prefixes as they were trained, each times its weight.
    pub(super) fn nested_score(&self, prefixes: &[f32]) -> f64 {
        let score = |k: usize| {
            self.agreement[..k].iter().sum::<f64>() - 0.5 * self.overlap.view((0, 0), (k, k)).sum()
        };
        prefixes.iter().zip(1..).map(|(&weight, k)| f64::from(weight) * score(k)).sum()
    }

    /// Takes at each place the feature that adds most to those before it. A tie keeps the order
    /// of training.
    pub(super) fn rank(&self) -> Vec<Ranked> {
        let mut left: Vec<usize> = (0..self.agreement.len()).collect();
        let mut ranking: Vec<Ranked> = Vec::new();
        loop {
            let candidates = left.iter().rev().map(|&feature| self.after(&ranking, feature));
            let Some(best) = candidates.max_by(|a, b| a.gain.total_cmp(&b.gain)) else {
                return ranking;
            };
            left.retain(|&feature| feature != best.feature);
            ranking.push(best);
        }
    }

    /// What `feature` adds to `before`, at its best scale.
    fn after(&self, before: &[Ranked], feature: usize) -> Ranked {
        let explained = before.iter().map(|one| one.shrink * self.overlap[(one.feature, feature)]);
        let agreement = self.agreement[feature] - explained.sum::<f64>();
        let size = self.overlap[(feature, feature)].max(f64::MIN_POSITIVE);
        let shrink = (agreement / size).clamp(0.0, 1.0);
        Ranked { feature, shrink, gain: (shrink * (2.0 * agreement - shrink * size)).max(0.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_adds_nothing_and_an_overfitted_feature_is_shrunk() {
        // The first overshoots twice over, and the third repeats the second.
        let overlap = Matrix::from_row_slice(3, 3, &[2.0, 0.0, 0.0, 0.0, 3.0, 3.0, 0.0, 3.0, 3.0]);
        let ranking = Moments { agreement: vec![1.0, 3.0, 3.0], overlap }.rank();
        let found: Vec<_> = ranking.iter().map(|one| (one.feature, one.shrink, one.gain)).collect();
        assert_eq!(found, [(1, 1.0, 3.0), (0, 0.5, 0.5), (2, 0.0, 0.0)]);
    }
}
