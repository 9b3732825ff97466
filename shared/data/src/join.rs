//! Joins samples with the side row of their own time.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{
    cell::Cell,
    error::{Error, Result},
    record::Record,
    table::Table,
    time::Time,
    value::Value,
};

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

/// Side rows by key and time, joined by the cloud's rule.
#[derive(Debug)]
pub struct Join {
    columns: KeyColumns,
    max_age: Option<Duration>,
    /// `None` sorts first, so a row without a time holds until one with a time does.
    rows: HashMap<String, BTreeMap<Option<Time>, Arc<Record>>>,
}

impl Join {
    /// Indexes `side`. Of two rows with one key and time, the later in the file holds.
    pub fn new(side: &Table, columns: KeyColumns, max_age: Option<Duration>) -> Result<Self> {
        let mut rows: HashMap<_, BTreeMap<_, _>> = HashMap::new();
        let timed = columns.time.as_ref().is_some_and(|time| {
            side.columns.contains(time) || side.columns.date_and_clock(time).is_some()
        });
        if !timed && let Some(time) = &columns.time {
            tracing::warn!(
                "{} has no column {time:?}, so each of its rows holds always",
                side.name
            );
        }
        for record in &side.records {
            let key = columns.key(record)?;
            let key = key.ok_or_else(|| Error::new(&side.name, "joining it needs --key"))?;
            let time = if timed { columns.side_time(record)? } else { None };
            rows.entry(key.into_owned()).or_default().insert(time, Arc::new(record.clone()));
        }
        Ok(Self { columns, max_age, rows })
    }

    /// Gives each record its key's latest side row at or before its time, and leaves out
    /// those that have none.
    pub fn apply(&self, table: &mut Table) -> Result<()> {
        let total = table.records.len();
        for record in &mut table.records {
            record.joined = self.find(record)?.cloned();
        }
        table.records.retain(|record| record.joined.is_some());
        match total - table.records.len() {
            0 => {}
            all if all == total => {
                let error = Error::new(&table.name, "no row has a side row with its key and time");
                return Err(error.advise("Keys are compared as text: 007 is not 7"));
            }
            some => tracing::warn!(
                "{}: {some} of {total} rows have no side row at their time, and are left out",
                table.name
            ),
        }
        Ok(())
    }

    fn find(&self, record: &Record) -> Result<Option<&Arc<Record>>> {
        let key = self.columns.key(record)?.unwrap_or_default();
        let now = self.columns.sample_time(record)?.unwrap_or_else(Time::now);
        let latest = self.rows.get(&*key).and_then(|rows| rows.range(..=Some(now)).next_back());
        let stale = |time: &Option<Time>| {
            let age = time.map(|time| (now.millis() - time.millis()) as u128);
            age.zip(self.max_age).is_some_and(|(age, most)| age > most.as_millis())
        };
        Ok(latest.filter(|(time, _)| !stale(time)).map(|(_, row)| row))
    }
}
