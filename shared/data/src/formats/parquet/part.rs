//! One Parquet file.

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
};

use parquet::{
    file::reader::{FileReader, SerializedFileReader},
    record::reader::RowIter,
    schema::types::{Type, TypePtr},
};
use serde::Deserialize;

use super::cells::{add_cells, add_names, is_readable};
use crate::{
    columns::Columns,
    context::FileContext,
    error::{Error, Result},
    options::{InputOptions, check_memory},
    record::Record,
    value::Value,
};

/// A column that has one value throughout, from the name of a directory.
pub(super) struct Partition {
    pub(super) name: String,
    pub(super) value: Value,
}

/// An index that pandas keeps only in the file's metadata.
#[derive(Deserialize)]
struct RangeIndex {
    name: String,
    start: i64,
    step: i64,
}

fn range_index(reader: &SerializedFileReader<File>) -> Option<RangeIndex> {
    let entries = reader.metadata().file_metadata().key_value_metadata()?;
    let pandas = entries.iter().find(|entry| entry.key == "pandas")?.value.as_ref()?;
    let pandas: serde_json::Value = serde_json::from_str(pandas).ok()?;
    RangeIndex::deserialize(&pandas["index_columns"][0]).ok()
}

/// The library asserts what a damaged file need not fulfil.
fn guarded<T>(
    place: impl Fn() -> String,
    read: impl FnOnce() -> parquet::errors::Result<T>,
) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(outcome) => outcome.map_err(|error| Error::fatal(place(), error)),
        Err(_) => Err(Error::fatal(place(), "the file is damaged")),
    }
}

pub(super) struct Part {
    /// It is `None` after an error.
    rows: Option<RowIter<'static>>,
    row: u64,
    /// The fields that `rows` has.
    fields: Vec<TypePtr>,
    index: Option<RangeIndex>,
    partitions: Vec<Value>,
    pub(super) context: Arc<FileContext>,
}

impl Part {
    pub(super) fn open(
        path: &Path,
        mut partitions: Vec<Partition>,
        mut context: FileContext,
        options: &InputOptions,
    ) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::fatal(&name, error))?;
        let reader = guarded(|| name.clone(), || SerializedFileReader::new(file))?;
        let largest =
            reader.metadata().row_groups().iter().map(|group| group.total_byte_size()).max();
        check_memory(options.read.memory_limit, largest.unwrap_or(0) as u64, &name)?;

        let schema = reader.metadata().file_metadata().schema();
        let (fields, unreadable): (Vec<_>, Vec<_>) =
            schema.get_fields().iter().cloned().partition(|field| is_readable(field));
        for field in unreadable {
            tracing::info!(
                "{name}: the column {:?} has a type that is not read, and is left out",
                field.name()
            );
        }
        let mut names = Vec::new();
        fields.iter().for_each(|field| add_names(field.name().to_owned(), field, &mut names));
        let index = range_index(&reader).filter(|index| !names.contains(&index.name));
        names.extend(index.as_ref().map(|index| index.name.clone()));
        partitions.retain(|partition| !names.contains(&partition.name));
        names.extend(partitions.iter().map(|partition| partition.name.clone()));

        let projection =
            Type::group_type_builder(schema.name()).with_fields(fields.clone()).build();
        let rows = guarded(|| name.clone(), || reader.into_iter().project(Some(projection?)))?;
        context.name = name;
        context.columns = Columns::new(names);
        let partitions = partitions.into_iter().map(|partition| partition.value).collect();
        Ok(Self { rows: Some(rows), row: 0, fields, index, partitions, context: Arc::new(context) })
    }
}

impl Iterator for Part {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        let rows = self.rows.as_mut()?;
        let place = || format!("{}, row {}", self.context.name, self.row + 1);
        let row = match guarded(place, || rows.next().transpose()) {
            Ok(row) => row?,
            Err(error) => {
                self.rows = None;
                return Some(Err(error));
            }
        };

        let mut cells = Vec::with_capacity(self.context.columns.names().len());
        for ((_, field), kind) in row.get_column_iter().zip(&self.fields) {
            add_cells(field, kind, &self.context, &mut cells);
        }
        if let Some(RangeIndex { start, step, .. }) = self.index {
            cells.push(Value::Integer(start.saturating_add(step.saturating_mul(self.row as i64))));
        }
        cells.extend_from_slice(&self.partitions);
        self.row += 1;
        Some(Ok(Record::new(&self.context, self.row, cells)))
    }
}
