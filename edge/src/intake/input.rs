//! From a file or a pipe to rows that f can read.

use std::{path::Path, sync::Arc};

use sidewire_data::{KeyColumns, Reader, Record, Result, Time, Windows};
use sidewire_model::Suspect;
use sidewire_service::delivery::{Batch, Codes};
use tokio_util::sync::CancellationToken;

use crate::{
    model::Model,
    options::Options,
    spool::{FileProgress, Placement},
};

/// Consecutive samples of one model, not yet through f.
pub(super) struct Group {
    pub(super) model: Arc<Model>,
    pub(super) placement: Placement,
    rows: Vec<f32>,
    times: Vec<i64>,
    keys: Vec<String>,
    suspects: Vec<Option<Suspect>>,
}

/// The placement of two stretches of samples together, if the second follows the `count` of the first.
pub(super) fn joined(first: Placement, count: usize, second: Placement) -> Option<Placement> {
    match (first, second) {
        (Placement::Reread(a), Placement::Reread(b)) => (a + count as u64 == b).then_some(first),
        (Placement::Live, Placement::Live) | (Placement::File(_), Placement::File(_)) => {
            Some(second)
        }
        _ => None,
    }
}

impl Group {
    pub(super) fn new(model: Arc<Model>, placement: Placement) -> Self {
        Self {
            model,
            placement,
            rows: Vec::new(),
            times: Vec::new(),
            keys: Vec::new(),
            suspects: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.times.len()
    }

    /// Adds `next` at the end if it follows on with the same model, or else returns it.
    pub(super) fn append(&mut self, next: Self) -> Option<Self> {
        let placement = joined(self.placement, self.count(), next.placement);
        let Some(placement) = placement.filter(|_| Arc::ptr_eq(&self.model, &next.model)) else {
            return Some(next);
        };
        self.placement = placement;
        self.rows.extend(next.rows);
        self.times.extend(next.times);
        self.keys.extend(next.keys);
        self.suspects.extend(next.suspects);
        None
    }

    /// Runs f.
    pub(super) fn encode(self) -> sidewire_model::Result<Batch> {
        let Self { model, rows, times, keys, mut suspects, .. } = self;
        if suspects.iter().all(Option::is_none) {
            suspects.clear();
        }
        let codes =
            Codes { k: model.rung.k() as u32, bytes: model.encoder.codes(&rows, model.rung)? };
        Ok(Batch { keys, suspects, ..Batch::new(model.origin, codes, times) })
    }
}

pub(super) struct Input {
    reader: Reader,
    windows: Option<Windows>,
    columns: KeyColumns,
    /// Of a file, up to the sample that `next` last gave.
    progress: FileProgress,
}

impl Input {
    /// A pipe ends once `stop` is cancelled, after the lines that have been read from it.
    pub(super) fn open(
        path: &Path,
        options: &Options,
        model: &Model,
        stop: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let reader = sidewire_service::open_input(path, &options.read, stop)?;
        let columns = options.key_columns();
        reader.require(model.manifest.x.columns().chain(columns.names()))?;
        let by_key = columns.key.iter().cloned().collect();
        let cut = model.manifest.x.readings();
        let windows = model.window(options)?.map(|shape| Windows::new(shape, cut, by_key));
        Ok(Self { reader, windows, columns, progress: FileProgress::default() })
    }

    pub(super) fn is_live(&self) -> bool {
        self.reader.is_live()
    }

    pub(super) fn name(&self) -> &str {
        self.reader.name()
    }

    pub(super) fn progress(&self) -> FileProgress {
        self.progress
    }

    /// Waits for the next sample.
    pub(super) fn next(&mut self) -> Option<Result<Record>> {
        let windows = &mut self.windows;
        let cut = |row: Result<Record>| match windows {
            Some(windows) => row.and_then(|reading| windows.push(reading)).transpose(),
            None => Some(row),
        };
        let sample = self.reader.find_map(cut)?;
        if let (Ok(record), false) = (&sample, self.reader.is_live()) {
            self.progress.samples += 1;
            self.progress.fingerprint = record.fingerprint(self.progress.fingerprint);
        }
        Some(sample)
    }

    /// Passes over samples up to `taken`, and says whether they are the ones that it describes.
    pub(super) fn skip_to(&mut self, taken: FileProgress) -> bool {
        while self.progress.samples < taken.samples && matches!(self.next(), Some(Ok(_))) {}
        self.progress == taken
    }

    /// Adds the sample that `next` last gave. On an error, `group` is left as it was.
    pub(super) fn add(&self, record: &Record, group: &mut Group) -> Result<()> {
        let key = self.columns.key(record)?;
        let time = self.columns.sample_time(record)?;
        let suspect = group.model.manifest.x.encode_and_judge(record, &mut group.rows)?;
        group.suspects.push(suspect);
        group.keys.extend(key.map(|key| key.into_owned()));
        group.times.push(time.unwrap_or_else(Time::now).millis());
        if let Placement::File(taken) = &mut group.placement {
            *taken = self.progress;
        }
        Ok(())
    }
}
