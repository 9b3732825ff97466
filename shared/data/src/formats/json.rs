//! JSON Lines, and JSON values.

use std::{
    io::{BufRead, Read},
    sync::Arc,
};

use serde_json::Value as Json;

use super::{RECORD_TOO_LONG, Records, Text};
use crate::{Array, Columns, Error, Record, Value, limits, record::Source};

/// Each line is returned as soon as it ends, so a live pipe is never waited on for more.
pub(crate) fn open(mut text: Text, source: Source) -> Records {
    let mut source = Arc::new(Source { sparse: true, ..source });
    let (mut line, mut row) = (Vec::new(), 0);
    let (mut ended, mut inside_long_line) = (false, false);
    Box::new(std::iter::from_fn(move || {
        while !ended {
            line.clear();
            row += 1;
            let skipped = if inside_long_line { text.skip_until(b'\n') } else { Ok(0) };
            let most = limits::RECORD_BYTES as u64 + 1;
            let read = skipped.and_then(|_| (&mut text).take(most).read_until(b'\n', &mut line));
            ended = !matches!(read, Ok(1..));
            inside_long_line = line.len() > limits::RECORD_BYTES && !line.ends_with(b"\n");
            let parsed = match read {
                Err(error) => Err(error.to_string()),
                Ok(_) if inside_long_line => Err(RECORD_TOO_LONG.to_owned()),
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => object(&line),
            };
            return Some(match parsed {
                Err(cause) => Err(Error::new(format!("{}, row {row}", source.name), cause)),
                Ok((names, values)) => {
                    if names != source.columns.names() {
                        Arc::make_mut(&mut source).columns = Columns::new(names);
                    }
                    Ok(Record::new(&source, row, values))
                }
            });
        }
        None
    }))
}

/// The names and values of one JSON object.
pub(crate) fn object(bytes: &[u8]) -> Result<(Vec<String>, Vec<Value>), String> {
    let too_deep = || format!("JSON is nested deeper than the limit of {}", limits::JSON_DEPTH);
    match serde_json::from_slice::<Json>(bytes)
        .or_else(|_| serde_json::from_slice(&nan_as_null(bytes)))
    {
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(_) if !bytes.contains(&b'{') => {
            Err("expected one JSON object on the line. For delimited text, pass --format csv"
                .to_owned())
        }
        Err(error) => Err(format!("expected one JSON object on the line: {error}")),
        Ok(json) if depth(&json) > limits::JSON_DEPTH => Err(too_deep()),
        Ok(Json::Object(object)) => Ok(object.into_iter().map(|(k, v)| (k, value(&v))).unzip()),
        Ok(_) => Err("expected one JSON object on the line, such as {\"x\": 1}".to_owned()),
    }
}

/// Python's `json.dumps` writes a missing reading as a bare `NaN`.
fn nan_as_null(mut bytes: &[u8]) -> Vec<u8> {
    let (mut json, mut in_string) = (Vec::with_capacity(bytes.len()), false);
    loop {
        let (written, read): (&[u8], usize) = match bytes {
            [] => return json,
            [b'\\', _, ..] => (&bytes[..2], 2),
            [b'N', b'a', b'N', ..] if !in_string => (b"null", 3),
            _ => (&bytes[..1], 1),
        };
        in_string ^= written == b"\"";
        json.extend(written);
        bytes = &bytes[read..];
    }
}

/// A list in a text cell, as JSON or as Python prints a list of plain strings.
pub(crate) fn list(text: &str) -> Option<Value> {
    let json =
        serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.replace('\'', "\"")));
    json.ok().map(|json| value(&json))
}

fn depth(json: &Json) -> usize {
    match json {
        Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Json::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// What is neither a scalar, an array nor a list of strings stays text: it may be in a column
/// that nothing uses.
pub(crate) fn value(json: &Json) -> Value {
    let as_text = || Value::text(&json.to_string());
    match json {
        Json::Null => Value::Missing,
        Json::String(text) => Value::text(text),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => Value::Integer(integer),
            (None, Some(real)) if number.is_f64() => Value::Number(real),
            _ => as_text(),
        },
        Json::Array(items) if !items.is_empty() && items.iter().all(Json::is_string) => {
            Value::Items(items.iter().filter_map(Json::as_str).map(|s| s.trim().into()).collect())
        }
        Json::Array(_) => {
            let first = std::iter::successors(json.as_array(), |items| items.first()?.as_array());
            let shape: Vec<usize> = first.map(Vec::len).collect();
            let mut values = Vec::new();
            flatten(json, &shape, &mut values)
                .map_or_else(as_text, |()| Value::array(shape, values))
        }
        Json::Bool(_) | Json::Object(_) => as_text(),
    }
}

fn flatten(json: &Json, shape: &[usize], out: &mut Vec<f32>) -> Option<()> {
    match (json, shape) {
        (Json::Array(items), [length, rest @ ..]) if items.len() == *length => {
            return items.iter().try_for_each(|item| flatten(item, rest, out));
        }
        (Json::Number(number), []) => out.push(number.as_f64()? as f32),
        (Json::Bool(flag), []) => out.push(f32::from(*flag)),
        (Json::Null, []) => out.push(f32::NAN),
        _ => return None,
    }
    Some(())
}

impl Array {
    /// The array as nested JSON lists.
    pub fn to_json(&self) -> Json {
        nest(&self.shape, &self.values)
    }
}

fn nest(shape: &[usize], values: &[f32]) -> Json {
    match shape {
        // Through its shortest decimal form: widened directly, 0.1 would take 19 digits.
        [] => {
            values.first().and_then(|v| v.to_string().parse().ok()).map_or(Json::Null, Json::Number)
        }
        [_, rest @ ..] => {
            let step = rest.iter().product::<usize>().max(1);
            values.chunks(step).map(|part| nest(rest, part)).collect()
        }
    }
}
