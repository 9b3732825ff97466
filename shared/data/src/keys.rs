//! A row's key and time.

use std::borrow::Cow;

use crate::{cell::Cell, error::Result, record::Record, time::Time, value::Value};

/// The columns that say whom and when a row is about.
#[derive(Debug, Clone, Default)]
pub struct KeyColumns {
    /// The column of keys.
    pub key: Option<String>,
    /// The column of times, or those of dates and of times of day with a comma between them.
    pub time: Option<String>,
}

impl KeyColumns {
    /// The columns that are named.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().chain(&self.time).map(String::as_str)
    }

    /// The record's key, if a key column is named.
    pub fn key<'a>(&'a self, record: &'a Record) -> Result<Option<Cow<'a, str>>> {
        self.key.as_ref().map(|column| record.cell(column)?.key()).transpose()
    }

    /// A sample's time, which must be there if a time column is named.
    pub fn sample_time(&self, record: &Record) -> Result<Option<Time>> {
        let Some(column) = &self.time else { return Ok(None) };
        if let Some(halves) = record.columns().date_and_clock(column) {
            let missing =
                || Cell::new(record, column, &Value::Missing).error("the time is missing");
            return joined_time(record, column, halves)?.map(Some).ok_or_else(missing);
        }
        let cell = record.cell(column)?;
        cell.time()?.map(Some).ok_or_else(|| cell.error("the time is missing"))
    }

    /// A side row's time. A row without one holds always.
    pub fn side_time(&self, record: &Record) -> Result<Option<Time>> {
        let Some(column) = &self.time else { return Ok(None) };
        match record.columns().date_and_clock(column) {
            Some(halves) => joined_time(record, column, halves),
            None => record.optional_cell(column)?.time(),
        }
    }
}

/// The time that a date and a time of day give together. `both` names the two columns.
fn joined_time(record: &Record, both: &str, [date, clock]: [&str; 2]) -> Result<Option<Time>> {
    let date = record.cell(date)?;
    let clock = record.cell(clock)?;
    if date.is_missing() || clock.is_missing() {
        return Ok(None);
    }
    let date = date.text()?.unwrap_or_default();
    let clock = clock.text()?.unwrap_or_default();
    // A spreadsheet's time of day is a fraction of its day number.
    let joined = match [&date, &clock].map(|half| half.parse::<f64>()) {
        [Ok(day), Ok(fraction @ 0.0..1.0)] if !record.context.times.has_format() => {
            Value::Number(day + fraction)
        }
        _ => {
            // Typed files hold a date as its midnight.
            let date = date.trim_end_matches('Z').trim_end_matches("T00:00:00");
            Value::text(&format!("{date} {clock}"))
        }
    };
    Cell::new(record, both, &joined).time()
}
