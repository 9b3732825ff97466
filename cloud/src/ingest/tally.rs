//! Counts what a submission adds to the store.
//!
//! The writer does the counting, since a submission is dropped when its device hangs up, and the
//! commit that it waited for still happens.

use std::sync::Arc;

use super::fleet::DeviceCounts;
use crate::{
    bundles::Catalog,
    metrics::Metrics,
    store::{MissingCount, Run},
};

#[derive(Clone)]
pub(super) struct Tally {
    /// The epoch that the device sent. A run with another has moved, because its numbers were taken.
    pub(super) sent_as: u64,
    pub(super) catalog: Arc<Catalog>,
    pub(super) device: DeviceCounts,
}

impl Tally {
    /// `run` has just been stored.
    pub(super) fn count(&self, run: &Run, gaps: MissingCount, metrics: &Metrics) {
        let Run { source, batch, answers, .. } = run;
        let count = batch.count() as u64;
        if source.epoch != self.sent_as {
            metrics.conflicts.inc_by(count);
            if self.device.add_conflicts(count) {
                tracing::warn!(
                    "the device {:?} sent {count} samples from number {} that differ from those \
                     stored under these numbers, in code, key or time. Its spool is a copy, its \
                     counter has restarted, or its frames were given wrong times. They are stored \
                     under the epoch {}",
                    source.device,
                    batch.first_seq,
                    source.epoch
                );
            }
        }

        self.device.add(batch, gaps.after);
        metrics.gap_samples.inc_by(gaps.after.saturating_sub(gaps.before));
        metrics.gap_samples_filled.inc_by(gaps.before.saturating_sub(gaps.after));
        metrics.payload_bytes.inc_by(batch.codes.bytes.len() as u64);
        for same in answers.each.chunk_by(|a, b| a.basis == b.basis) {
            metrics.results(same[0].basis).inc_by(same.len() as u64);
        }
        for &suspect in batch.suspects.iter().flatten() {
            metrics.suspects(suspect).inc();
        }
        if !answers.is_rejected() {
            metrics.rung_samples(batch.codes.k).inc_by(count);
            let confidences = answers.labelled().iter().map(|answer| f64::from(answer.confidence));
            metrics.confidence.inc_by(confidences.sum());
        }
    }
}
