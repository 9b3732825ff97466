//! Results, as they go into a store and as they come out.

use std::{ops::Range, sync::Arc};

use sidewire_model::{Basis, BundleId, SensorSet, Suspect};
use sidewire_service::delivery::{Answer, Answers, Batch, Origin, SampleId, Source};

/// A result keeps the probabilities of this many labels at most.
pub(super) const KEPT_LABELS: usize = 64;

pub(super) fn basis_named(name: &str) -> Option<Basis> {
    let bases = [Basis::Both, Basis::SideMissing, Basis::SideStale, Basis::Rejected];
    bases.into_iter().find(|known| known.name() == name)
}

pub(super) fn suspect_named(name: &str) -> Suspect {
    if name == Suspect::Missing.name() { Suspect::Missing } else { Suspect::OutOfRange }
}

/// Consecutive samples from one source, with their answers.
#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub(crate) source: Source,
    pub(crate) usual_key: Arc<str>,
    pub(crate) batch: Batch,
    /// One for each sample of `batch`.
    pub(crate) answers: Answers,
    /// The samples are rejected only for want of their bundle, and are answered if it comes back.
    pub(crate) awaits_bundle: bool,
    /// A number of this source that the sender has been told is stored.
    pub(crate) follows: Option<u64>,
}

/// One sample's result.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredResult {
    pub(crate) id: SampleId,
    pub(crate) key: String,
    pub(crate) time: i64,
    pub(crate) origin: Origin,
    pub(crate) k: u32,
    pub(crate) code: Vec<u8>,
    pub(crate) suspect: Option<Suspect>,
    /// The bundle that answered. For a rejected sample, the one that made the code.
    pub(crate) bundle: BundleId,
    /// Its set of sensors is empty, since the next field names them.
    pub(crate) answer: Answer,
    pub(crate) sensors: Vec<String>,
    pub(crate) label: String,
    /// The [`KEPT_LABELS`] most probable, in the bundle's order, if they were asked for.
    pub(crate) probabilities: Vec<(String, f32)>,
    pub(crate) reason: String,
}

/// The positions of the [`KEPT_LABELS`] greatest probabilities, in rising order.
pub(super) fn kept_labels(probabilities: &[f32]) -> Vec<usize> {
    let mut labels: Vec<usize> = (0..probabilities.len()).collect();
    if labels.len() > KEPT_LABELS {
        let likelier =
            |&a: &usize, &b: &usize| probabilities[b].total_cmp(&probabilities[a]).then(a.cmp(&b));
        labels.select_nth_unstable_by(KEPT_LABELS, likelier);
        labels.truncate(KEPT_LABELS);
        labels.sort_unstable();
    }
    labels
}

impl Run {
    /// The part numbered `seqs`.
    pub(crate) fn slice(&self, seqs: Range<u64>) -> Self {
        Self {
            source: self.source.clone(),
            usual_key: Arc::clone(&self.usual_key),
            batch: self.batch.slice(seqs.clone()),
            answers: self.answers.slice(seqs),
            ..*self
        }
    }

    /// About the bytes that it takes in a store.
    pub(super) fn bytes(&self) -> usize {
        let answer = 40 + 6 * self.answers.labels.len().min(KEPT_LABELS);
        let names = self.source.device.len() + self.usual_key.len() + self.batch.key_bytes();
        128 + names + self.batch.codes.bytes.len() + self.batch.count() * answer
    }

    /// The result of the sample at `index`, without probabilities.
    pub(super) fn result(&self, index: usize) -> StoredResult {
        let sample = self.batch.sample(index, &self.usual_key);
        StoredResult {
            id: SampleId { source: self.source.clone(), seq: sample.seq },
            key: sample.key.to_owned(),
            time: sample.time,
            origin: self.batch.origin,
            k: self.batch.codes.k,
            code: sample.code.to_vec(),
            suspect: sample.suspect,
            bundle: self.answers.bundle,
            answer: Answer { sensors: SensorSet::NONE, ..self.answers.each[index] },
            sensors: self.answers.sensors_of(index),
            label: self.answers.label(index).unwrap_or_default().to_owned(),
            probabilities: Vec::new(),
            reason: self.answers.reason.clone(),
        }
    }

    /// The result of the sample at `index`, with the probabilities that a store keeps.
    pub(super) fn whole_result(&self, index: usize) -> StoredResult {
        let all = self.answers.probabilities_of(index);
        let named = |label: usize| (self.answers.labels[label].clone(), all[label]);
        let probabilities = kept_labels(all).into_iter().map(named).collect();
        StoredResult { probabilities, ..self.result(index) }
    }
}
