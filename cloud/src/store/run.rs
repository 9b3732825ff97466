use std::sync::Arc;

use sidewire_model::BundleId;
use sidewire_proto::{
    Samples,
    v1::{Answers, Basis, Probability, StoredResult},
};

/// One spool of one device.
#[derive(Debug, Clone)]
pub(crate) struct Source {
    pub(crate) device: Arc<str>,
    pub(crate) epoch: u64,
}

/// Consecutive samples from one source, with their answers.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub(crate) source: Source,
    pub(crate) usual_key: Arc<str>,
    pub(crate) samples: Samples,
    pub(crate) answers: Answers,
    /// The bundle's labels. A rejected run has none.
    pub(crate) labels: Arc<[String]>,
}

impl Run {
    /// The part from the number `seq` on.
    pub(crate) fn since(&self, seq: u64) -> Self {
        fn rest<T: Clone>(each: &[T], skipped: usize) -> Vec<T> {
            each.get(skipped..).unwrap_or_default().to_vec()
        }
        let (skipped, all) = (seq.saturating_sub(self.samples.first_seq) as usize, &self.answers);
        let samples = self.samples.slice(skipped..self.samples.count());
        let answers = Answers {
            first_seq: samples.first_seq,
            k: all.k,
            bases: rest(&all.bases, skipped),
            labels: rest(&all.labels, skipped),
            confidences: rest(&all.confidences, skipped),
            probabilities: rest(&all.probabilities, skipped * self.labels.len()),
            reason: all.reason.clone(),
        };
        Self {
            samples,
            answers,
            source: self.source.clone(),
            usual_key: Arc::clone(&self.usual_key),
            labels: Arc::clone(&self.labels),
        }
    }

    /// The result of the sample at `index`, without a cursor.
    pub(crate) fn result(&self, index: usize, with_probabilities: bool) -> StoredResult {
        let (samples, answers) = (&self.samples, &self.answers);
        let label_index = answers.labels.get(index).copied();
        let probabilities = answers.probabilities.iter().skip(index * self.labels.len());
        let named = self
            .labels
            .iter()
            .take(if with_probabilities { usize::MAX } else { 0 })
            .zip(probabilities);
        StoredResult {
            device: self.source.device.to_string(),
            epoch: self.source.epoch,
            seq: samples.first_seq + index as u64,
            key: samples.key(index, &self.usual_key).to_owned(),
            time: samples.times[index],
            bundle: BundleId(samples.bundle).to_string(),
            label: label_index
                .and_then(|at| self.labels.get(at as usize))
                .cloned()
                .unwrap_or_default(),
            label_index: label_index.unwrap_or(0),
            confidence: answers.confidences.get(index).copied().unwrap_or(0.0),
            k: samples.k,
            basis: answers.bases.get(index).copied().unwrap_or(Basis::Rejected.into()),
            probabilities: named
                .map(|(label, &probability)| Probability { label: label.clone(), probability })
                .collect(),
            reason: answers.reason.clone(),
            code: samples.code(index).to_vec(),
            cursor: String::new(),
        }
    }
}
