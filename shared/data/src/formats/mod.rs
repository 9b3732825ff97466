//! One reader for each file format.

use crate::{columns::Columns, error::Result, record::Record};

pub(crate) mod csv;
pub(crate) mod json;
pub(crate) mod npz;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
pub(crate) mod pcm;
#[cfg(not(all(feature = "parquet", feature = "xlsx")))]
pub(crate) mod slim;
pub(crate) mod text;
mod typed_time;
#[cfg(feature = "xlsx")]
pub(crate) mod xlsx;

#[cfg(not(feature = "parquet"))]
pub(crate) use slim as parquet;
#[cfg(not(feature = "xlsx"))]
pub(crate) use slim as xlsx;

const RECORD_TOO_LONG: &str = "the record is longer than the limit of 16 MiB";

pub(crate) struct Opened {
    /// The header's, if there is one.
    pub(crate) columns: Option<Columns>,
    pub(crate) records: Box<dyn Iterator<Item = Result<Record>> + Send>,
    pub(crate) open_line: text::OpenLine,
}

impl Opened {
    /// For a format that has no lines.
    fn new(
        columns: Option<Columns>,
        records: impl Iterator<Item = Result<Record>> + Send + 'static,
    ) -> Self {
        Self { columns, records: Box::new(records), open_line: text::OpenLine::default() }
    }
}
