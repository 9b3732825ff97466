//! From a file or a pipe to rows that f can read.

use std::{path::Path, sync::Arc};

use sidewire_data::{KeyColumns, Reader, Record, Result, Time, Windows};
use sidewire_proto::Samples;

use crate::{Options, model::Model};

/// Samples of one model, not yet through f.
pub(crate) struct Group {
    pub(crate) model: Arc<Model>,
    rows: Vec<f32>,
    times: Vec<i64>,
    keys: Vec<String>,
    /// Of the input, up to the last of these samples.
    pub(crate) fingerprint: u64,
}

impl Group {
    pub(crate) fn new(model: Arc<Model>) -> Self {
        Self { model, rows: Vec::new(), times: Vec::new(), keys: Vec::new(), fingerprint: 0 }
    }

    pub(crate) fn count(&self) -> usize {
        self.times.len()
    }

    /// Adds `next` at the end if it has the same model, or else returns it.
    pub(crate) fn append(&mut self, next: Self) -> Option<Self> {
        if !Arc::ptr_eq(&self.model, &next.model) {
            return Some(next);
        }
        self.rows.extend(next.rows);
        self.times.extend(next.times);
        self.keys.extend(next.keys);
        self.fingerprint = next.fingerprint;
        None
    }

    /// Runs f. The samples are numbered from `first_seq`.
    pub(crate) fn encode(self, first_seq: u64) -> sidewire_model::Result<Samples> {
        let Self { model, rows, times, keys, .. } = self;
        let codes = model.encoder.codes(&rows, model.rung)?;
        Ok(Samples {
            first_seq,
            bundle: model.manifest.id.0,
            k: model.rung.k() as u32,
            codes,
            times,
            keys,
        })
    }
}

pub(crate) struct Input {
    reader: Reader,
    windows: Option<Windows>,
    columns: KeyColumns,
    fingerprint: u64,
}

impl Input {
    pub(crate) fn open(path: &Path, options: &Options, model: &Model) -> anyhow::Result<Self> {
        let (reader, columns) = (Reader::open(path, &options.read)?, options.key_columns());
        reader.require(model.manifest.x.columns().chain(columns.names()))?;
        let windows = model
            .windows(options)?
            .map(|(shape, cut)| Windows::new(shape, cut, columns.key.iter().cloned().collect()));
        Ok(Self { reader, windows, columns, fingerprint: 0 })
    }

    pub(crate) fn is_live(&self) -> bool {
        self.reader.is_live()
    }

    pub(crate) fn name(&self) -> &str {
        self.reader.name()
    }

    /// Waits for the next sample.
    pub(crate) fn next(&mut self) -> Option<Result<Record>> {
        let windows = &mut self.windows;
        let cut = |row: Result<Record>| match windows {
            Some(windows) => row.and_then(|reading| windows.push(reading)).transpose(),
            None => Some(row),
        };
        let sample = self.reader.find_map(cut)?;
        if let (Ok(record), false) = (&sample, self.reader.is_live()) {
            self.fingerprint = record.fingerprint(self.fingerprint);
        }
        Some(sample)
    }

    /// Passes over `count` samples, and returns their fingerprint if they are all there.
    pub(crate) fn skip(&mut self, count: u64) -> Option<u64> {
        (0..count).try_for_each(|_| self.next()?.ok().map(drop))?;
        Some(self.fingerprint)
    }

    /// Adds the sample that `next` last gave. On an error, `group` is left as it was.
    pub(crate) fn add(&self, record: &Record, group: &mut Group) -> Result<()> {
        let (key, time) = (self.columns.key(record)?, self.columns.sample_time(record)?);
        group.model.manifest.x.encode(record, &mut group.rows)?;
        group.keys.extend(key.map(|key| key.into_owned()));
        group.times.push(time.unwrap_or_else(Time::now).millis());
        group.fingerprint = self.fingerprint;
        Ok(())
    }
}
