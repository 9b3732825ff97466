//! Counts what a submission adds to the store.
//!
//! The writer does the counting, since a submission is dropped when its device hangs up, and the
//! commit that it waited for still happens.

use std::sync::Arc;

use super::fleet::DeviceCounts;
use crate::{bundles::Catalog, metrics::Metrics, store::Run};

#[derive(Clone)]
pub(super) struct Tally {
    /// The epoch that the device sent. A run with another has moved, because its numbers were taken.
    pub(super) sent_as: u64,
    pub(super) catalog: Arc<Catalog>,
    pub(super) device: DeviceCounts,
}

impl Tally {
    /// `run` has just been stored.
    pub(super) fn count(&self, run: &Run, metrics: &Metrics) {
        let Run { source, batch, answers, .. } = run;
        let count = batch.count() as u64;
        if source.epoch != self.sent_as {
            let before = metrics.conflicts.inc_by(count);
            if (before + count).ilog2() > before.checked_ilog2().unwrap_or(0) || before == 0 {
                tracing::warn!(
                    "the device {:?} sent {count} samples from number {} that differ from those \
                     stored under these numbers, so its spool is a copy. They are stored under the \
                     epoch {}",
                    source.device,
                    batch.first_seq,
                    source.epoch
                );
            }
        }

        self.device.add(batch);
        metrics.payload_bytes.inc_by(batch.codes.bytes.len() as u64);
        for same in answers.each.chunk_by(|a, b| a.basis == b.basis) {
            metrics.results(same[0].basis).inc_by(same.len() as u64);
        }
        for &suspect in batch.suspects.iter().flatten() {
            metrics.suspects(suspect).inc();
        }
        if let Some(served) = self.catalog.get(answers.bundle).filter(|_| !answers.is_rejected()) {
            metrics.rung_samples(batch.codes.k).inc_by(count);
            answers.each.iter().for_each(|answer| served.count(answer));
        }
    }
}
