use std::{path::Path, sync::Arc};

use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    options::{InputOptions, ReadOptions, check_memory},
    reader::Reader,
    record::Record,
    value::Value,
};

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
        Self::read_with(path, &options.into())
    }

    /// As [`Self::read`], with all that a user can say about the file.
    pub fn read_with(path: &Path, options: &InputOptions) -> Result<Self> {
        let mut reader = Reader::for_a_table(path, options)?.without_bad_rows();
        Self::take(&mut reader, usize::MAX, &options.read)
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
            check_memory(options.memory_limit, bytes as u64, &self.name)?;
            if !self.records.last().is_some_and(|last| Arc::ptr_eq(&last.context, &record.context))
            {
                self.columns.merge(record.columns());
            }
            self.records.push(record);
        }
        Ok(self)
    }

    /// A table made in memory. Each row has one value for each column.
    pub fn from_rows(name: &str, columns: &[&str], rows: impl Iterator<Item = Vec<Value>>) -> Self {
        let columns = Columns::new(columns);
        let context = FileContext {
            name: name.to_owned(),
            columns: columns.clone(),
            ..FileContext::default()
        };
        let context = Arc::new(context);
        let records = rows.zip(1..).map(|(mut values, row)| {
            values.resize(columns.names().len(), Value::Missing);
            Record::new(&context, row, values)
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
