//! From a table's records to rows of numbers.

use sidewire_data::{Record, Table};
use sidewire_model::Schema;

use super::rows::Rows;
use crate::{
    error::{Error, Result},
    target::Target,
};

/// Rows of X and S with their labels. Every list has a part for each row.
#[derive(Debug, Clone, Default)]
pub(crate) struct EncodedRows {
    pub(crate) x: Vec<f32>,
    pub(crate) side: Vec<f32>,
    /// A label that training never saw has the position past the last.
    pub(crate) labels: Vec<u32>,
    pub(crate) weights: Vec<f64>,
    pub(crate) suspect: Vec<bool>,
}

impl EncodedRows {
    pub(crate) fn count(&self) -> usize {
        self.labels.len()
    }

    /// Adds `more` at the end, and returns where its rows now are.
    pub(super) fn append(&mut self, more: Self) -> Rows {
        let added = (self.count()..).zip(more.weights.iter().copied()).collect();
        self.x.extend(more.x);
        self.side.extend(more.side);
        self.labels.extend(more.labels);
        self.weights.extend(more.weights);
        self.suspect.extend(more.suspect);
        added
    }

    pub(crate) fn labels_of(&self, rows: &[usize]) -> Vec<u32> {
        rows.iter().map(|&row| self.labels[row]).collect()
    }

    pub(crate) fn select(&self, rows: &Rows) -> Self {
        let take = |values: &[f32]| {
            let width = values.len() / self.count();
            rows.indices.iter().flat_map(|row| &values[row * width..][..width]).copied().collect()
        };
        Self {
            x: take(&self.x),
            side: take(&self.side),
            labels: self.labels_of(&rows.indices),
            weights: rows.weights.clone(),
            suspect: rows.indices.iter().map(|&row| self.suspect[row]).collect(),
        }
    }
}

/// The records that have a label. The others are left out, with a warning.
pub(super) fn with_labels<'a>(table: &'a Table, label: &str) -> Result<Vec<&'a Record>> {
    let label = table.column(label)?;
    let mut kept = Vec::with_capacity(table.records.len());
    for record in &table.records {
        kept.extend(record.optional_cell(&label)?.text()?.map(|_| record));
    }
    match table.records.len() - kept.len() {
        0 => {}
        _ if kept.is_empty() => {
            return Err(Error::data(&table.name, format!("no row has a label in {label:?}")));
        }
        some => tracing::warn!("{}: {some} rows have no label, and are left out", table.name),
    }
    Ok(kept)
}

/// How to read a table's rows.
pub(crate) struct Encoding<'a> {
    pub(crate) x: &'a Schema,
    pub(crate) side: &'a Schema,
    pub(crate) target: &'a Target,
    /// The column of counts.
    pub(crate) weight: Option<&'a str>,
}

impl Encoding<'_> {
    pub(crate) fn encode(&self, table: &Table) -> Result<EncodedRows> {
        self.encode_records(&with_labels(table, &self.target.column)?, &table.name)
    }

    pub(super) fn encode_records(&self, records: &[&Record], place: &str) -> Result<EncodedRows> {
        records.first().map_or(Ok(()), |first| self.x.check_memory(first, records.len()))?;
        let mut rows = EncodedRows {
            x: Vec::with_capacity(records.len() * self.x.width()),
            side: self.side.encode_all(records.iter().map(|record| record.side()))?,
            labels: self.target.encode(records, place)?,
            ..EncodedRows::default()
        };
        for record in records {
            rows.suspect.push(self.x.encode_and_judge(record, &mut rows.x)?.is_some());
            rows.weights.push(self.weight.map_or(Ok(1.0), |column| record.cell(column)?.count())?);
        }
        if rows.weights.iter().all(|&weight| weight == 0.0) {
            return Err(Error::data(place, "every count is 0"));
        }
        Ok(rows)
    }
}
