//! Cuts windows from a stream of readings.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{Error, Record, Result, Table, Value};

/// Readings held at once, over all keys.
const MOST_READINGS: usize = 1 << 24;

/// How readings become windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowShape {
    /// Readings in a window.
    pub length: usize,
    /// Readings from the start of one window to the start of the next.
    pub hop: usize,
}

#[derive(Debug, Default)]
struct Series {
    values: VecDeque<f32>,
    seen: usize,
}

/// Turns readings into windows. A window is its last reading's record, with the whole series
/// in each of the cut columns.
#[derive(Debug)]
pub struct Windows {
    shape: WindowShape,
    columns: Vec<String>,
    by: Vec<String>,
    series: HashMap<Vec<String>, Series>,
}

impl Windows {
    /// Cuts `columns`, keeping apart the readings that differ in any column of `by`.
    pub fn new(shape: WindowShape, columns: Vec<String>, by: Vec<String>) -> Self {
        Self { shape, columns, by, series: HashMap::new() }
    }

    /// Takes one reading, and returns the window that it completes, if any.
    pub fn push(&mut self, mut record: Record) -> Result<Option<Record>> {
        let WindowShape { length, hop } = self.shape;
        let width = self.columns.len();
        let number =
            |column: &String| Ok(record.cell(column)?.number()?.unwrap_or(f64::NAN) as f32);
        let reading = self.columns.iter().map(number).collect::<Result<Vec<f32>>>()?;
        let owner = self.by.iter().map(|column| Ok(record.cell(column)?.key()?.into_owned()));
        let owner = owner.collect::<Result<Vec<String>>>()?;
        if (self.series.len() + 1).saturating_mul(length) > MOST_READINGS
            && !self.series.contains_key(&owner)
        {
            let cause = format!("open windows would hold more than {MOST_READINGS} readings");
            return Err(Error::new(&record, cause));
        }
        let series = self.series.entry(owner).or_default();
        series.values.extend(reading);
        series.seen += 1;
        if series.seen > length {
            series.values.drain(..width);
        }
        if series.seen < length || !(series.seen - length).is_multiple_of(hop) {
            return Ok(None);
        }
        for (channel, column) in self.columns.iter().enumerate() {
            let index = record.columns().position(column).map_err(|e| Error::new(&record, e))?;
            let values = series.values.iter().skip(channel).step_by(width).copied().collect();
            record.values[index] = Value::array(vec![length], values);
        }
        Ok(Some(record))
    }

    /// Replaces a table's readings with their windows.
    pub fn cut(mut self, table: &mut Table) -> Result<()> {
        let readings = std::mem::take(&mut table.records).into_iter();
        table.records =
            readings.filter_map(|reading| self.push(reading).transpose()).collect::<Result<_>>()?;
        if table.records.is_empty() {
            return Err(Error::no_samples(&table.name, Some(self.shape)));
        }
        Ok(())
    }
}
