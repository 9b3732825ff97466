use std::{borrow::Cow, collections::BTreeSet, fmt::Display};

use crate::{
    error::{Error, Result, quote},
    json, limits,
    missing::{self, MissingValues},
    number::{self, Quantity, Reading},
    record::Record,
    time::{Position, Time, WallClock, Written, Zone, is_time, time_of_day},
    value::Value,
};

/// A value with its place, read as whichever type the caller expects.
#[derive(Debug, Clone, Copy)]
pub struct Cell<'a> {
    pub(crate) record: &'a Record,
    pub(crate) column: &'a str,
    pub(crate) value: &'a Value,
    /// Besides those of its file.
    missing: &'a MissingValues,
}

impl Record {
    /// The cell in `column`, which must be there.
    pub fn cell<'a>(&'a self, column: &'a str) -> Result<Cell<'a>> {
        match self.context.columns.position(column) {
            Ok(index) => match self.values.get(index) {
                Some(value) => Ok(Cell::new(self, column, value)),
                None => Err(self.too_short_for(column)),
            },
            Err(cause) if self.context.sparse => Err(Error::new(self, cause)),
            Err(cause) => Err(Error::fatal(&self.context.name, cause)),
        }
    }

    fn too_short_for(&self, column: &str) -> Error {
        let cause = format!(
            "the row has {} cells, and the header {}, so {} has none",
            self.values.len(),
            self.columns().names().len(),
            quote(column)
        );
        Error::new(self, cause).advise("Fix the row, or pass --delimiter or --header-line")
    }

    /// The cell in `column`, which a JSON record may leave out to say that it is missing.
    pub fn optional_cell<'a>(&'a self, column: &'a str) -> Result<Cell<'a>> {
        if self.context.sparse && !self.context.columns.contains(column) {
            return Ok(Cell::new(self, column, &Value::Missing));
        }
        self.cell(column)
    }

    /// Every cell, in the file's order.
    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let named = self.context.columns.names().iter().zip(&self.values);
        named.map(|(column, value)| Cell::new(self, column, value))
    }

    /// The last of [`Self::cells`].
    pub fn last_cell(&self) -> Option<Cell<'_>> {
        let (column, value) = self.context.columns.names().iter().zip(&self.values).next_back()?;
        Some(Cell::new(self, column, value))
    }
}

impl<'a> Cell<'a> {
    pub(crate) fn new(record: &'a Record, column: &'a str, value: &'a Value) -> Self {
        Self { record, column, value, missing: MissingValues::NONE }
    }

    /// The cell, read with these missing values as well as its file's.
    pub fn with_missing(self, missing: &'a MissingValues) -> Self {
        Self { missing, ..self }
    }

    /// The lists of further missing values that are not empty.
    fn named_missing(&self) -> impl Iterator<Item = &'a MissingValues> + use<'a> {
        [self.missing, &self.record.context.missing].into_iter().filter(|list| !list.is_empty())
    }

    fn is_named_missing(&self) -> bool {
        self.named_missing().any(|list| match self.value {
            Value::Integer(integer) => list.has_number(*integer as f64),
            Value::Number(number) => list.has_number(*number),
            Value::Text(text) if list.has_text(text) => true,
            Value::Text(text) if list.has_numbers() => {
                let bare = number::quantity(text).map_or(&**text, |quantity| quantity.number);
                matches!(self.read(bare), Reading::Number(number) if list.has_number(number))
            }
            _ => false,
        })
    }

    fn read(&self, text: &str) -> Reading {
        number::read(text, self.record.context.decimal)
    }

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

    /// Whether the cell is empty, or holds a spelling of "no value" such as `NA`.
    pub fn is_missing(&self) -> bool {
        let is_usual = match self.value {
            Value::Missing => true,
            Value::Number(number) => number.is_nan(),
            Value::Text(text) => missing::is_usual(text),
            _ => false,
        };
        is_usual || self.is_named_missing()
    }

    /// Whether the cell is written as a number, even an infinite or ambiguous one.
    pub fn looks_numeric(&self) -> bool {
        match self.value {
            Value::Text(text) => self.read(text) != Reading::Text,
            value => matches!(value, Value::Integer(_) | Value::Number(_)),
        }
    }

    /// The unit, if the cell is a number with one, such as `21.4 °C`.
    pub fn unit(&self) -> Option<&'a str> {
        let Value::Text(text) = self.value else { return None };
        number::quantity(text).filter(|_| !self.looks_numeric()).map(|quantity| quantity.unit)
    }

    /// Whether those of a column's `cells` that seem to have a unit have so few values, such as
    /// `4G` or `2nd`, that they are more likely categories.
    pub fn are_names_with_digits(cells: impl Iterator<Item = Self>) -> bool {
        const FEW: usize = 12;
        let mut units = BTreeSet::new();
        let mut spellings = BTreeSet::new();
        for cell in cells {
            let Some(unit) = cell.unit() else { continue };
            units.insert(unit);
            spellings.extend(cell.text().ok().flatten());
            if spellings.len() > FEW {
                return false;
            }
        }
        let is_a_word = |text: &Cow<'_, str>| text.chars().all(|c| c.is_ascii_alphanumeric());
        units.len() > 1 || spellings.first().is_some_and(is_a_word)
    }

    /// A finite number, or `None` if it is missing.
    pub fn number(&self) -> Result<Option<f64>> {
        self.number_in(None)
    }

    /// As [`Self::number`], for a number that may be written with this unit.
    pub fn number_in(&self, unit: Option<&str>) -> Result<Option<f64>> {
        let number = match self.value {
            _ if self.is_missing() => return Ok(None),
            Value::Integer(integer) => *integer as f64,
            Value::Number(number) => *number,
            Value::Text(text) => self.parse_number(text, unit)?,
            _ => return Err(self.error("expected one number, found a list")),
        };
        if (number as f32).is_finite() {
            Ok(Some(number))
        } else {
            Err(self.error(format!("{number:e} is infinite, or too large for a 32-bit number")))
        }
    }

    fn parse_number(&self, text: &str, expected_unit: Option<&str>) -> Result<f64> {
        let ambiguous = |mark: &str| {
            let cause = format!("the {mark} in {} may mark decimals or thousands", quote(text));
            Err(self.error(cause).advise("Pass --decimal comma or --decimal point"))
        };
        match self.read(text) {
            Reading::Number(_) if self.point_is_in_doubt(text) => ambiguous("point"),
            Reading::Number(number) => Ok(number),
            Reading::Ambiguous => ambiguous("comma"),
            Reading::Text => match (number::quantity(text), expected_unit) {
                (Some(Quantity { number, unit }), Some(expected)) if unit == expected => {
                    self.parse_number(number, None)
                }
                (Some(Quantity { unit, .. }), expected) => {
                    let expected = expected.map_or("none".to_owned(), quote);
                    Err(self.error(format!(
                        "{} is not a number: it has the unit {}, and the column has {expected}",
                        quote(text),
                        quote(unit)
                    )))
                }
                (None, _) => Err(self.error(format!("{} is not a number", quote(text)))),
            },
        }
    }

    fn point_is_in_doubt(&self, text: &str) -> bool {
        let context = &self.record.context;
        // Most numbers fail the first two tests, which need no search for the column.
        !context.doubts.is_empty()
            && text.as_bytes().iter().rev().nth(3) == Some(&b'.')
            && context
                .columns
                .position(self.column)
                .is_ok_and(|at| context.doubts[at].applies_to(text))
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
        self.time_in(None)
    }

    /// As [`Self::time`]. A time whose zone nothing else gives is in `usual_zone`, not UTC.
    pub fn time_in(&self, usual_zone: Option<&Zone>) -> Result<Option<Time>> {
        if self.is_missing() {
            return Ok(None);
        }
        let times = &self.record.context.times;
        let text = if times.has_format() || !self.looks_numeric() { self.text()? } else { None };
        let written = match &text {
            Some(text) => Written::Text(text),
            None => Written::Number(self.number()?.unwrap_or(f64::NAN)),
        };
        let position = Position { column: self.column, row: self.record.row, place: self.record };
        times.read(written, &position, usual_zone).map(Some).map_err(|cause| self.error(cause))
    }

    /// Whether the cell is text that spells a date, a time of day or both.
    pub fn looks_like_a_time(&self) -> bool {
        let Value::Text(text) = self.value else { return false };
        self.record.context.times.fits_format(text) || !self.looks_numeric() && is_time(text)
    }

    /// The hour and the weekday in `zone`, or `None` if the cell is missing.
    pub fn wall_clock(&self, zone: &Zone) -> Result<Option<WallClock>> {
        if let Value::Text(text) = self.value
            && let Some(time) = time_of_day(text)
        {
            return Ok(Some(time.into()));
        }
        Ok(self.time_in(Some(zone))?.map(|time| zone.wall_clock(time)))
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
        let (found, mut values) = match self.value() {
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
        for list in self.named_missing().filter(|list| list.has_numbers()) {
            let named =
                values.to_mut().iter_mut().filter(|value| list.has_number((**value).into()));
            named.for_each(|value| *value = f32::NAN);
        }
        Ok(values)
    }

    /// The cell as JSON that means the same away from its file.
    pub fn to_json(&self) -> serde_json::Value {
        match self.value().as_ref() {
            Value::Missing => serde_json::Value::Null,
            _ if self.is_named_missing() => serde_json::Value::Null,
            Value::Integer(integer) => (*integer).into(),
            Value::Number(number) => (*number).into(),
            Value::Text(text) => (**text).into(),
            Value::Array(array) => array.to_json(),
            Value::Items(items) => items.to_vec().into(),
        }
    }
}
