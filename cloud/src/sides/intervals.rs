//! From the store's side rows to a bundle's side tables.

use sidewire_data::{Record, Shortfall, SideWindow};
use sidewire_model::SideTable;

use crate::{
    bundles::{CloudHalf, Served},
    error::Result,
    metrics::Metrics,
    store::{Found, Store},
};

/// The numbers of S that are read from the store at once.
const MANY_NUMBERS: usize = 1 << 18;
/// A row is cached only if its table is this many times as large.
const WORTH_KEEPING: usize = 3;
const PLACE: &str = "a side row";

/// The times for which one side row is a key's newest, or for which the key has none.
#[derive(Clone)]
pub(super) struct Interval {
    pub(super) from: i64,
    pub(super) until: i64,
    /// Of that row, or of the window that it ends.
    pub(super) table: Result<SideTable, Shortfall>,
}

impl Interval {
    pub(super) fn holds(&self, time: i64) -> bool {
        (self.from..self.until).contains(&time)
    }
}

/// An interval as it comes from the store.
pub(super) struct Read {
    pub(super) interval: Interval,
    /// The encoded row that made its table, unless that is larger than the table.
    pub(super) row: Option<Vec<f32>>,
}

pub(super) struct IntervalReader<'a> {
    pub(super) store: &'a mut dyn Store,
    pub(super) served: &'a Served,
    pub(super) half: &'a dyn CloudHalf,
    pub(super) metrics: &'a Metrics,
}

impl IntervalReader<'_> {
    /// The interval that holds each key and time.
    pub(super) fn read(&mut self, asked: &[(&str, i64)]) -> Result<Vec<Read>> {
        let width = self.served.manifest().side.width();
        let mut record = Record::from_json(b"{}", PLACE)?;
        let mut intervals = Vec::with_capacity(asked.len());
        // A few at a time: a side row can be as large as a message.
        for asked in asked.chunks((MANY_NUMBERS / width).clamp(1, 256)) {
            let found = self.store.as_of(asked)?;
            let mut rows = Vec::new();
            let mut shortfalls = Vec::with_capacity(asked.len());
            for (&(key, _), newest) in asked.iter().zip(&found) {
                shortfalls.push(self.encode(key, newest, &mut record, &mut rows)?);
            }

            let mut made = self.half.side_tables(&rows)?.into_iter().zip(rows.chunks(width));
            for (found, shortfall) in found.iter().zip(shortfalls) {
                let next = shortfall.map_or_else(|| made.next().ok_or(Shortfall::Missing), Err);
                let row = next
                    .as_ref()
                    .ok()
                    .filter(|(table, _)| WORTH_KEEPING * width <= table.numbers().len());
                let row = row.map(|(_, row)| row.to_vec());
                let interval = Interval {
                    from: found.from,
                    until: found.until,
                    table: next.map(|(table, _)| table),
                };
                intervals.push(Read { interval, row });
            }
        }
        Ok(intervals)
    }

    /// Adds the S that ends with `newest` to `rows`, or says why there is none. `record` is scratch.
    fn encode(
        &mut self,
        key: &str,
        newest: &Found,
        record: &mut Record,
        rows: &mut Vec<f32>,
    ) -> Result<Option<Shortfall>> {
        let manifest = self.served.manifest();
        let Some(json) = &newest.json else { return Ok(Some(Shortfall::Missing)) };
        let read = record.read_json(json.as_bytes());
        let encoded = match &manifest.details.side_window {
            None => read.and_then(|()| manifest.side.encode(record, rows)),
            Some(window) => {
                let earlier = self.store.rows_before(key, newest.from, window.length() - 1)?;
                let times: Vec<i64> =
                    earlier.iter().map(|row| row.time).chain([newest.from]).collect();
                if let Some(shortfall) = window.shortfall(&times) {
                    return Ok(Some(shortfall));
                }
                let earlier = earlier.iter().map(|row| &*row.json);
                read.and_then(|()| assemble(window, earlier, record))
                    .and_then(|series| manifest.side.encode(&series, rows))
            }
        };
        Ok(encoded
            .inspect_err(|error| self.report_unusable(error))
            .err()
            .map(|_| Shortfall::Missing))
    }

    /// Counts each, and logs ever fewer.
    fn report_unusable(&self, error: &sidewire_data::Error) {
        if (self.metrics.unusable_side_rows.inc() + 1).is_power_of_two() {
            tracing::warn!("the bundle {} answers without S: {error}", self.served.id());
        }
    }
}

fn assemble<'a>(
    window: &SideWindow,
    earlier: impl Iterator<Item = &'a str>,
    newest: &Record,
) -> sidewire_data::Result<Record> {
    // Records that share their columns are read several times faster than new ones.
    let read = |json: &str| {
        let mut record = newest.clone();
        record.read_json(json.as_bytes()).map(|()| record)
    };
    let earlier = earlier.map(read).collect::<Result<Vec<_>, _>>()?;
    window.assemble(earlier.iter(), newest)
}
