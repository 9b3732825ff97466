//! Cuts windows from a stream of readings.

use std::{collections::HashMap, path::Path, time::Duration};

use lru::LruCache;

use crate::{
    error::{Error, Result},
    keys::KeyColumns,
    missing::MissingValues,
    options::InputOptions,
    pace::{USUAL_STEPS, usual_step},
    reader::Reader,
    record::Record,
    shape::WindowShape,
    table::Table,
    time::Time,
    value::Value,
};

mod series;

use series::{Progress, Series};

/// The numbers that a stream's open windows hold, at most. Past it, the idlest keys are freed.
const MOST_NUMBERS: usize = 1 << 23;
/// What a key costs besides its text and its readings, in numbers.
const KEY_OVERHEAD: usize = 64;

/// The values of the columns that keep series apart.
type Owner = Vec<String>;

/// Turns readings into windows. A window is its last reading's record, with the whole series
/// in each of the cut columns.
#[derive(Debug)]
pub struct Windows {
    shape: WindowShape,
    columns: Vec<String>,
    by: Vec<String>,
    clock: KeyColumns,
    max_gap: Option<Duration>,
    missing: MissingValues,
    /// For each column, the unit that its first reading with one had.
    units: Vec<Option<String>>,
    /// The most recently used first.
    series: LruCache<Owner, Series>,
    /// What `series` holds in all, and the most that it may.
    numbers: usize,
    most_numbers: usize,
    /// How often each of these has happened, so that ever fewer are logged.
    gaps: u64,
    steps_back: u64,
    freed: u64,
}

fn cost(owner: &Owner) -> usize {
    KEY_OVERHEAD + owner.iter().map(|part| part.len() / 4).sum::<usize>()
}

/// Counts an event, and says whether to log it.
fn is_notable(count: &mut u64) -> bool {
    *count += 1;
    count.is_power_of_two() && count.ilog2().is_multiple_of(3)
}

impl Windows {
    /// Cuts `columns`, keeping apart the readings that differ in any column of `by`.
    pub fn new(shape: WindowShape, columns: Vec<String>, by: Vec<String>) -> Self {
        Self {
            shape,
            units: vec![None; columns.len()],
            columns,
            by,
            clock: KeyColumns::default(),
            max_gap: None,
            missing: MissingValues::default(),
            series: LruCache::unbounded(),
            numbers: 0,
            most_numbers: MOST_NUMBERS,
            gaps: 0,
            steps_back: 0,
            freed: 0,
        }
    }

    /// With a column of times, windows run forward and span no pause longer than `max_gap`. Without
    /// that limit, it follows from the readings' usual pace.
    pub fn in_time(self, time: Option<String>, max_gap: Option<Duration>) -> Self {
        Self { clock: KeyColumns { key: None, time }, max_gap, ..self }
    }

    /// Reads with these missing values, besides those of the readings' file.
    pub fn with_missing(self, missing: MissingValues) -> Self {
        Self { missing, ..self }
    }

    fn owner(&self, record: &Record) -> Result<Owner> {
        self.by.iter().map(|column| Ok(record.cell(column)?.key()?.into_owned())).collect()
    }

    fn reading(&mut self, record: &Record) -> Result<Vec<f32>> {
        let mut reading = Vec::with_capacity(self.columns.len());
        for (column, unit) in self.columns.iter().zip(&mut self.units) {
            let cell = record.cell(column)?.with_missing(&self.missing);
            // Only a series that starts with a unit has one: a stray `12x` later on is a bad row.
            if self.series.is_empty() && unit.is_none() {
                *unit = cell.unit().map(str::to_owned);
            }
            reading.push(cell.number_in(unit.as_deref())?.unwrap_or(f64::NAN) as f32);
        }
        Ok(reading)
    }

    /// Takes one reading, and returns the window that it completes, if any.
    pub fn push(&mut self, mut record: Record) -> Result<Option<Record>> {
        let reading = self.reading(&record)?;
        let owner = self.owner(&record)?;
        let time = self.clock.sample_time(&record)?.map(Time::millis);

        let series = self.series.get_or_insert_mut_ref(&owner, || {
            self.numbers += cost(&owner);
            Series::default()
        });
        self.numbers -= series.size();
        if time < series.times.back().copied() {
            *series = Series::default();
            if is_notable(&mut self.steps_back) {
                tracing::warn!(
                    "{record}: its time is earlier than the reading before it, so the window starts \
                     again ({} such so far). A stream must be in the order of time",
                    self.steps_back
                );
            }
        }
        let max_gap = self.max_gap.map(|gap| gap.as_millis().try_into().unwrap_or(i64::MAX));
        let progress = series.push(&reading, time, self.shape, max_gap);
        self.numbers += series.size();

        if progress == Progress::Window {
            for (channel, column) in self.columns.iter().enumerate() {
                let index =
                    record.columns().position(column).map_err(|e| Error::new(&record, e))?;
                let values = series.values.iter().skip(channel).step_by(reading.len()).copied();
                record.values[index] = Value::array(vec![self.shape.length], values.collect());
            }
        }
        if progress == Progress::Gap && is_notable(&mut self.gaps) {
            tracing::warn!(
                "{record}: its window would span a gap in time, so it starts again after the gap \
                 ({} such so far). See --max-gap",
                self.gaps
            );
        }
        self.free_idle_keys();
        Ok((progress == Progress::Window).then_some(record))
    }

    fn free_idle_keys(&mut self) {
        while self.numbers > self.most_numbers
            && self.series.len() > 1
            && let Some((owner, series)) = self.series.pop_lru()
        {
            self.numbers -= cost(&owner) + series.size();
            if is_notable(&mut self.freed) {
                tracing::warn!(
                    "open windows fill their memory, so the idlest keys lose theirs ({} so far)",
                    self.freed
                );
            }
        }
    }

    /// The steps from each of `records` to the next of its series, in milliseconds. A reading whose
    /// key or time cannot be read is left to [`Self::push`].
    fn steps<R: std::borrow::Borrow<Record>>(
        &self,
        records: impl Iterator<Item = R>,
    ) -> impl Iterator<Item = i64> {
        let mut latest: HashMap<Owner, Time> = HashMap::new();
        records.filter_map(move |record| {
            let time = self.clock.sample_time(record.borrow()).ok()??;
            let before = latest.insert(self.owner(record.borrow()).ok()?, time)?;
            Some(time.millis() - before.millis())
        })
    }

    /// Sorts the readings by time, unless each series is in order already.
    fn put_in_order(&self, table: &mut Table) {
        let steps: Vec<i64> = self.steps(table.records.iter()).collect();
        if steps.iter().all(|&step| step >= 0) {
            return;
        }
        tracing::info!("{}: the readings are not in the order of time, and are sorted", table.name);
        let times =
            table.records.iter().map(|record| self.clock.sample_time(record).ok().flatten());
        let times: Vec<Option<Time>> = times.collect();
        let mut timed: Vec<_> = times.into_iter().zip(std::mem::take(&mut table.records)).collect();
        // Where the newest is first, so it is among readings that share a time.
        if steps.iter().map(|step| step.signum()).sum::<i64>() < 0 {
            timed.reverse();
        }
        timed.sort_by_key(|&(time, _)| time);
        table.records = timed.into_iter().map(|(_, record)| record).collect();
    }

    /// The readings of the file `path`, sorted, if they are out of order there. That takes the
    /// file's size in memory, so a file in order is left to be streamed, as is a pipe.
    pub fn sorted_readings(
        &self,
        path: &Path,
        options: &InputOptions,
    ) -> Result<Option<Vec<Record>>> {
        if self.clock.time.is_none() || Reader::is_pipe(path) {
            return Ok(None);
        }
        let mut reader = Reader::open_with(path, options)?;
        // A last line that is half written may have any time.
        let whole = std::iter::from_fn(|| reader.next().filter(|_| !reader.is_at_an_open_line()));
        if self.steps(whole.flatten()).all(|step| step >= 0) {
            return Ok(None);
        }
        let mut table = Table::read_with(path, options)?;
        self.put_in_order(&mut table);
        Ok(Some(table.records))
    }

    /// Replaces a table's readings with their windows.
    pub fn cut(self, table: &mut Table) -> Result<()> {
        self.cut_and_measure(table).map(drop)
    }

    /// As [`Self::cut`]. Returns the longest pause that a window could span, if readings have times.
    pub fn cut_and_measure(mut self, table: &mut Table) -> Result<Option<Duration>> {
        self.put_in_order(table);
        let usual = || usual_step(self.steps(table.records.iter()).collect());
        let by_pace = || usual().map(|step| Duration::from_millis((USUAL_STEPS * step) as u64));
        self.max_gap = self.max_gap.or_else(by_pace);
        // The table is within the memory limit already.
        self.most_numbers = usize::MAX;

        let readings = std::mem::take(&mut table.records).into_iter();
        table.records =
            readings.filter_map(|reading| self.push(reading).transpose()).collect::<Result<_>>()?;
        if table.records.is_empty() {
            return Err(Error::no_samples(&table.name, Some(self.shape)));
        }
        Ok(self.max_gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn readings(rows: impl Iterator<Item = (String, i64)>) -> Table {
        let row = |(key, second): (String, i64)| {
            vec![Value::text(&key), Value::Integer(1_700_000_000 + second), Value::Integer(second)]
        };
        Table::from_rows("log", &["key", "time", "level"], rows.map(row))
    }

    fn windows() -> Windows {
        let shape = WindowShape { length: 4, hop: 4 };
        Windows::new(shape, vec!["level".into()], vec!["key".into()])
            .in_time(Some("time".into()), None)
    }

    fn levels(window: &Record) -> Vec<f32> {
        window.cell("level").unwrap().array(&[4]).unwrap().into_owned()
    }

    #[test]
    fn windows_run_forward_and_start_again_after_a_gap() {
        let seconds = (0..6).chain(1000..1009);
        let expected =
            [[0., 1., 2., 3.], [1000., 1001., 1002., 1003.], [1004., 1005., 1006., 1007.]];
        let mut newest_first = readings(seconds.clone().rev().map(|second| ("a".into(), second)));
        let max_gap = windows().cut_and_measure(&mut newest_first).unwrap();
        assert_eq!(newest_first.records.iter().map(levels).collect::<Vec<_>>(), expected);
        assert_eq!(max_gap, Some(Duration::from_secs(4)));

        let mut stream = windows();
        let records =
            readings(seconds.chain([5, 4, 3, 2]).map(|second| ("a".into(), second))).records;
        let streamed = records.into_iter().filter_map(|record| stream.push(record).unwrap());
        assert_eq!(streamed.map(|window| levels(&window)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn idle_keys_are_freed_and_a_busy_one_keeps_its_window() {
        let mut stream = Windows { most_numbers: 1000, ..windows() };
        let key = |row: i64| if row % 5 == 0 { "busy".to_owned() } else { format!("trip {row}") };
        let records = readings((0..2000).map(|row| (key(row), row))).records;
        let count = records.into_iter().filter_map(|record| stream.push(record).unwrap()).count();
        assert_eq!(count, 100);
        assert!(stream.series.len() < 20, "{}", stream.series.len());
    }
}
