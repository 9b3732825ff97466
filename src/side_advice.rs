//! Suggests `--side-window` where a window of X would see only the last of many readings of S.

use std::collections::HashMap;

use sidewire_data::{Join, KeyColumns, Lookup, Record, Table};

/// The first so many readings decide.
const READINGS: usize = 20_000;

/// A key's last S, and the step that led to it.
#[derive(Default)]
struct Latest {
    values: Vec<f64>,
    step: Vec<f64>,
}

/// The share of the readings at which the numbers in `side` change. The steady steps of a counter
/// do not count, since its last value says all.
fn share_that_changes(
    readings: &Table,
    join: Option<&Join>,
    columns: &KeyColumns,
    side: &[String],
) -> Option<f64> {
    let numbers = |row: &Record| -> Vec<f64> {
        let number = |column: &String| row.cell(column).ok()?.number().ok()?;
        side.iter().map(|column| number(column).unwrap_or(0.0)).collect()
    };
    let mut latest: HashMap<String, Latest> = HashMap::new();
    let mut changes = 0;
    let judged = &readings.records[..readings.records.len().min(READINGS)];
    for reading in judged {
        let values = match join.map(|join| join.find(reading)).transpose().ok()? {
            None => numbers(reading),
            Some(Lookup::Found(row, _)) => numbers(&row),
            Some(Lookup::Lacking(_)) => continue,
        };
        let key = columns.key(reading).ok()?.unwrap_or_default();
        let latest = latest.entry(key.into_owned()).or_default();
        if values != latest.values {
            let step: Vec<f64> =
                values.iter().zip(&latest.values).map(|(new, old)| new - old).collect();
            changes += usize::from(step != latest.step && !latest.step.is_empty());
            *latest = Latest { values, step };
        }
    }
    Some(changes as f64 / judged.len() as f64)
}

/// Warns if S changes more than once in a window of `length` readings.
pub(crate) fn suggest_side_window(
    readings: &Table,
    join: Option<&Join>,
    columns: &KeyColumns,
    side: &[String],
    length: usize,
) {
    let changes = share_that_changes(readings, join, columns, side).unwrap_or(0.0) * length as f64;
    if changes >= 1.5 {
        let rows = if join.is_some() { changes.round() as usize } else { length };
        let time = if columns.time.is_some() { "" } else { " and --time COL" };
        tracing::warn!(
            "S changes within each window, but only its last reading is used. Pass --side-window \
             {rows}{time} to use the series"
        );
    }
}
