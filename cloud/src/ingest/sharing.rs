//! Stores a sensor's codes where the bundle's other sensors find them.

use std::ops::Range;

use sidewire_service::delivery::Batch;

use super::{query::rung_of, queue::Queue, writer::Writer};
use crate::{bundles::Served, error::Result, sides::code_row, store::SideRow};

/// Codes that a bundle with several sensors can decode.
pub(super) struct SensorCodes {
    first_seq: u64,
    /// One for each sample.
    rows: Vec<SideRow>,
}

impl SensorCodes {
    /// `None` if `served` has one sensor, or cannot decode the codes.
    pub(super) fn of(batch: &Batch, usual_key: &str, served: &Served) -> Option<Self> {
        let sensor = served.sensor()?;
        let encoder = served.origin.encoder?;
        rung_of(batch, served).ok()?;
        let rows = batch.samples(usual_key).map(|sample| code_row(sensor, encoder, batch, sample));
        Some(Self { first_seq: batch.first_seq, rows: rows.collect() })
    }

    /// Stores those of the samples that are numbered `seqs`.
    pub(super) async fn store(
        self,
        seqs: &[Range<u64>],
        queue: &Queue,
        writer: &Writer,
    ) -> Result<()> {
        let index = |seq: u64| (seq - self.first_seq) as usize;
        let chosen = seqs.iter().flat_map(|seqs| &self.rows[index(seqs.start)..index(seqs.end)]);
        let rows: Vec<SideRow> = chosen.cloned().collect();
        if rows.is_empty() {
            return Ok(());
        }
        let permit = queue.acquire(rows.iter().map(SideRow::bytes).sum()).await?;
        writer.put_codes(rows, permit).await
    }
}
