//! Joins samples with the side row of their own time.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{Error, Record, Result, Table, Time};

/// The columns that say whom and when a row is about.
#[derive(Debug, Clone, Default)]
pub struct KeyColumns {
    /// The column of keys.
    pub key: Option<String>,
    /// The column of times.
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
        let cell = record.cell(column)?;
        cell.time()?.map(Some).ok_or_else(|| cell.error("the time is missing"))
    }

    /// A side row's time. A row without one holds always.
    pub fn side_time(&self, record: &Record) -> Result<Option<Time>> {
        let Some(column) = &self.time else { return Ok(None) };
        record.optional_cell(column)?.time()
    }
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
        let timed = columns.time.as_ref().is_some_and(|time| side.columns.contains(time));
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
