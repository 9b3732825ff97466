//! From JSON values to cells, and back.

use std::sync::Arc;

use serde_json::{Map, Value as Json};

use crate::{
    columns::Columns,
    context::FileContext,
    limits,
    value::{Array, Value},
};

/// The nested fields of one object that become columns, at most.
const MOST_NESTED: usize = 4096;

/// One JSON object as cells. The fields of nested objects follow the others, under dotted names.
#[derive(Default)]
pub(crate) struct Object {
    names: Vec<String>,
    values: Vec<Value>,
    nested: usize,
}

fn too_deep() -> String {
    format!("JSON is nested deeper than the limit of {}", limits::JSON_DEPTH)
}

impl Object {
    pub(crate) fn parse(line: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice(line).or_else(|_| serde_json::from_slice(&nan_as_null(line))) {
            Ok(json) => Self::of(json),
            Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
            Err(_) if line.contains(&0) => {
                Err("the row holds NUL bytes, as a power cut leaves them".to_owned())
            }
            Err(_) if !line.contains(&b'{') => {
                Err("expected one JSON object on the line. For delimited text, pass --format csv"
                    .to_owned())
            }
            Err(error) => Err(format!("expected one JSON object on the line: {error}")),
        }
    }

    pub(crate) fn of(json: Json) -> Result<Self, String> {
        if depth(&json) > limits::JSON_DEPTH {
            return Err(too_deep());
        }
        let Json::Object(fields) = json else {
            return Err("expected one JSON object on the line, such as {\"x\": 1}".to_owned());
        };
        let mut nested = Self::default();
        for (name, field) in &fields {
            nested.add_fields_of(name, field, &fields);
        }
        let (mut names, mut values): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|(name, field)| (name, value(&field))).unzip();
        let count = nested.names.len();
        names.extend(nested.names);
        values.extend(nested.values);
        Ok(Self { names, values, nested: count })
    }

    /// A name that the object at the `top` has itself comes before a dotted one.
    fn add_fields_of(&mut self, parent: &str, json: &Json, top: &Map<String, Json>) {
        let fields = json.as_object().filter(|_| parent.len() <= limits::NAME_BYTES);
        for (name, field) in fields.into_iter().flatten() {
            let name = format!("{parent}.{name}");
            if field.is_object() {
                self.add_fields_of(&name, field, top);
            } else if !top.contains_key(&name) && self.names.len() < MOST_NESTED {
                self.names.push(name);
                self.values.push(value(field));
            }
        }
    }

    /// Gives `context` the object's columns, unless it has them already.
    pub(crate) fn into_values(self, context: &mut Arc<FileContext>) -> Vec<Value> {
        if self.names != context.columns.names() || self.nested != context.columns.nested() {
            Arc::make_mut(context).columns = Columns::with_nested(self.names, self.nested);
        }
        self.values
    }
}

/// Python's `json.dumps` writes a missing reading as a bare `NaN`.
fn nan_as_null(mut bytes: &[u8]) -> Vec<u8> {
    let mut json = Vec::with_capacity(bytes.len());
    let mut in_string = false;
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
