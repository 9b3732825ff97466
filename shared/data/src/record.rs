use std::{fmt, path::PathBuf, sync::Arc};

use crate::{Cell, Columns, DateOrder, Decimal, Error, Result};

/// Numbers with a shape, in row-major order. NaN marks a missing one.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The numbers.
    pub values: Vec<f32>,
}

/// What a file holds in one cell, before any meaning is given to it.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// Nothing.
    Missing,
    /// A whole number, kept exact because it may be a key.
    Integer(i64),
    /// A number.
    Number(f64),
    /// Text, without the spaces around it.
    Text(Box<str>),
    /// An array of numbers.
    Array(Box<Array>),
    /// A list of strings.
    Items(Box<[String]>),
}

impl Value {
    /// Text with its surrounding spaces removed. Empty text is a missing value.
    pub fn text(text: &str) -> Self {
        match text.trim() {
            "" => Self::Missing,
            text => Self::Text(text.into()),
        }
    }

    /// An array value.
    pub fn array(shape: Vec<usize>, values: Vec<f32>) -> Self {
        Self::Array(Box::new(Array { shape, values }))
    }

    fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 16,
            Self::Array(array) => 4 * array.values.len() + 80,
            Self::Items(items) => items.iter().map(|item| item.len() + 40).sum(),
            _ => 0,
        }
    }
}

/// What the records of one file share.
#[derive(Debug, Clone, Default)]
pub(crate) struct Source {
    pub(crate) name: String,
    /// Image paths are relative to this.
    pub(crate) directory: Option<PathBuf>,
    pub(crate) columns: Columns,
    pub(crate) decimal: Option<Decimal>,
    pub(crate) date_order: Option<DateOrder>,
    /// Each record lists its own columns, as in JSON, and may leave an empty one out.
    pub(crate) sparse: bool,
}

/// One row.
#[derive(Debug, Clone)]
pub struct Record {
    pub(crate) source: Arc<Source>,
    /// The line in a text file, the row from 1 in any other, or 0 for a lone record.
    pub(crate) row: u64,
    pub(crate) values: Vec<Value>,
    /// The side row that a join found.
    pub(crate) joined: Option<Arc<Record>>,
}

impl Record {
    pub(crate) fn new(source: &Arc<Source>, row: u64, values: Vec<Value>) -> Self {
        Self { source: Arc::clone(source), row, values, joined: None }
    }

    /// Reads one JSON object from the network. It may name no file. `place` names it in errors.
    pub fn from_json(json: &[u8], place: &str) -> Result<Self> {
        let source = Source { name: place.to_owned(), sparse: true, ..Source::default() };
        let mut record =
            Self { source: Arc::new(source), row: 0, values: Vec::new(), joined: None };
        record.read_json(json).map(|()| record)
    }

    /// Replaces a record from [`Self::from_json`] with another. That is faster than a new one when
    /// they have the same columns.
    pub fn read_json(&mut self, json: &[u8]) -> Result<()> {
        let (names, values) =
            crate::formats::json::object(json).map_err(|cause| Error::new(&self, cause))?;
        if names != self.source.columns.names() {
            Arc::make_mut(&mut self.source).columns = Columns::new(names);
        }
        self.values = values;
        Ok(())
    }

    /// The record's own columns.
    pub fn columns(&self) -> &Columns {
        &self.source.columns
    }

    /// The record that holds S: the joined side row, or else this one.
    pub fn side(&self) -> &Self {
        self.joined.as_deref().unwrap_or(self)
    }

    /// The cell in `column`, which must be there.
    pub fn cell<'a>(&'a self, column: &'a str) -> Result<Cell<'a>> {
        match self.source.columns.position(column) {
            Ok(index) => Ok(Cell { record: self, column, value: &self.values[index] }),
            Err(cause) if self.source.sparse => Err(Error::new(self, cause)),
            Err(cause) => Err(Error::new(&self.source.name, cause)),
        }
    }

    /// The cell in `column`, which a JSON record may leave out to say that it is missing.
    pub fn optional_cell<'a>(&'a self, column: &'a str) -> Result<Cell<'a>> {
        if self.source.sparse && !self.source.columns.contains(column) {
            return Ok(Cell { record: self, column, value: &Value::Missing });
        }
        self.cell(column)
    }

    /// Every cell, in the file's order.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let named = self.source.columns.names().iter().zip(&self.values);
        named.map(|(column, value)| Cell { record: self, column, value })
    }

    /// A hash of the cells that goes on from `seed`, the hash of the records before. Spools
    /// store it, so it never changes.
    pub fn fingerprint(&self, seed: u64) -> u64 {
        let hash = |seed, bytes: &[u8]| twox_hash::XxHash64::oneshot(seed, bytes);
        self.values.iter().fold(seed, |seed, value| match value {
            Value::Missing => hash(seed, &[]),
            Value::Integer(integer) => hash(seed, &integer.to_le_bytes()),
            Value::Number(number) => hash(seed, &number.to_le_bytes()),
            Value::Text(text) => hash(seed, text.as_bytes()),
            Value::Items(items) => hash(seed, items.join("\n").as_bytes()),
            Value::Array(array) => {
                let bytes: Vec<[u8; 4]> =
                    array.values.iter().map(|value| value.to_le_bytes()).collect();
                hash(seed, bytes.as_flattened())
            }
        })
    }

    pub(crate) fn bytes(&self) -> usize {
        let cells = self.values.iter().map(|value| size_of::<Value>() + value.heap_bytes());
        size_of::<Self>() + cells.sum::<usize>()
    }
}

/// The record's place, such as `train.csv, row 812`.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row {
            0 => f.write_str(&self.source.name),
            row => write!(f, "{}, row {row}", self.source.name),
        }
    }
}
