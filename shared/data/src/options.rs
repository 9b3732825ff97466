//! What a user can say about a file.

use std::{path::Path, time::Duration};

use bytesize::ByteSize;
use clap::ValueEnum;

use crate::{
    bad_rows::BadRows,
    error::Error,
    time::{DateOrder, TimeUnit, Zone},
};

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Delimited text with a header
    Csv,
    /// One JSON object a line, or one array of objects
    Jsonl,
    /// A NumPy archive, whose arrays are the columns
    Npz,
    /// Apache Parquet
    Parquet,
}

impl Format {
    /// What a file's ending says, before any `.gz`.
    pub fn by_ending(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "npz" => Some(Self::Npz),
            "parquet" | "pq" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Csv),
            _ => None,
        }
    }
}

/// The decimal mark, which settles numbers such as `1,234`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// What a user can say about a file that does not say it itself.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Reading files")]
pub struct ReadOptions {
    /// File format [default: by the file's ending]
    #[arg(long)]
    pub format: Option<Format>,
    /// Character between CSV cells [default: found from the first rows]
    #[arg(long, value_name = "CHAR")]
    pub delimiter: Option<char>,
    /// Line of a CSV file that holds the column names [default: found from the first rows]
    #[arg(long, value_name = "LINE")]
    pub header_line: Option<u64>,
    /// Decimal mark, for numbers such as 1,234 and 1.234
    #[arg(long)]
    pub decimal: Option<Decimal>,
    /// Order of day and month, for dates such as 01/02/2024
    #[arg(long)]
    pub date_order: Option<DateOrder>,
    /// Refuse a file that unpacks to more than this, where it must be held whole
    #[arg(long, value_name = "SIZE", default_value = "4GiB", env = "SIDEWIRE_MEMORY_LIMIT")]
    pub memory_limit: ByteSize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            format: None,
            delimiter: None,
            header_line: None,
            decimal: None,
            date_order: None,
            memory_limit: ByteSize::gib(4),
        }
    }
}

/// [`ReadOptions`], and all else that a user can say about an input.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading files")]
#[non_exhaustive]
pub struct InputOptions {
    /// The format and the dialect.
    #[command(flatten)]
    pub read: ReadOptions,
    /// Line of a CSV file where the data starts, after rows of units [default: after the header]
    #[arg(long, value_name = "LINE")]
    pub data_line: Option<u64>,
    /// Names for the columns of a CSV file that has no header
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "header_line")]
    pub columns: Vec<String>,
    /// Each CSV row starts with a name that the header has no cell for, as R writes it
    #[arg(long)]
    pub row_names: bool,
    /// Sheet of a workbook that has several
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// More values that mean "no value", such as unavailable,-200. A bundle remembers them
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// What happens at a row that cannot be read [default: stop, or skip on a pipe]
    #[arg(long, env = "SIDEWIRE_BAD_ROWS")]
    pub bad_rows: Option<BadRows>,
    /// Zone of times that name none, such as Europe/Berlin or -05:00 [default: UTC]
    #[arg(long, allow_hyphen_values = true, env = "SIDEWIRE_ZONE")]
    pub zone: Option<Zone>,
    /// Unit of times that are numbers [default: Unix time, with the unit that its size suggests]
    #[arg(long, value_name = "UNIT", conflicts_with = "time_format")]
    pub time_unit: Option<TimeUnit>,
    /// How times are spelt, as for strptime, such as '%y%m%d %H%M'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// No window spans a longer pause between two readings [default: from their usual pace]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub max_gap: Option<Duration>,
}

impl From<&ReadOptions> for InputOptions {
    fn from(read: &ReadOptions) -> Self {
        Self { read: read.clone(), ..Self::default() }
    }
}

/// Fails if `bytes` of `place` are more than `limit`.
pub(crate) fn check_memory(limit: ByteSize, bytes: u64, place: &str) -> Result<(), Error> {
    if bytes <= limit.as_u64() {
        return Ok(());
    }
    let error = Error::fatal(place, format!("it unpacks to more than the memory limit of {limit}"));
    Err(error.advise("Use fewer rows, or raise --memory-limit"))
}
