use std::{path::Path, sync::Arc};

use crate::{Columns, Error, ReadOptions, Reader, Record, Result, Value, record::Source};

/// A whole file in memory.
#[derive(Debug, Clone)]
pub struct Table {
    /// The file's name, for messages.
    pub name: String,
    /// Every column that any record has.
    pub columns: Columns,
    /// The rows.
    pub records: Vec<Record>,
}

impl Table {
    /// Reads all of `path`, stopping at the first bad row. A file without rows is an error.
    pub fn read(path: &Path, options: &ReadOptions) -> Result<Self> {
        Self::take(&mut Reader::start(path, options, true, None)?, usize::MAX, options)
    }

    /// Reads the next `most` rows, of which there must be one.
    pub fn take(reader: &mut Reader, most: usize, options: &ReadOptions) -> Result<Self> {
        let columns = reader.columns().cloned().unwrap_or_default();
        let table = Self { name: reader.name().to_owned(), columns, records: Vec::new() }
            .and_the_rest(reader.take(most), options)?;
        if table.records.is_empty() {
            return Err(Error::new(table.name, "there are no rows: the file is empty"));
        }
        Ok(table)
    }

    /// Adds `more` rows, within the memory limit.
    pub fn and_the_rest(
        mut self,
        more: impl Iterator<Item = Result<Record>>,
        options: &ReadOptions,
    ) -> Result<Self> {
        let mut bytes: usize = self.records.iter().map(Record::bytes).sum();
        for record in more {
            let record = record?;
            bytes += record.bytes();
            if bytes as u64 > options.memory_limit.as_u64() {
                return Err(options.over_memory_limit(&self.name));
            }
            if !self.records.last().is_some_and(|last| Arc::ptr_eq(&last.source, &record.source)) {
                for column in record.columns().names() {
                    if !self.columns.contains(column) {
                        self.columns.push(column);
                    }
                }
            }
            self.records.push(record);
        }
        Ok(self)
    }

    /// A table made in memory. Each row has one value for each column.
    pub fn from_rows(name: &str, columns: &[&str], rows: impl Iterator<Item = Vec<Value>>) -> Self {
        let columns = Columns::new(columns);
        let source =
            Source { name: name.to_owned(), columns: columns.clone(), ..Source::default() };
        let source = Arc::new(source);
        let records = rows.zip(1..).map(|(mut values, row)| {
            values.resize(columns.names().len(), Value::Missing);
            Record::new(&source, row, values)
        });
        Self { name: name.to_owned(), records: records.collect(), columns }
    }

    /// Expands a comma-separated list of column names and globs.
    pub fn select(&self, list: &str) -> Result<Vec<String>> {
        self.columns.select(list, &self.name)
    }

    /// The file's own spelling of one column's name.
    pub fn column(&self, name: &str) -> Result<String> {
        let index = self.columns.position(name).map_err(|cause| Error::new(&self.name, cause))?;
        Ok(self.columns.names()[index].clone())
    }
}
