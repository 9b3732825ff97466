//! From a file or a pipe to samples.

use std::{collections::BTreeSet, path::Path};

use sidewire_data::{BadRowCount, Columns, KeyColumns, Reader, Record, Result, Windows};
use tokio_util::sync::CancellationToken;

use super::open_line::{LastCells, Writer};
use crate::{
    model::Model,
    options::Options,
    spool::{FileProgress, OpenLine, Prefix},
};

pub(super) struct Input {
    reader: Reader,
    /// The readings in the order of time, where the file has them in another. They replace `reader`'s.
    sorted: Option<std::vec::IntoIter<Record>>,
    windows: Option<Windows>,
    pub(super) columns: KeyColumns,
    last_cells: LastCells,
    /// It is asked when a last line turns out to have no ending.
    writer: Box<dyn Fn() -> Writer + Send>,
    /// Of a file, up to the sample that `next` last gave.
    pub(super) progress: FileProgress,
    /// The rows so far, if samples are windows of a file's rows.
    pub(super) readings: Option<Prefix>,
    /// So many samples have been taken before, so their lines are not judged again.
    pub(super) taken_before: u64,
    /// Whether it ended before a line that may be half written.
    pub(super) holds_a_line: bool,
}

impl Input {
    /// A pipe ends once `stop` is cancelled, after the lines that have been read from it.
    pub(super) fn open(
        path: &Path,
        options: &Options,
        model: &Model,
        stop: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let reader = match model.pcm(options)? {
            Some(pcm) => sidewire_service::open_pcm(path, pcm, &options.read, stop)?,
            None => sidewire_service::open_input(path, &options.read, stop)?,
        };
        let growing = Reader::can_grow(path, &options.read).then(|| path.to_owned());
        let writer = move || growing.as_deref().map_or(Writer::Finished, Writer::of);
        let mut input = Self::new(reader, options, model, writer)?;
        if let Some(windows) = &input.windows {
            input.sorted = windows.sorted_readings(path, &options.read)?.map(Vec::into_iter);
        }
        Ok(input)
    }

    pub(super) fn new(
        reader: Reader,
        options: &Options,
        model: &Model,
        writer: impl Fn() -> Writer + Send + 'static,
    ) -> anyhow::Result<Self> {
        let columns = options.key_columns();
        let used = || model.manifest.x.columns().chain(columns.names());
        reader.require(used())?;
        // A time may be two columns.
        let halves = used().flat_map(|name| name.split(','));
        let last_cells =
            LastCells::new(Columns::new(used().chain(halves).collect::<BTreeSet<_>>()));

        let windows = model.window(options)?.map(|shape| {
            let by_key = columns.key.iter().cloned().collect();
            model.manifest.windows(shape, by_key, columns.time.clone(), options.read.max_gap)
        });
        Ok(Self {
            readings: (windows.is_some() && !reader.is_live()).then(Prefix::default),
            reader,
            sorted: None,
            windows,
            columns,
            last_cells,
            writer: Box::new(writer),
            progress: FileProgress::default(),
            taken_before: 0,
            holds_a_line: false,
        })
    }

    pub(super) fn is_live(&self) -> bool {
        self.reader.is_live()
    }

    pub(super) fn name(&self) -> &str {
        self.reader.name()
    }

    pub(super) fn header(&self) -> Option<&[String]> {
        self.reader.columns().map(|header| header.names())
    }

    pub(super) fn bad_rows(&self) -> BadRowCount {
        self.reader.bad_rows()
    }

    /// Waits for the next sample.
    pub(super) fn next(&mut self) -> Option<Result<Record>> {
        std::iter::from_fn(|| self.step()).find_map(Result::transpose)
    }

    /// Waits for the next row, and gives the sample that it completes, if there is one.
    pub(super) fn step(&mut self) -> Option<Result<Option<Record>>> {
        Some(self.next_row()?.and_then(|row| self.take(row)))
    }

    fn take(&mut self, row: Record) -> Result<Option<Record>> {
        let open_line = self.reader.is_at_an_open_line().then(|| OpenLine {
            before: self.progress.fingerprint,
            ends_in_a_used_cell: self.last_cells.is_used(&row),
        });
        self.readings = self.readings.map(|readings| readings.and(&row));
        let sample = match &mut self.windows {
            Some(windows) => windows.push(row)?,
            None => Some(row),
        };
        if let (Some(sample), false) = (&sample, self.is_live()) {
            self.progress.advance(sample);
            self.progress.open_line = open_line;
            self.progress.readings = self.readings;
        }
        Ok(sample)
    }

    fn next_row(&mut self) -> Option<Result<Record>> {
        if let Some(sorted) = &mut self.sorted {
            return sorted.next().map(Ok);
        }
        let row = self.reader.next()?;
        let is_new = !self.is_live() && self.progress.samples >= self.taken_before;
        if is_new && self.reader.is_at_an_open_line() && !self.takes_open_line(&row) {
            self.holds_a_line = true;
            return None;
        }
        if let (Ok(row), false) = (&row, self.is_live()) {
            self.last_cells.note(row);
        }
        Some(row)
    }

    fn takes_open_line(&self, row: &Result<Record>) -> bool {
        let looks_whole = row.as_ref().is_ok_and(|row| self.last_cells.looks_whole(row));
        let lacks_cells = row.as_ref().is_ok_and(|row| self.last_cells.lacks_cells(row));
        let is_taken = match (self.writer)() {
            Writer::Finished => true,
            Writer::Quiet => !lacks_cells,
            Writer::Recent => looks_whole,
            Writer::Active => false,
        };
        if let (true, Ok(row), false) = (is_taken, row, looks_whole) {
            tracing::warn!(
                "{row}: the line has no ending. Nothing is writing the file, so it is taken as it is"
            );
        }
        is_taken
    }
}
