//! The one way into any file.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use crate::{
    bad_rows::{BadRowCount, BadRows},
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    formats::{
        self, Opened,
        pcm::Pcm,
        text::{Arrival, decoded},
    },
    options::{Format, InputOptions, ReadOptions},
    record::Record,
};

type Bytes = Box<dyn Read + Send>;

/// The text of a small file, such as settings.
pub fn read_text(path: &Path) -> Result<String> {
    let text = File::open(path).and_then(|file| io::read_to_string(decoded(Box::new(file))));
    text.map_err(|error| Error::new(path.display(), error))
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

/// The records of a file or of standard input, one at a time and in bounded memory.
///
/// A bad row is an `Err` item, and the rows after it still follow.
pub struct Reader {
    name: String,
    opened: Opened,
    live: bool,
    bad_rows: BadRows,
}

impl Reader {
    /// Opens `path`. `-` is JSON Lines on standard input.
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        Self::open_with(path, &options.into())
    }

    /// As [`Self::open`], with all that a user can say about the file.
    pub fn open_with(path: &Path, options: &InputOptions) -> Result<Self> {
        Self::start(path, options, false, None)
    }

    /// As [`Self::open_with`] for a text format, with the bytes of `path` coming from `bytes`. They
    /// may be slow to come, so no row waits for a later one.
    pub fn open_stream(
        path: &Path,
        bytes: impl Read + Send + 'static,
        options: &InputOptions,
    ) -> Result<Self> {
        Self::start(path, options, false, Some(Box::new(bytes)))
    }

    /// The clips in raw PCM, with the bytes of `path` coming from `bytes`.
    pub fn open_pcm(
        path: &Path,
        bytes: impl Read + Send + 'static,
        pcm: Pcm,
        options: &InputOptions,
    ) -> Self {
        let name = name_of(path);
        let live = Self::is_pipe(path);
        let opened =
            formats::pcm::open(Box::new(bytes), FileContext::new(&name, path, options), pcm);
        let bad_rows = options.bad_rows.unwrap_or(if live { BadRows::Skip } else { BadRows::Stop });
        Self { name, opened, live, bad_rows }
    }

    /// The caller keeps every record, so the memory limit applies at once.
    pub(crate) fn for_a_table(path: &Path, options: &InputOptions) -> Result<Self> {
        Self::start(path, options, true, None)
    }

    /// Whether `path` is standard input or a pipe, which cannot be read again.
    pub fn is_pipe(path: &Path) -> bool {
        path == Path::new("-")
            || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
    }

    /// Whether the file at `path` is uncompressed text, to which rows can be added.
    pub fn can_grow(path: &Path, options: &InputOptions) -> bool {
        let format = options.read.format.or_else(|| Format::by_ending(path));
        matches!(format, None | Some(Format::Csv | Format::Jsonl))
            && !["gz", "xlsx", "xlsm"].iter().any(|ending| has_ending(path, ending))
    }

    fn start(
        path: &Path,
        options: &InputOptions,
        whole: bool,
        bytes: Option<Bytes>,
    ) -> Result<Self> {
        let piped = path == Path::new("-");
        let name = name_of(path);
        let context = FileContext::new(&name, path, options);
        let live = Self::is_pipe(path);
        let arrival =
            if (live || bytes.is_some()) && !whole { Arrival::Gradual } else { Arrival::AtOnce };
        let text = || -> Result<_> {
            let mut bytes: Bytes = match bytes {
                Some(bytes) => bytes,
                None if piped => Box::new(io::stdin()),
                None => Box::new(File::open(path).map_err(|error| Error::new(&name, error))?),
            };
            if has_ending(path, "gz") {
                bytes = Box::new(flate2::read::MultiGzDecoder::new(bytes));
            }
            Ok(decoded(bytes))
        };

        let opened = match options.read.format.or_else(|| Format::by_ending(path)) {
            Some(Format::Csv) => formats::csv::open(text()?, arrival, context, options)?,
            Some(Format::Jsonl) => formats::json::open(text()?, context)?,
            Some(Format::Npz) => formats::npz::open(path, context, options, whole)?,
            Some(Format::Parquet) => formats::parquet::open(path, context, options)?,
            None if path.is_dir() => formats::parquet::open(path, context, options)?,
            None if has_ending(path, "xlsx") || has_ending(path, "xlsm") => {
                formats::xlsx::open(path, context, options)?
            }
            None if has_ending(path, "xls") || has_ending(path, "ods") => {
                let error = Error::new(&name, "this kind of spreadsheet is not read");
                return Err(
                    error.advise("Save it as .xlsx or CSV, or pass --format csv if it is text")
                );
            }
            None if live => formats::json::open(text()?, context)?,
            None => formats::csv::open(text()?, arrival, context, options)?,
        };
        let bad_rows =
            options.bad_rows.unwrap_or(if live && !whole { BadRows::Skip } else { BadRows::Stop });
        Ok(Self { name, opened, live, bad_rows })
    }

    /// The input's name, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the input is a pipe, which cannot be read again.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The header's columns. JSON has no header.
    pub fn columns(&self) -> Option<&Columns> {
        self.opened.columns.as_ref()
    }

    /// Whether the last item came from a line that had no ending, and so may be half written.
    pub fn is_at_an_open_line(&self) -> bool {
        self.opened.open_line.is_reached()
    }

    /// Applies `--bad-rows` to this input's errors, and to those that its rows cause later.
    pub fn bad_rows(&self) -> BadRowCount {
        BadRowCount::new(&self.name, self.bad_rows)
    }

    /// The reader that applies `--bad-rows` itself, to rows that cannot be split into cells.
    pub fn without_bad_rows(mut self) -> Self {
        let mut bad_rows = self.bad_rows();
        let records = self.opened.records.filter_map(move |record| match record {
            Ok(record) => Some(Ok(record)),
            Err(error) => bad_rows.pass(error).err().map(Err),
        });
        self.opened.records = Box::new(records);
        self
    }

    /// Fails at once if the header lacks one of `names`.
    pub fn require<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let Some(columns) = self.columns() else { return Ok(()) };
        let mut single = names.into_iter().filter(|name| columns.date_and_clock(name).is_none());
        let found = single.try_for_each(|name| columns.position(name).map(drop));
        found.map_err(|cause| Error::new(&self.name, cause))
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.opened.records.next()
    }
}
