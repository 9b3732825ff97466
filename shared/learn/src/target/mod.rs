//! What is predicted, with its loss, its calibration and its figures.

use candle_core::Tensor;
use sidewire_data::{Cell, Record, Vocabulary};
use sidewire_model::{Manifest, Posterior};

use crate::{
    error::Result,
    layers::{cross_entropy, softmax},
};

mod calibrator;
mod class_outcome;
mod number;
mod number_outcome;
mod outcome;
mod truth;

pub(crate) use calibrator::{Calibrator, mix};
pub use class_outcome::ClassScore;
pub(crate) use class_outcome::{ClassOutcome, half_width, wilson_interval};
pub(crate) use number::Number;
pub(crate) use number_outcome::{NumberOutcome, calibrate_tail};
pub(crate) use outcome::{Measure, Outcome, amount, percent};
pub(crate) use truth::Truth;

/// One of some classes, or a number. A network gives a logit for each class, or for each knot.
pub(crate) struct Target {
    pub(crate) column: String,
    /// The classes, or the knots' values as text.
    pub(crate) labels: Vocabulary,
    pub(crate) number: Option<Number>,
}

impl Target {
    pub(crate) fn of_number(number: Number) -> Self {
        let spelt = number.knots.each().iter().map(|knot| knot.value.to_string());
        let labels = spelt.collect::<Vec<_>>().into();
        Self { column: number.field.column.clone(), labels, number: Some(number) }
    }

    pub(crate) fn of_bundle(manifest: &Manifest) -> Self {
        let numeric = manifest.details.numeric.clone();
        Self {
            column: manifest.label.clone(),
            labels: manifest.labels.clone(),
            number: numeric.map(|numeric| Number { field: numeric.field, knots: numeric.knots }),
        }
    }

    /// The numbers that a network gives for one row.
    pub(crate) fn outputs(&self) -> usize {
        self.labels.values().len()
    }

    /// Whether a cell of the target's column holds an answer. `NA` can be a class, but no number.
    pub(crate) fn is_given(&self, cell: Cell<'_>) -> Result<bool> {
        Ok(match &self.number {
            Some(number) => !cell.with_missing(&number.field.missing).is_missing(),
            None => cell.text()?.is_some(),
        })
    }

    /// The answers of `records`, which all have one. `place` names their file.
    pub(crate) fn truth(
        &self,
        records: &[&Record],
        weights: Vec<f64>,
        place: &str,
    ) -> Result<Truth> {
        let Some(Number { field, knots }) = &self.number else {
            return Ok(Truth {
                labels: self.classes(records, place)?,
                values: Vec::new(),
                weights,
            });
        };
        let mut values = Vec::with_capacity(records.len());
        for record in records {
            values.extend(record.cell(&self.column)?.number_in(field.unit.as_deref())?);
        }
        let labels = values.iter().map(|&value| knots.nearest(value) as u32).collect();
        Ok(Truth { labels, values, weights })
    }

    fn classes(&self, records: &[&Record], place: &str) -> Result<Vec<u32>> {
        let mut labels = Vec::with_capacity(records.len());
        let mut unseen = Vec::new();
        for record in records {
            let label = record.cell(&self.column)?.text()?.unwrap_or_default();
            let position = self.labels.position(&label);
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

    /// For each of `rows` of `truth`, the probabilities of a right answer.
    pub(crate) fn distributions(&self, truth: &Truth, rows: &[usize]) -> Vec<f32> {
        let mut distributions = vec![0.0; rows.len() * self.outputs()];
        for (distribution, &row) in distributions.chunks_mut(self.outputs()).zip(rows) {
            match &self.number {
                Some(number) => number.distribute(truth.values[row], distribution),
                None => distribution[truth.labels[row] as usize] = 1.0,
            }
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

    /// The tail that calibrates the intervals of these held-out answers. Classes have none, and get 0.
    pub(crate) fn tail(&self, posteriors: &[Posterior], truth: &Truth) -> f64 {
        self.number.as_ref().map_or(0.0, |number| calibrate_tail(&number.knots, posteriors, truth))
    }

    pub(crate) fn outcome(&self, posteriors: &[Posterior], truth: &Truth, tail: f64) -> Outcome {
        let Some(Number { knots, .. }) = &self.number else {
            return Outcome::Classes(ClassOutcome::new(posteriors, &truth.labels, &truth.weights));
        };
        let estimates: Vec<_> =
            posteriors.iter().map(|each| knots.estimate(&each.0, tail)).collect();
        Outcome::Number(NumberOutcome::new(&estimates, truth))
    }
}
