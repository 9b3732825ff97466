//! From a table's records to rows of numbers.

use sidewire_data::{Record, Table};

use super::{condenser::Condenser, rows::Rows, sensors::SensorData};
use crate::{
    error::{Error, Result},
    target::{Target, Truth},
};

/// The records of a table that have an answer, with those answers.
pub(crate) struct Labelled<'a> {
    pub(crate) records: Vec<&'a Record>,
    pub(crate) truth: Truth,
}

impl<'a> Labelled<'a> {
    /// The other records are left out, with a warning. `weight` is the column of counts.
    pub(crate) fn of(table: &'a Table, target: &Target, weight: Option<&str>) -> Result<Self> {
        Self::among(&Vec::from_iter(&table.records), table, target, weight)
    }

    /// As [`Self::of`], for `some` of the table's records.
    pub(super) fn among(
        some: &[&'a Record],
        table: &Table,
        target: &Target,
        weight: Option<&str>,
    ) -> Result<Self> {
        let column = table.column(&target.column)?;
        let mut records = Vec::with_capacity(some.len());
        for &record in some {
            records.extend(target.is_given(record.optional_cell(&column)?)?.then_some(record));
        }
        let what = if target.number.is_some() { "value" } else { "label" };
        match some.len() - records.len() {
            0 => {}
            _ if records.is_empty() => {
                return Err(Error::data(&table.name, format!("no row has a {what} in {column:?}")));
            }
            some => tracing::warn!("{}: {some} rows have no {what}, and are left out", table.name),
        }

        let count =
            |record: &&Record| weight.map_or(Ok(1.0), |column| record.cell(column)?.count());
        let weights = records.iter().map(count).collect::<Result<Vec<f64>, _>>()?;
        if weights.iter().all(|&weight| weight == 0.0) {
            return Err(Error::data(&table.name, "every count is 0"));
        }
        Ok(Self { truth: target.truth(&records, weights, &table.name)?, records })
    }

    /// The records that hold their S.
    pub(crate) fn sides(&self) -> Vec<&'a Record> {
        self.records.iter().map(|record| record.side()).collect()
    }
}

/// Condensed rows of X and S, with their answers.
#[derive(Debug, Default)]
pub(crate) struct EncodedRows {
    /// For each sensor.
    pub(crate) x: Vec<Vec<f32>>,
    pub(crate) side: Vec<f32>,
    pub(crate) truth: Truth,
}

impl EncodedRows {
    pub(crate) fn count(&self) -> usize {
        self.truth.count()
    }

    /// Adds `more` at the end, and returns where its rows now are.
    pub(super) fn append(
        &mut self,
        more: &Labelled<'_>,
        sensors: &[SensorData],
        side: &Condenser,
    ) -> Result<Rows> {
        let added = (self.count()..).zip(more.truth.weights.iter().copied()).collect();
        self.x.resize(sensors.len(), Vec::new());
        for (position, (sensor, x)) in sensors.iter().zip(&mut self.x).enumerate() {
            extend(x, sensor.x.encode(&sensor.rows(position, &more.records)?)?);
        }
        extend(&mut self.side, side.encode(&more.sides())?);
        self.truth.append(more.truth.clone());
        Ok(added)
    }

    pub(crate) fn labels_of(&self, rows: &[usize]) -> Vec<u32> {
        rows.iter().map(|&row| self.truth.labels[row]).collect()
    }

    pub(crate) fn truth_of(&self, rows: &Rows) -> Truth {
        self.truth.select(&rows.indices, rows.weights.clone())
    }
}

/// The first rows, which are most of them, are moved and not copied.
fn extend(rows: &mut Vec<f32>, more: Vec<f32>) {
    if rows.is_empty() {
        *rows = more;
    } else {
        rows.extend(more);
    }
}
