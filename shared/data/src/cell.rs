use std::{borrow::Cow, fmt::Display};

use image::imageops::FilterType;

use crate::{
    Array, Error, Record, Result, Time, Value,
    error::quote,
    formats::json,
    limits,
    number::{self, Reading},
};

/// A value with its place, read as whichever type the caller expects.
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub(crate) record: &'a Record,
    pub(crate) column: &'a str,
    pub(crate) value: &'a Value,
}

impl<'a> Cell<'a> {
    /// The column's name.
    pub fn column(&self) -> &'a str {
        self.column
    }

    /// An error that names this cell's file, row and column.
    pub fn error(&self, cause: impl Display) -> Error {
        Error::new(format!("{}, column {}", self.record, quote(self.column)), cause)
    }

    /// The value. Text that spells a JSON list, as CSV files hold lists, is that list.
    pub fn value(&self) -> Cow<'a, Value> {
        match self.value {
            Value::Text(text) if text.starts_with('[') => {
                json::list(text).map_or(Cow::Borrowed(self.value), Cow::Owned)
            }
            value => Cow::Borrowed(value),
        }
    }

    /// Whether the cell is empty, or holds a usual spelling of "no value" such as `NA`.
    pub fn is_missing(&self) -> bool {
        match self.value {
            Value::Missing => true,
            Value::Number(number) => number.is_nan(),
            Value::Text(text) => number::is_missing(text),
            _ => false,
        }
    }

    /// Whether the cell is written as a number, even an infinite or ambiguous one.
    pub fn looks_numeric(&self) -> bool {
        match self.value {
            Value::Text(text) => number::read(text, self.record.source.decimal) != Reading::Text,
            value => matches!(value, Value::Integer(_) | Value::Number(_)),
        }
    }

    /// A finite number, or `None` if it is missing.
    pub fn number(&self) -> Result<Option<f64>> {
        let number = match self.value {
            _ if self.is_missing() => return Ok(None),
            Value::Integer(integer) => *integer as f64,
            Value::Number(number) => *number,
            Value::Text(text) => match number::read(text, self.record.source.decimal) {
                Reading::Number(number) => number,
                Reading::Text => return Err(self.error(format!("{} is not a number", quote(text)))),
                Reading::Ambiguous => {
                    let cause =
                        format!("the comma in {} may mark decimals or thousands", quote(text));
                    return Err(self
                        .error(cause)
                        .advise("Pass --decimal comma or --decimal point"));
                }
            },
            _ => return Err(self.error("expected one number, found a list")),
        };
        if (number as f32).is_finite() {
            Ok(Some(number))
        } else {
            Err(self.error(format!("{number:e} is infinite, or too large for a 32-bit number")))
        }
    }

    /// A count or weight: a number that is there and is not negative.
    pub fn count(&self) -> Result<f64> {
        match self.number()? {
            Some(count) if count >= 0.0 => Ok(count),
            Some(count) => Err(self.error(format!("the count {count} is negative"))),
            None => Err(self.error("the count is missing")),
        }
    }

    /// The cell as it is spelt, or `None` if it is empty. `NA` is text here.
    pub fn text(&self) -> Result<Option<Cow<'a, str>>> {
        Ok(match self.value {
            Value::Missing => None,
            Value::Number(number) if number.is_nan() => None,
            Value::Integer(integer) => Some(integer.to_string().into()),
            Value::Number(number) => Some(number.to_string().into()),
            Value::Text(text) => Some(Cow::Borrowed(text)),
            _ => return Err(self.error("expected one value, found a list")),
        })
    }

    /// The cell as a category. A missing value is the category `""`.
    pub fn category(&self) -> Result<Cow<'a, str>> {
        if self.is_missing() { Ok("".into()) } else { Ok(self.text()?.unwrap_or_default()) }
    }

    /// The cell as a key, which is compared as text: `007` is not `7`.
    pub fn key(&self) -> Result<Cow<'a, str>> {
        match self.text()? {
            None => Err(self.error("the key is empty")),
            Some(key) if key.len() > limits::NAME_BYTES => {
                Err(self.error(format!("the key has {} bytes; the limit is 1 KiB", key.len())))
            }
            Some(key) => Ok(key),
        }
    }

    /// The cell as a time, or `None` if it is missing.
    pub fn time(&self) -> Result<Option<Time>> {
        let time = match self.value {
            _ if self.is_missing() => return Ok(None),
            Value::Text(text) if !self.looks_numeric() => {
                Time::parse(text, self.record.source.date_order)
            }
            _ => Time::from_unix(self.number()?.unwrap_or(f64::NAN)),
        };
        time.map(Some).map_err(|cause| self.error(cause))
    }

    /// The cell as a set of items. A missing value is the empty set.
    pub fn items(&self) -> Result<Vec<String>> {
        match self.value().as_ref() {
            Value::Items(items) => Ok(items.to_vec()),
            Value::Array(array) if array.values.is_empty() => Ok(Vec::new()),
            _ if self.is_missing() => Ok(Vec::new()),
            _ => Err(self.error("expected a list of strings")),
        }
    }

    /// The cell as an array of this shape. Axes of length 1 may differ.
    pub fn array(&self, shape: &[usize]) -> Result<Cow<'a, [f32]>> {
        let (found, values) = match self.value() {
            Cow::Borrowed(Value::Array(array)) => (array.shape.clone(), Cow::from(&array.values)),
            Cow::Owned(Value::Array(array)) => (array.shape, Cow::from(array.values)),
            _ => {
                let found = if self.is_missing() { "nothing" } else { "no array of numbers" };
                return Err(self.error(format!("expected shape {shape:?}, found {found}")));
            }
        };
        let long = |length: &&usize| **length != 1;
        if !found.iter().filter(long).eq(shape.iter().filter(long)) {
            return Err(self.error(format!("expected shape {shape:?}, found {found:?}")));
        }
        if values.iter().fold(false, |any, value| any | value.is_infinite()) {
            return Err(self.error("the array holds an infinite value"));
        }
        Ok(values)
    }

    /// Whether the cell is the path of a PNG or JPEG file.
    pub fn is_image_path(&self) -> bool {
        let Value::Text(text) = self.value else { return false };
        let ending = text.rsplit_once('.').map_or("", |(_, ending)| ending);
        ["png", "jpg", "jpeg"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    }

    /// The image that the cell names, as height x width x channels in 0..=255.
    /// It is converted to `shape` where one is given.
    pub fn image(&self, shape: Option<[usize; 3]>) -> Result<Array> {
        let (Value::Text(name), Some(directory)) = (self.value, &self.record.source.directory)
        else {
            return Err(self.error("expected the image's pixels, found a path"));
        };
        let unreadable = |error: image::ImageError| {
            self.error(format!("expected a PNG or JPEG image at {}: {error}", quote(name)))
        };
        let mut image = image::ImageReader::open(directory.join(&**name))
            .and_then(image::ImageReader::with_guessed_format)
            .map_err(|error| unreadable(error.into()))?
            .decode()
            .map_err(unreadable)?;
        let own_channels = if image.color().has_color() { 3 } else { 1 };
        let own = [image.height() as usize, image.width() as usize, own_channels];
        let [height, width, channels] = shape.unwrap_or(own);
        if [height, width] != own[..2] {
            image = image.resize_exact(width as u32, height as u32, FilterType::Triangle);
        }
        let bytes = match channels {
            1 => image.into_luma8().into_raw(),
            2 => image.into_luma_alpha8().into_raw(),
            3 => image.into_rgb8().into_raw(),
            4 => image.into_rgba8().into_raw(),
            _ => return Err(self.error(format!("expected {channels} channels, found a picture"))),
        };
        let values = bytes.into_iter().map(f32::from).collect();
        Ok(Array { shape: vec![height, width, channels], values })
    }

    /// The cell as JSON that means the same away from its file.
    pub fn to_json(&self) -> serde_json::Value {
        match self.value().as_ref() {
            Value::Missing => serde_json::Value::Null,
            Value::Integer(integer) => (*integer).into(),
            Value::Number(number) => (*number).into(),
            Value::Text(text) => (**text).into(),
            Value::Array(array) => array.to_json(),
            Value::Items(items) => items.to_vec().into(),
        }
    }
}
