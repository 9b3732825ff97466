//! Joins samples with the side rows of their own time.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{
    error::{Error, Result},
    keys::KeyColumns,
    pace::usual_step,
    record::{Logged, Record},
    side_window::{Shortfall, SideWindow, millis},
    table::Table,
    time::Time,
};

/// `None` sorts first, so a row without a time holds until one with a time does.
type History = BTreeMap<Option<Time>, Arc<Record>>;

/// Side rows by key and time, joined by the cloud's rule.
#[derive(Debug)]
pub struct Join {
    columns: KeyColumns,
    max_age_ms: Option<i64>,
    window: Option<SideWindow>,
    rows: HashMap<String, History>,
}

/// What a join has for a sample.
#[derive(Debug)]
pub enum Lookup {
    /// The side row or window, and the time of its newest row.
    Found(Arc<Record>, Option<Time>),
    /// There is none.
    Lacking(Shortfall),
}

impl Join {
    /// Indexes `side`. Of two rows with one key and time, the later in the file holds.
    pub fn new(side: &Table, columns: KeyColumns, max_age: Option<Duration>) -> Result<Self> {
        if columns.key.is_none() {
            return Err(Error::new(&side.name, "joining it needs --key"));
        }
        Self::of_log(side, columns, max_age)
    }

    /// As [`Self::new`], for the log of a sensor. Without a key, its rows are one series.
    pub fn of_log(side: &Table, columns: KeyColumns, max_age: Option<Duration>) -> Result<Self> {
        if columns.key.is_none() && !has_times(side, &columns) {
            return Err(Error::new(
                &side.name,
                "joining it needs --key, or --time with one of its columns",
            ));
        }
        let is_timed = has_times(side, &columns);
        if !is_timed && let Some(time) = &columns.time {
            tracing::warn!(
                "{} has no column {time:?}, so each of its rows holds always",
                side.name
            );
        }
        let rows = index(side, &columns, is_timed)?;
        Ok(Self { columns, max_age_ms: max_age.map(millis), window: None, rows })
    }

    /// Gives each sample a window of the rows of `side`. Without a key, they are one series.
    pub fn in_windows(side: &Table, columns: KeyColumns, window: SideWindow) -> Result<Self> {
        let rows = index_series(side, &columns)?;
        let replaced = side.records.len() - rows.values().map(History::len).sum::<usize>();
        if replaced > 0 {
            tracing::warn!(
                "{}: {replaced} side rows have the key and time of a later one, which replaces \
                 them, here as in the cloud",
                side.name
            );
        }
        Ok(Self { columns, max_age_ms: Some(window.max_age_ms()), window: Some(window), rows })
    }

    /// Windows of `length` rows, with limits that suit the pace of `side`. Those of `wanted` that
    /// hold numbers become series.
    pub fn plan_windows(
        side: &Table,
        columns: &KeyColumns,
        wanted: &[String],
        length: usize,
    ) -> Result<SideWindow> {
        let rows = index_series(side, columns)?;
        let mut steps = Vec::new();
        for history in rows.values() {
            let times = || history.keys().flatten().map(|time| time.millis());
            steps.extend(times().zip(times().skip(1)).map(|(before, after)| after - before));
        }
        let no_series = || Error::new(&side.name, "no key has two side rows at different times");
        SideWindow::new(side, wanted, length, usual_step(steps).ok_or_else(no_series)?)
    }

    /// Gives each record its key's latest side row or window at or before its time, and leaves out
    /// those that have none.
    pub fn apply(&self, table: &mut Table) -> Result<()> {
        let total = table.records.len();
        let mut bytes = 0;
        for record in &mut table.records {
            record.joined = match self.find(record)? {
                Lookup::Found(side, _) => Some(side),
                Lookup::Lacking(_) => None,
            };
            // Samples share a side row, but each has a window of its own.
            let own = record.joined.as_ref().filter(|_| self.window.is_some());
            bytes += own.map_or(0, |window| window.bytes() as u64);
            record.check_memory(bytes)?;
        }
        table.records.retain(|record| record.joined.is_some());

        let what = match &self.window {
            Some(window) => format!("window of {} side rows without a gap", window.length()),
            None => "side row".to_owned(),
        };
        match total - table.records.len() {
            0 => {}
            all if all == total => {
                let error =
                    Error::new(&table.name, format!("no row has a {what} with its key and time"));
                return Err(error.advise("Keys are compared as text: 007 is not 7"));
            }
            some => tracing::warn!(
                "{}: {some} of {total} rows have no {what} at their time, and are left out",
                table.name
            ),
        }
        Ok(())
    }

    /// Gives `record` the X of the sensor at `position`, whose log this is.
    pub fn attach(&self, position: usize, record: &mut Record) -> Result<()> {
        let found = match self.find(record)? {
            Lookup::Found(row, _) => Logged::Row(row),
            Lookup::Lacking(_) => Logged::Absent,
        };
        let logged = Arc::make_mut(record.logged.get_or_insert_default());
        logged.resize(logged.len().max(position + 1), Logged::Here);
        logged[position] = found;
        Ok(())
    }

    /// The S of one sample.
    pub fn find(&self, sample: &Record) -> Result<Lookup> {
        let key = self.columns.key(sample)?.unwrap_or_default();
        let now = self.columns.sample_time(sample)?.unwrap_or_else(Time::now);
        let mut newest_first =
            self.rows.get(&*key).into_iter().flat_map(|history| history.range(..=Some(now)).rev());
        let Some((&time, newest)) = newest_first.next() else {
            return Ok(Lookup::Lacking(Shortfall::Missing));
        };

        let mut earlier = Vec::new();
        if let Some(window) = &self.window {
            earlier.extend(newest_first.take(window.length() - 1));
            earlier.reverse();
            let times = earlier.iter().filter_map(|(time, _)| **time).chain(time);
            if let Some(shortfall) = window.shortfall(&times.map(Time::millis).collect::<Vec<_>>())
            {
                return Ok(Lookup::Lacking(shortfall));
            }
        }
        let age = time.map_or(0, |time| now.millis() - time.millis());
        if self.max_age_ms.is_some_and(|most| age > most) {
            return Ok(Lookup::Lacking(Shortfall::Stale));
        }
        let side = match &self.window {
            Some(window) => {
                Arc::new(window.assemble(earlier.iter().map(|(_, row)| &***row), newest)?)
            }
            None => Arc::clone(newest),
        };
        Ok(Lookup::Found(side, time))
    }
}

fn has_times(side: &Table, columns: &KeyColumns) -> bool {
    let is_there =
        |time| side.columns.contains(time) || side.columns.date_and_clock(time).is_some();
    columns.time.as_deref().is_some_and(is_there)
}

fn index(side: &Table, columns: &KeyColumns, is_timed: bool) -> Result<HashMap<String, History>> {
    let mut rows: HashMap<String, History> = HashMap::new();
    for record in &side.records {
        let key = columns.key(record)?.unwrap_or_default();
        let time = if is_timed { columns.side_time(record)? } else { None };
        rows.entry(key.into_owned()).or_default().insert(time, Arc::new(record.clone()));
    }
    Ok(rows)
}

fn index_series(side: &Table, columns: &KeyColumns) -> Result<HashMap<String, History>> {
    if !has_times(side, columns) {
        let error = Error::new(&side.name, "a window of side rows needs their times");
        return Err(error.advise("Pass --time with a column of this file"));
    }
    index(side, columns, true)
}
