//! The answers to a batch.

use std::{ops::Range, sync::Arc};

use sidewire_model::{Basis, BundleId, Estimate, Manifest, Posterior, SensorSet};

/// The answer to one sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Answer {
    pub basis: Basis,
    /// The MAP label's position among the bundle's labels, or 0 for a rejected sample or a number.
    pub label: u32,
    pub confidence: f32,
    /// The answer, where the bundle predicts a number.
    pub estimate: Option<Estimate>,
    /// The time of the side row that was used, if it has one.
    pub side_time: Option<i64>,
    /// Those whose codes were used, among [`Answers::sensors`].
    pub sensors: SensorSet,
}

/// What an answer was made from, besides the sample's own code.
#[derive(Debug, Clone, Copy)]
pub struct AnswerInputs {
    pub basis: Basis,
    pub side_time: Option<i64>,
    /// It is empty unless the bundle has several.
    pub sensors: SensorSet,
    /// The fewest features in a code that was used.
    pub k: usize,
}

impl Answer {
    pub const REJECTED: Self = Self {
        basis: Basis::Rejected,
        label: 0,
        confidence: 0.0,
        estimate: None,
        side_time: None,
        sensors: SensorSet::NONE,
    };

    pub fn has_label(&self) -> bool {
        self.basis != Basis::Rejected && self.estimate.is_none()
    }
}

/// One bundle's answers to samples with consecutive numbers. Either all are rejected, or none.
#[derive(Debug, Clone, PartialEq)]
pub struct Answers {
    pub first_seq: u64,
    /// The features that were used.
    pub k: u32,
    /// The bundle that answered. For rejected samples, the one that made their codes.
    pub bundle: BundleId,
    /// That bundle's labels, where they are known.
    pub labels: Arc<[String]>,
    /// Its sensors' names, if it has several.
    pub sensors: Arc<[String]>,
    pub each: Vec<Answer>,
    /// Samples x labels, or none.
    pub probabilities: Vec<f32>,
    /// Why the samples were rejected.
    pub reason: String,
}

impl Answers {
    /// No answers yet.
    pub fn new(first_seq: u64, k: u32, bundle: BundleId, labels: Arc<[String]>) -> Self {
        Self {
            first_seq,
            k,
            bundle,
            labels,
            sensors: Arc::default(),
            each: Vec::new(),
            probabilities: Vec::new(),
            reason: String::new(),
        }
    }

    /// Adds the answer that `posterior` gives. `manifest` is that of the bundle that made it.
    pub fn push(&mut self, manifest: &Manifest, posterior: &Posterior, inputs: AnswerInputs) {
        let AnswerInputs { basis, side_time, sensors, k } = inputs;
        let estimate = manifest.estimate_from(posterior, k, basis, sensors);
        let (label, confidence) = if estimate.is_some() { (0, 0.0) } else { posterior.best() };
        self.each.push(Answer {
            basis,
            label: label as u32,
            confidence,
            estimate,
            side_time,
            sensors,
        });
        self.probabilities.extend_from_slice(&posterior.0);
    }

    pub fn seqs(&self) -> Range<u64> {
        self.first_seq..self.first_seq + self.each.len() as u64
    }

    pub fn is_rejected(&self) -> bool {
        self.each.first().is_some_and(|answer| answer.basis == Basis::Rejected)
    }

    /// The name of the MAP label of the sample at `index`.
    pub fn label(&self, index: usize) -> Option<&str> {
        let answer = self.each.get(index).filter(|answer| answer.has_label())?;
        self.labels.get(answer.label as usize).map(String::as_str)
    }

    /// Each label's probability for the sample at `index`, or none.
    pub fn probabilities_of(&self, index: usize) -> &[f32] {
        let width = self.probabilities.len() / self.each.len().max(1);
        &self.probabilities[index * width..][..width]
    }

    /// A copy of the answers to the samples numbered `seqs`, which must all be here.
    pub fn slice(&self, seqs: Range<u64>) -> Self {
        let indices = (seqs.start - self.first_seq) as usize..(seqs.end - self.first_seq) as usize;
        let probabilities = indices.clone().flat_map(|index| self.probabilities_of(index));
        Self {
            first_seq: seqs.start,
            labels: Arc::clone(&self.labels),
            sensors: Arc::clone(&self.sensors),
            probabilities: probabilities.copied().collect(),
            each: self.each[indices].to_vec(),
            reason: self.reason.clone(),
            ..*self
        }
    }

    /// The answers that are labels, which are all or none.
    pub fn labelled(&self) -> &[Answer] {
        if self.each.first().is_some_and(Answer::has_label) { &self.each } else { &[] }
    }

    /// The names of the sensors that the sample at `index` used.
    pub fn sensors_of(&self, index: usize) -> Vec<String> {
        self.each[index].sensors.among(&self.sensors)
    }

    /// Each sample's set of sensors, or none if the bundle has one.
    pub fn sensor_sets(&self) -> Vec<u8> {
        let each = if self.sensors.is_empty() { &[] } else { &self.each[..] };
        each.iter().map(|answer| answer.sensors.bits()).collect()
    }

    /// The reverse of [`Self::sensor_sets`].
    pub fn set_sensors(&mut self, names: Arc<[String]>, sets: &[u8]) {
        self.sensors = names;
        self.each
            .iter_mut()
            .zip(sets)
            .for_each(|(answer, &set)| answer.sensors = SensorSet::from_bits(set));
    }

    /// Each sample's value, low and high in turn, if the answers are numbers.
    pub fn estimates(&self) -> Vec<f64> {
        let estimates = self.each.iter().filter_map(|answer| answer.estimate);
        estimates.flat_map(|estimate| [estimate.value, estimate.low, estimate.high]).collect()
    }

    /// The reverse of [`Self::estimates`].
    pub fn set_estimates(&mut self, figures: &[f64]) {
        for (answer, &[value, low, high]) in self.each.iter_mut().zip(figures.as_chunks().0) {
            answer.estimate = Some(Estimate::new(value, low, high));
        }
    }

    /// For each sample, its time less that of its side row, or -1 without a timed row. That is
    /// short to write. It is empty if no sample has a timed row. `times` are the samples'.
    pub fn side_ages(&self, times: &[i64]) -> Vec<i64> {
        if self.each.iter().all(|answer| answer.side_time.is_none()) {
            return Vec::new();
        }
        let age = |(answer, time): (&Answer, &i64)| {
            answer.side_time.map_or(-1, |side_time| time.wrapping_sub(side_time))
        };
        self.each.iter().zip(times).map(age).collect()
    }

    /// The reverse of [`Self::side_ages`].
    pub fn set_side_ages(&mut self, ages: &[i64], times: &[i64]) {
        for ((answer, &age), time) in self.each.iter_mut().zip(ages).zip(times) {
            answer.side_time = (age != -1).then(|| time.wrapping_sub(age));
        }
    }
}
