//! Apache Parquet.

use std::{fs::File, sync::Arc};

use parquet::{
    basic::{LogicalType, TimeUnit},
    file::reader::{FileReader, SerializedFileReader},
    record::Field,
    schema::types::Type,
};
use serde_json::Value as Json;

use super::{Opened, json};
use crate::{Columns, Error, ReadOptions, Record, Result, Time, Value, record::Source};

pub(crate) fn open(file: File, mut source: Source, options: &ReadOptions) -> Result<Opened> {
    let reader =
        SerializedFileReader::new(file).map_err(|error| Error::new(&source.name, error))?;
    let largest = reader.metadata().row_groups().iter().map(|group| group.total_byte_size()).max();
    if largest.unwrap_or(0) as u64 > options.memory_limit.as_u64() {
        return Err(options.over_memory_limit(&source.name));
    }
    let fields = reader.metadata().file_metadata().schema().get_fields();
    source.columns = Columns::new(fields.iter().map(|field| field.name()));
    let nanoseconds: Vec<bool> = fields.iter().map(|field| counts_nanoseconds(field)).collect();
    let (columns, source) = (source.columns.clone(), Arc::new(source));
    let mut damaged = false;
    let records = reader.into_iter().zip(1..).map_while(move |(cells, row)| {
        if std::mem::replace(&mut damaged, cells.is_err()) {
            return None;
        }
        let cells = cells.map_err(|error| Error::new(format!("{}, row {row}", source.name), error));
        Some(cells.map(|cells| {
            let values = cells.get_column_iter().zip(&nanoseconds).map(|cell| match cell {
                ((_, Field::Long(count)), true) => json::value(&time(count.div_euclid(1_000_000))),
                ((_, Field::Double(number)), _) => Value::Number(*number),
                ((_, Field::Float(number)), _) => Value::Number((*number).into()),
                ((_, field), _) => json::value(&to_json(field)),
            });
            Record::new(&source, row, values.collect())
        }))
    });
    Ok((Some(columns), Box::new(records)))
}

/// The row reader returns such times, which pandas writes, as bare integers.
fn counts_nanoseconds(field: &Type) -> bool {
    matches!(
        field.get_basic_info().logical_type_ref(),
        Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS
    )
}

fn time(millis: i64) -> Json {
    Time::from_millis(millis).map(|time| time.to_string()).into()
}

fn to_json(field: &Field) -> Json {
    // JSON has no infinity. The largest number is refused as one when it is used.
    let real = |number: f64| Json::from(number.clamp(f64::MIN, f64::MAX));
    match field {
        Field::Null => Json::Null,
        Field::Bool(flag) => (*flag).into(),
        Field::Float16(number) => real((*number).into()),
        Field::Float(number) => real((*number).into()),
        Field::Double(number) => real(*number),
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) => String::from_utf8_lossy(bytes.data()).into(),
        Field::Date(days) => time(i64::from(*days) * 86_400_000),
        Field::TimestampMillis(millis) => time(*millis),
        Field::TimestampMicros(micros) => time(micros.div_euclid(1000)),
        Field::ListInternal(list) => list.elements().iter().map(to_json).collect(),
        other => {
            let text = other.to_string();
            text.parse().map_or_else(|_| text.into(), Json::Number)
        }
    }
}
