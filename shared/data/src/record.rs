use std::{fmt, sync::Arc};

use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    json::Object,
    missing::MissingValues,
    options::check_memory,
    time::Zone,
    value::Value,
};

/// One row.
#[derive(Debug, Clone)]
pub struct Record {
    pub(crate) context: Arc<FileContext>,
    /// The line in a text file, the row from 1 in any other, or 0 for a lone record.
    pub(crate) row: u64,
    /// One for each column, except that a CSV row may stop short.
    pub(crate) values: Vec<Value>,
    /// The side row that a join found.
    pub(crate) joined: Option<Arc<Record>>,
    /// What joins with sensors' own logs found, by the sensors' positions. Most records have none.
    pub(crate) logged: Option<Arc<Vec<Logged>>>,
}

/// Where one sensor's X is, for some record.
#[derive(Debug, Clone)]
pub(crate) enum Logged {
    /// In the record itself.
    Here,
    /// In this row of the sensor's log.
    Row(Arc<Record>),
    /// The log has no row for it.
    Absent,
}

impl Record {
    pub(crate) fn new(context: &Arc<FileContext>, row: u64, values: Vec<Value>) -> Self {
        Self { context: Arc::clone(context), row, values, joined: None, logged: None }
    }

    /// Reads one JSON object from the network. It may name no file. `place` names it in errors.
    pub fn from_json(json: &[u8], place: &str) -> Result<Self> {
        let context =
            FileContext { name: place.to_owned(), sparse: true, ..FileContext::default() };
        let mut record = Self {
            context: Arc::new(context),
            row: 0,
            values: Vec::new(),
            joined: None,
            logged: None,
        };
        record.read_json(json).map(|()| record)
    }

    /// Replaces a record from [`Self::from_json`] with another. That is faster than a new one when
    /// they have the same columns.
    pub fn read_json(&mut self, json: &[u8]) -> Result<()> {
        let object = Object::parse(json).map_err(|cause| Error::new(&self, cause))?;
        self.values = object.into_values(&mut self.context);
        Ok(())
    }

    /// The record's own columns.
    pub fn columns(&self) -> &Columns {
        &self.context.columns
    }

    /// The record that holds S: the joined side row, or else this one.
    pub fn side(&self) -> &Self {
        self.joined.as_deref().unwrap_or(self)
    }

    pub(crate) fn sensor(&self, position: usize) -> Option<&Self> {
        match self.logged.as_ref().and_then(|logged| logged.get(position)) {
            None | Some(Logged::Here) => Some(self),
            Some(Logged::Row(row)) => Some(row),
            Some(Logged::Absent) => None,
        }
    }

    /// The row that holds the `columns` of the sensor at `position`: one of its own log, or else this
    /// one. There is none if that log has no row for this one, or if the row has no value in them.
    pub fn sensor_row<'a>(
        &self,
        position: usize,
        columns: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<&Self>> {
        let Some(row) = self.sensor(position) else { return Ok(None) };
        for column in columns {
            if !row.optional_cell(column)?.is_missing() {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Whether the row has a cell for every column.
    pub fn is_whole(&self) -> bool {
        self.values.len() >= self.columns().names().len()
    }

    /// What `--missing` named for the record's file.
    pub fn missing_values(&self) -> &MissingValues {
        &self.context.missing
    }

    /// What `--zone` named for the record's file.
    pub fn zone(&self) -> Option<&Zone> {
        self.context.times.zone.as_ref()
    }

    /// Fails if so many bytes, made from the record's file, are past its memory limit.
    pub fn check_memory(&self, bytes: u64) -> Result<()> {
        self.context
            .memory_limit
            .map_or(Ok(()), |limit| check_memory(limit, bytes, &self.context.name))
    }

    /// A hash of the cells that goes on from `seed`, the hash of the records before. Spools
    /// store it, so it never changes.
    pub fn fingerprint(&self, seed: u64) -> u64 {
        let hash = |seed, bytes: &[u8]| twox_hash::XxHash64::oneshot(seed, bytes);
        let own = &self.values[..self.values.len() - self.columns().nested()];
        own.iter().fold(seed, |seed, value| match value {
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

    /// Gives `column` this value. A JSON record that had left the column out gains it.
    pub(crate) fn set(&mut self, column: &str, value: Value) -> Result<()> {
        if !self.columns().contains(column) {
            Arc::make_mut(&mut self.context).columns.merge(&Columns::new([column]));
        }
        let index = self.columns().position(column).map_err(|cause| Error::new(&self, cause))?;
        self.values.resize(self.values.len().max(index + 1), Value::Missing);
        self.values[index] = value;
        Ok(())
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
            0 => f.write_str(&self.context.name),
            row => write!(f, "{}, row {row}", self.context.name),
        }
    }
}
