//! What is predicted, with its loss, its calibration and its figures.

use candle_core::Tensor;
use sidewire_data::{Record, Vocabulary};
use sidewire_model::Posterior;

use crate::{
    error::Result,
    layers::{cross_entropy, softmax},
};

mod calibrator;
mod outcome;

pub(crate) use calibrator::{Calibrator, mix};
pub use outcome::ClassScore;
pub(crate) use outcome::{Outcome, wilson_interval};

/// One of some classes. A network gives a logit for each.
pub(crate) struct Target {
    pub(crate) column: String,
    pub(crate) classes: Vocabulary,
}

impl Target {
    /// The numbers that a network gives for one row.
    pub(crate) fn outputs(&self) -> usize {
        self.classes.values().len()
    }

    /// Each record's class. One that training never saw has the position past the last.
    pub(crate) fn encode(&self, records: &[&Record], place: &str) -> Result<Vec<u32>> {
        let mut labels = Vec::with_capacity(records.len());
        let mut unseen = Vec::new();
        for record in records {
            let label = record.cell(&self.column)?.text()?.unwrap_or_default();
            let position = self.classes.position(&label);
            unseen.extend(position.is_none().then_some(label));
            labels.push(position.unwrap_or(self.outputs()) as u32);
        }
        if let Some(example) = unseen.first() {
            let count = unseen.len();
            tracing::warn!(
                "{place}: {count} rows have a label never seen in training, such as {example:?}. \
                 They count as wrong"
            );
        }
        Ok(labels)
    }

    pub(crate) fn is_known(&self, label: u32) -> bool {
        (label as usize) < self.outputs()
    }

    /// For each label, the probabilities of an answer that is sure and right.
    pub(crate) fn distributions(&self, labels: &[u32]) -> Vec<f32> {
        let mut distributions = vec![0.0; labels.len() * self.outputs()];
        for (distribution, &label) in distributions.chunks_mut(self.outputs()).zip(labels) {
            distribution[label as usize] = 1.0;
        }
        distributions
    }

    pub(crate) fn probabilities(&self, logits: Vec<f32>) -> Vec<f32> {
        softmax(logits, self.outputs())
    }

    pub(crate) fn posteriors(&self, logits: Vec<f32>) -> Vec<Posterior> {
        let probabilities = self.probabilities(logits);
        probabilities.chunks(self.outputs()).map(|row| Posterior(row.to_vec())).collect()
    }

    /// What training minimises, where a network should give `distributions`.
    pub(crate) fn loss(&self, logits: &Tensor, distributions: Vec<f32>) -> Result<Tensor> {
        Ok(cross_entropy(logits, distributions)?)
    }

    pub(crate) fn calibrator(&self, labels: Vec<u32>, weights: Vec<f64>) -> Calibrator {
        Calibrator { labels, weights, classes: self.outputs() }
    }

    pub(crate) fn outcome(&self, logits: Vec<f32>, labels: &[u32], weights: &[f64]) -> Outcome {
        Outcome::new(&self.posteriors(logits), labels, weights)
    }
}
