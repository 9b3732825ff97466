//! How a set of labels compares with the truth.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sidewire_model::Posterior;

const BINS: usize = 10;

/// The answers whose confidence falls in one of ten equal ranges.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Bin {
    /// Of all rows.
    pub(crate) share: f64,
    pub(crate) confidence: f64,
    pub(crate) accuracy: f64,
}

/// How often a true class met an answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Meeting {
    pub(crate) truth: usize,
    pub(crate) answer: usize,
    pub(crate) count: f64,
}

/// How well one class is answered.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ClassScore {
    /// The class.
    pub label: String,
    /// The samples that truly have it.
    pub samples: f64,
    /// The share of its answers that are right, if it is ever the answer.
    pub precision: Option<f64>,
    /// The share of its samples that are answered right, if it has any.
    pub recall: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct ClassCounts {
    samples: f64,
    answers: f64,
    right: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ClassOutcome {
    pub(crate) samples: f64,
    pub(crate) accuracy: f64,
    pub(crate) log_loss: f64,
    /// The bins that have rows.
    pub(crate) reliability: Vec<Bin>,
    /// The pairs that met.
    pub(crate) confusion: Vec<Meeting>,
}

/// Wilson's 95% interval for a share of `samples`.
pub(crate) fn wilson_interval(share: f64, samples: f64) -> [f64; 2] {
    const Z: f64 = 1.96;
    let variance = (share * (1.0 - share)).max(0.0) / samples;
    let reach = Z * (variance + (Z / (2.0 * samples)).powi(2)).sqrt();
    let centre = share + Z * Z / (2.0 * samples);
    [centre - reach, centre + reach].map(|end| end / (1.0 + Z * Z / samples))
}

/// Half the width of the 95% interval of an accuracy.
pub(crate) fn half_width(accuracy: f64, samples: f64) -> f64 {
    let [low, high] = wilson_interval(accuracy, samples);
    (high - low) / 2.0
}

impl ClassOutcome {
    pub(crate) fn new(posteriors: &[Posterior], labels: &[u32], weights: &[f64]) -> Self {
        let total: f64 = weights.iter().sum();
        let mut log_loss = 0.0;
        // Weighted sums, until they are divided below.
        let mut bins = [Bin::default(); BINS];
        let mut confusion = BTreeMap::new();
        for ((posterior, &label), weight) in posteriors.iter().zip(labels).zip(weights) {
            let label = label as usize;
            let (answer, confidence) = posterior.best();
            log_loss -= weight * f64::from(posterior.0.get(label).unwrap_or(&0.0).max(1e-9)).ln();
            *confusion.entry((label, answer)).or_insert(0.0) += weight;

            let bin = &mut bins[((confidence * BINS as f32) as usize).min(BINS - 1)];
            bin.share += weight;
            bin.confidence += weight * f64::from(confidence);
            bin.accuracy += weight * f64::from(answer == label);
        }

        let mean = |sums: &Bin| Bin {
            share: sums.share / total,
            confidence: sums.confidence / sums.share,
            accuracy: sums.accuracy / sums.share,
        };
        let meetings =
            confusion.into_iter().map(|((truth, answer), count)| Meeting { truth, answer, count });
        Self {
            samples: total.max(labels.len() as f64),
            accuracy: bins.iter().map(|sums| sums.accuracy).sum::<f64>() / total,
            log_loss: log_loss / total,
            reliability: bins.iter().filter(|sums| sums.share > 0.0).map(mean).collect(),
            confusion: meetings.filter(|meeting| meeting.count > 0.0).collect(),
        }
    }

    /// The expected calibration error.
    pub(crate) fn ece(&self) -> f64 {
        self.reliability.iter().map(|bin| bin.share * (bin.confidence - bin.accuracy).abs()).sum()
    }

    /// Of each class that is a label or an answer.
    fn counts(&self) -> BTreeMap<usize, ClassCounts> {
        let mut classes: BTreeMap<usize, ClassCounts> = BTreeMap::new();
        for &Meeting { truth, answer, count } in &self.confusion {
            classes.entry(answer).or_default().answers += count;
            let class = classes.entry(truth).or_default();
            class.samples += count;
            class.right += count * f64::from(truth == answer);
        }
        classes
    }

    pub(crate) fn macro_f1(&self) -> f64 {
        let counts = self.counts();
        let f1 = counts.values().map(|class| 2.0 * class.right / (class.samples + class.answers));
        f1.sum::<f64>() / counts.len() as f64
    }

    /// The accuracy of always answering the commonest label.
    pub(crate) fn chance(&self) -> f64 {
        let counts = self.counts();
        let samples = counts.values().map(|class| class.samples);
        samples.clone().fold(0.0, f64::max) / samples.sum::<f64>()
    }

    pub(crate) fn class_scores(&self, labels: &[String]) -> Vec<ClassScore> {
        let counts = self.counts();
        let score = |(class, label): (usize, &String)| {
            let ClassCounts { samples, answers, right } =
                counts.get(&class).copied().unwrap_or_default();
            ClassScore {
                label: label.clone(),
                samples,
                precision: (answers > 0.0).then_some(right / answers),
                recall: (samples > 0.0).then_some(right / samples),
            }
        };
        labels.iter().enumerate().map(score).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_a_worked_example() {
        let answers = [vec![0.75, 0.25], vec![0.75, 0.25], vec![0.0, 1.0]].map(Posterior);
        let outcome = ClassOutcome::new(&answers, &[0, 1, 1], &[1.0, 1.0, 2.0]);
        assert_eq!((outcome.accuracy, outcome.ece(), outcome.chance()), (0.75, 0.125, 0.75));
        assert!((outcome.macro_f1() - (2.0 / 3.0 + 0.8) / 2.0).abs() < 1e-12);
        assert!((outcome.log_loss + (0.75f64 * 0.25).ln() / 4.0).abs() < 1e-7);

        let scores = outcome.class_scores(&["a", "b", "absent"].map(String::from));
        let figures: Vec<_> = scores.iter().map(|class| (class.precision, class.recall)).collect();
        assert_eq!(figures, [(Some(0.5), Some(1.0)), (Some(1.0), Some(2.0 / 3.0)), (None, None)]);
    }
}
