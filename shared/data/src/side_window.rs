//! S as a series: a key's last few side rows. Training, `predict` and the cloud share this rule.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    cell::Cell,
    error::{Error, Result},
    limits,
    missing::MissingValues,
    pace::USUAL_STEPS,
    record::Record,
    table::Table,
    value::Value,
};

/// The newest row may be older than the sample by this part of a window, so that a feed which lags
/// a little still counts.
const LAG_PARTS: i64 = 4;

/// Why a sample has no S.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortfall {
    /// The key has no side row by then, or too few for a window.
    Missing,
    /// The newest row is too old, or the window would span a gap.
    Stale,
}

/// A column of numbers, which becomes a series.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Channel {
    /// The column's name.
    pub column: String,
    /// The unit that a reading may be written with.
    pub unit: Option<String>,
    /// Some training rows had no reading, so a JSON record may leave the column out.
    pub optional: bool,
}

/// How side rows become windows. Each column of numbers holds the window's readings, oldest first,
/// and every other column holds the newest row's value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SideWindow {
    length: usize,
    channels: Vec<Channel>,
    missing: MissingValues,
    /// The usual step between the training rows.
    step_ms: i64,
    max_gap_ms: i64,
    max_age_ms: i64,
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// The column as a channel, if most of its first cells are numbers.
fn channel(side: &Table, column: &str) -> Option<Channel> {
    const JUDGED: usize = 500;
    let all = side.records.iter().filter_map(|record| record.optional_cell(column).ok());
    let optional = all.clone().any(|cell| cell.is_missing());
    let present = all.filter(|cell| !cell.is_missing());
    let cells: Vec<_> = present.clone().take(JUDGED).collect();
    let bare = cells.iter().filter(|cell| cell.looks_numeric()).count();
    let units: Vec<&str> = cells.iter().filter_map(|cell| cell.unit()).collect();
    let unit = units.first().filter(|_| units.len() > bare).map(|&unit| unit.to_owned());
    if unit.is_some() && Cell::are_names_with_digits(present) {
        return None;
    }
    (2 * (bare + units.len()) > cells.len()).then(|| Channel {
        column: column.to_owned(),
        unit,
        optional,
    })
}

impl SideWindow {
    /// Windows of `length` rows of `side`, which usually come `step_ms` apart. Those of `columns`
    /// that hold numbers become series.
    pub(crate) fn new(
        side: &Table,
        columns: &[String],
        length: usize,
        step_ms: i64,
    ) -> Result<Self> {
        if !(2..=limits::SIDE_WINDOW).contains(&length) {
            let cause =
                format!("it is {length}, outside the limit of 2 to {}", limits::SIDE_WINDOW);
            return Err(Error::new("--side-window", cause));
        }
        let channels: Vec<_> = columns.iter().filter_map(|column| channel(side, column)).collect();
        if channels.is_empty() {
            let cause =
                "--side-window needs a column of numbers among --side, with one reading a row";
            return Err(Error::new(&side.name, cause));
        }
        let max_gap_ms = USUAL_STEPS * step_ms;
        Ok(Self {
            length,
            channels,
            missing: side.records[0].missing_values().clone(),
            step_ms,
            max_gap_ms,
            max_age_ms: max_gap_ms.max(step_ms * length as i64 / LAG_PARTS),
        })
    }

    /// The same, with any limit that is given in place of the one from the rows' pace.
    #[must_use]
    pub fn with_limits(mut self, max_gap: Option<Duration>, max_age: Option<Duration>) -> Self {
        if let Some(max_gap) = max_gap {
            self.max_gap_ms = millis(max_gap);
            self.max_age_ms = self.max_age_ms.max(self.max_gap_ms);
        }
        self.max_age_ms = max_age.map_or(self.max_age_ms, millis);
        self
    }

    /// Side rows in a window.
    pub fn length(&self) -> usize {
        self.length
    }

    /// About how long a window lasts, in milliseconds.
    pub fn span_ms(&self) -> i64 {
        self.step_ms.saturating_mul(self.length as i64 - 1)
    }

    /// How much older than a sample its newest side row may be, in milliseconds.
    pub fn max_age_ms(&self) -> i64 {
        self.max_age_ms
    }

    /// The columns that become series.
    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// Why rows with these rising times, which are a key's last, are no window.
    pub fn shortfall(&self, times: &[i64]) -> Option<Shortfall> {
        if times.len() < self.length {
            return Some(Shortfall::Missing);
        }
        let has_gap = times.windows(2).any(|pair| pair[1] - pair[0] > self.max_gap_ms);
        has_gap.then_some(Shortfall::Stale)
    }

    /// The window of the `earlier` rows, oldest first, and `newest`.
    pub fn assemble<'a>(
        &self,
        earlier: impl Iterator<Item = &'a Record> + Clone,
        newest: &'a Record,
    ) -> Result<Record> {
        let mut window = newest.clone();
        for Channel { column, unit, optional } in &self.channels {
            let reading = |row: &Record| {
                let cell = if *optional { row.optional_cell(column) } else { row.cell(column) };
                let cell = cell?.with_missing(&self.missing);
                Ok(cell.number_in(unit.as_deref())?.unwrap_or(f64::NAN) as f32)
            };
            let readings = earlier.clone().chain([newest]).map(reading);
            let readings = readings.collect::<Result<Vec<f32>>>()?;
            window.set(column, Value::array(vec![readings.len()], readings))?;
        }
        Ok(window)
    }
}
