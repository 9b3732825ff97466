use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::Path,
};

use crate::{
    Columns, Error, Format, ReadOptions, Record, Result,
    formats::{self, Records},
    record::Source,
};

/// UTF-8, or UTF-16 that starts with a byte-order mark.
fn decoded(bytes: Box<dyn Read + Send>) -> formats::Text {
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    BufReader::with_capacity(
        1 << 16,
        Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes)),
    )
}

/// The text of a small file, such as settings.
pub fn read_text(path: &Path) -> Result<String> {
    let text = File::open(path).and_then(|file| io::read_to_string(decoded(Box::new(file))));
    text.map_err(|error| Error::new(path.display(), error))
}

/// The records of a file or of standard input, one at a time and in bounded memory.
///
/// A bad row is an `Err` item, and the rows after it still follow.
pub struct Reader {
    name: String,
    columns: Option<Columns>,
    records: Records,
    live: bool,
}

impl Reader {
    /// Opens `path`. `-` is JSON Lines on standard input.
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        Self::start(path, options, false, None)
    }

    /// Whether `path` is standard input or a pipe, which cannot be read again.
    pub fn is_pipe(path: &Path) -> bool {
        path == Path::new("-")
            || path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
    }

    /// As [`Self::open`] for a text format, with the bytes of `path` coming from `bytes`.
    pub fn open_with(
        path: &Path,
        bytes: impl Read + Send + 'static,
        options: &ReadOptions,
    ) -> Result<Self> {
        Self::start(path, options, false, Some(Box::new(bytes)))
    }

    /// `whole` says that the caller keeps every record, so the memory limit applies at once.
    pub(crate) fn start(
        path: &Path,
        options: &ReadOptions,
        whole: bool,
        bytes: Option<Box<dyn Read + Send>>,
    ) -> Result<Self> {
        let piped = path == Path::new("-");
        let name = if piped { "standard input".to_owned() } else { path.display().to_string() };
        let source = Source {
            name: name.clone(),
            directory: path.parent().map(Path::to_owned),
            decimal: options.decimal,
            date_order: options.date_order,
            ..Source::default()
        };
        let lower = name.to_lowercase();
        let live = Self::is_pipe(path);
        let format =
            options.format.unwrap_or(match lower.trim_end_matches(".gz").rsplit('.').next() {
                Some("jsonl" | "ndjson" | "json") => Format::Jsonl,
                Some("npz") => Format::Npz,
                Some("parquet" | "pq") => Format::Parquet,
                Some("csv" | "tsv") => Format::Csv,
                _ if live => Format::Jsonl,
                _ => Format::Csv,
            });
        let file = || File::open(path).map_err(|error| Error::new(&name, error));
        let text = || -> Result<formats::Text> {
            let mut bytes: Box<dyn Read + Send> = match bytes {
                Some(bytes) => bytes,
                None if piped => Box::new(io::stdin()),
                None => Box::new(file()?),
            };
            if lower.ends_with(".gz") {
                bytes = Box::new(flate2::read::MultiGzDecoder::new(bytes));
            }
            Ok(decoded(bytes))
        };
        let (columns, records) = match format {
            Format::Csv => formats::csv::open(text()?, source, options)?,
            Format::Jsonl => (None, formats::json::open(text()?, source)),
            Format::Npz => formats::npz::open(path, source, options, whole)?,
            #[cfg(feature = "parquet")]
            Format::Parquet => formats::parquet::open(file()?, source, options)?,
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => {
                let error = Error::new(&name, "this slim program does not read Parquet");
                return Err(error.advise("Use the `sidewire` program, or CSV, JSON Lines or .npz"));
            }
        };
        Ok(Self { name, columns, records, live })
    }

    /// The input's name, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the input is a pipe, which cannot be read again.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The header's columns. JSON Lines has no header.
    pub fn columns(&self) -> Option<&Columns> {
        self.columns.as_ref()
    }

    /// Fails at once if the header lacks one of `names`.
    pub fn require<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let Some(columns) = &self.columns else { return Ok(()) };
        let found = names.into_iter().try_for_each(|name| columns.position(name).map(drop));
        found.map_err(|cause| Error::new(&self.name, cause))
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.records.next()
    }
}
