//! One reader for each file format.

use std::io::{BufReader, Read};

use crate::{Columns, Record, Result};

pub(crate) mod csv;
pub(crate) mod json;
pub(crate) mod npz;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;

pub(crate) type Text = BufReader<Box<dyn Read + Send>>;
pub(crate) type Records = Box<dyn Iterator<Item = Result<Record>> + Send>;
/// The header's columns, and the rows.
type Opened = (Option<Columns>, Records);

const RECORD_TOO_LONG: &str = "the record is longer than the limit of 16 MiB";
