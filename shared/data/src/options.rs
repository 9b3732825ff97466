use bytesize::ByteSize;
use clap::ValueEnum;

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Delimited text with a header
    Csv,
    /// One JSON object a line
    Jsonl,
    /// A NumPy archive, whose arrays are the columns
    Npz,
    /// Apache Parquet
    Parquet,
}

/// The decimal mark, which settles numbers such as `1,234`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// The order that settles dates such as `01/02/2024`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    /// Day first
    Dmy,
    /// Month first
    Mdy,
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
    /// Decimal mark, for numbers such as 1,234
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

impl ReadOptions {
    pub(crate) fn over_memory_limit(&self, place: &str) -> crate::Error {
        let limit = self.memory_limit;
        crate::Error::new(place, format!("it unpacks to more than the memory limit of {limit}"))
            .advise("Use fewer rows, or raise --memory-limit")
    }
}
