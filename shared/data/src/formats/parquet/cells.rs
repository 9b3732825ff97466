//! From Parquet's types to cells.

use parquet::{
    basic::{ConvertedType, LogicalType, Repetition, TimeUnit},
    data_type::Decimal,
    record::Field,
    schema::types::Type,
};
use serde_json::Value as Json;

use crate::{context::FileContext, formats::typed_time::typed_time, json, value::Value};

fn is_repeated(kind: &Type) -> bool {
    kind.get_basic_info().repetition() == Repetition::REPEATED
}

/// A struct's fields become columns of their own.
fn is_struct(kind: &Type) -> bool {
    kind.is_group()
        && kind.get_basic_info().converted_type() == ConvertedType::NONE
        && !is_repeated(kind)
}

/// Whether the library's row reader can read it. It panics on what it cannot.
pub(super) fn is_readable(kind: &Type) -> bool {
    let converted = kind.get_basic_info().converted_type();
    if kind.is_primitive() {
        return converted != ConvertedType::INTERVAL;
    }
    let is_well_formed = match (converted, kind.get_fields()) {
        (ConvertedType::LIST, [items]) => is_repeated(items),
        (ConvertedType::MAP, [pairs]) => {
            is_repeated(pairs)
                && pairs.is_group()
                && pairs.get_fields().first().is_some_and(|key| key.is_primitive())
        }
        (ConvertedType::LIST | ConvertedType::MAP, _) => false,
        (_, fields) => !fields.is_empty(),
    };
    is_well_formed && kind.get_fields().iter().all(|field| is_readable(field))
}

/// Adds the names of the columns that a field called `name` gives.
pub(super) fn add_names(name: String, kind: &Type, names: &mut Vec<String>) {
    if !is_struct(kind) {
        return names.push(name);
    }
    for field in kind.get_fields() {
        add_names(format!("{name}.{}", field.name()), field, names);
    }
}

/// Adds one cell for each of [`add_names`]'s names.
pub(super) fn add_cells(field: &Field, kind: &Type, context: &FileContext, cells: &mut Vec<Value>) {
    if !is_struct(kind) {
        return cells.push(cell(field, kind.get_basic_info().logical_type_ref(), context));
    }
    let mut own = match field {
        Field::Group(row) => Some(row.get_column_iter()),
        _ => None,
    };
    for kind in kind.get_fields() {
        let field = own.as_mut().and_then(Iterator::next).map_or(&Field::Null, |(_, field)| field);
        add_cells(field, kind, context, cells);
    }
}

fn cell(field: &Field, logical: Option<&LogicalType>, context: &FileContext) -> Value {
    // Files without logical types predate wall-clock times.
    let is_utc =
        !matches!(logical, Some(LogicalType::Timestamp(time)) if !time.is_adjusted_to_u_t_c);
    let time = |millis: i64| typed_time(millis.into(), is_utc, context);
    match (field, logical) {
        (Field::Double(number), _) => Value::Number(*number),
        (Field::Float(number), _) => Value::Number((*number).into()),
        (Field::Date(days), _) => typed_time(i128::from(*days) * 86_400_000, false, context),
        (Field::TimestampMillis(millis), _) => time(*millis),
        (Field::TimestampMicros(micros), _) => time(micros.div_euclid(1000)),
        // The row reader gives these types, which have no older name, as bare integers.
        (Field::Long(count), Some(LogicalType::Timestamp(kind))) => {
            time(count.div_euclid(per_millisecond(&kind.unit)))
        }
        (Field::Long(count), Some(LogicalType::Time(kind))) => {
            time_of_day(count / per_millisecond(&kind.unit))
        }
        (Field::Int(millis), Some(LogicalType::Time(_))) | (Field::TimeMillis(millis), _) => {
            time_of_day((*millis).into())
        }
        (Field::TimeMicros(micros), _) => time_of_day(micros / 1000),
        (Field::Bytes(bytes), Some(LogicalType::Uuid)) if bytes.len() == 16 => {
            let parts =
                [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes.data()[part]));
            Value::text(&parts.join("-"))
        }
        (Field::Decimal(decimal), _) => {
            let text = decimal_text(decimal);
            text.parse().map_or_else(|_| Value::text(&text), Value::Integer)
        }
        _ => json::value(&to_json(field)),
    }
}

fn per_millisecond(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::MILLIS => 1,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1_000_000,
    }
}

fn time_of_day(millis: i64) -> Value {
    let time =
        jiff::civil::Time::midnight().wrapping_add(jiff::SignedDuration::from_millis(millis));
    Value::text(&time.to_string())
}

/// With all its digits, since it may be a key. The library writes 7 as `7.`.
fn decimal_text(decimal: &Decimal) -> String {
    Field::Decimal(decimal.clone()).to_string().trim_end_matches('.').to_owned()
}

/// Text if it is text, and else hexadecimal, so that no two keys become one.
fn bytes_text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => hex::encode(bytes),
    }
}

fn to_json(field: &Field) -> Json {
    // JSON has no infinity. The largest number is refused as one when it is used.
    let real = |number: f64| Json::from(number.clamp(f64::MIN, f64::MAX));
    match field {
        Field::Null => Json::Null,
        Field::Bool(flag) => (*flag).into(),
        Field::Byte(number) => (*number).into(),
        Field::Short(number) => (*number).into(),
        Field::Int(number) | Field::Date(number) | Field::TimeMillis(number) => (*number).into(),
        Field::Long(number)
        | Field::TimeMicros(number)
        | Field::TimestampMillis(number)
        | Field::TimestampMicros(number) => (*number).into(),
        Field::UByte(number) => (*number).into(),
        Field::UShort(number) => (*number).into(),
        Field::UInt(number) => (*number).into(),
        Field::ULong(number) => (*number).into(),
        Field::Float16(number) => real((*number).into()),
        Field::Float(number) => real((*number).into()),
        Field::Double(number) => real(*number),
        Field::Decimal(decimal) => decimal_text(decimal).parse().map_or(Json::Null, Json::Number),
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(bytes) => bytes_text(bytes.data()).into(),
        Field::ListInternal(list) => list.elements().iter().map(to_json).collect(),
        Field::Group(row) => {
            row.get_column_iter().map(|(name, field)| (name.clone(), to_json(field))).collect()
        }
        Field::MapInternal(map) => map
            .entries()
            .iter()
            .map(|(key, value)| Json::from([to_json(key), to_json(value)]))
            .collect(),
    }
}
