//! How a record's cells become the one row of numbers that a graph reads.

use std::{borrow::Cow, f32::consts::TAU, sync::OnceLock};

use serde::{Deserialize, Serialize};
use sidewire_data::{
    Array, Cell, ClipShape, MissingValues, Record, Result, Vocabulary, WallClock, Zone,
};

use crate::{Expected, Suspect};

/// A time becomes the sine and cosine of the hour, around a day and around half a day, and then a
/// flag for each weekday.
const CLOCK_WIDTH: usize = 4 + 7;

/// What a column holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    /// One number, NaN if it is missing.
    Number,
    /// One category, as its token. A missing value is the category `""`.
    Category {
        /// The categories seen in training.
        categories: Vocabulary,
    },
    /// A set of items, as their tokens, padded with 0.
    Set {
        /// The items seen in training.
        items: Vocabulary,
        /// The most items that are read from one set.
        slots: usize,
    },
    /// An array: a vector, or a window of time x channels.
    Array {
        /// Its shape.
        shape: Vec<usize>,
    },
    /// One channel of a window cut from readings.
    Readings {
        /// Readings in a window.
        length: usize,
    },
    /// An image, as an array or as the path of a file.
    Image {
        /// Height, width and channels.
        shape: [usize; 3],
    },
}

impl Kind {
    /// The name in a manifest.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Category { .. } => "category",
            Self::Set { .. } => "set",
            Self::Array { .. } => "array",
            Self::Readings { .. } => "readings",
            Self::Image { .. } => "image",
        }
    }
}

/// One input column.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Field {
    /// The column's name.
    pub column: String,
    /// What it holds.
    #[serde(flatten)]
    pub kind: Kind,
    /// Some training rows had no value, so a JSON record may leave the column out.
    pub optional: bool,
    /// The values that are not suspect. Only columns of X have them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Expected>,
    /// Values that mean "no value" here, besides the usual ones.
    #[serde(default, skip_serializing_if = "MissingValues::is_empty")]
    pub missing: MissingValues,
    /// The unit that a number may be written with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The column holds times, and its array is their hour and weekday in this zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Zone>,
    /// The column holds sound, and its array is a clip of this shape.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sound: Option<ClipShape>,
    #[serde(skip)]
    warned: OnceLock<()>,
}

impl Field {
    /// A field for `column`.
    pub fn new(column: &str, kind: Kind, optional: bool) -> Self {
        Self {
            column: column.to_owned(),
            kind,
            optional,
            expected: None,
            missing: MissingValues::default(),
            unit: None,
            clock: None,
            sound: None,
            warned: OnceLock::new(),
        }
    }

    /// A field for a column of times.
    pub fn of_times(column: &str, zone: Zone, optional: bool) -> Self {
        Self {
            clock: Some(zone),
            ..Self::new(column, Kind::Array { shape: vec![CLOCK_WIDTH] }, optional)
        }
    }

    /// A field for a column of sounds.
    pub fn of_sounds(column: &str, clip: ClipShape, optional: bool) -> Self {
        Self {
            sound: Some(clip),
            ..Self::new(column, Kind::Array { shape: vec![clip.length] }, optional)
        }
    }

    /// The numbers that the field takes in a row.
    pub fn width(&self) -> usize {
        match &self.kind {
            Kind::Number | Kind::Category { .. } => 1,
            Kind::Set { slots: width, .. } | Kind::Readings { length: width } => *width,
            Kind::Array { shape } => shape.iter().product(),
            Kind::Image { shape } => shape.iter().product(),
        }
    }

    /// The field's categories or items, each of which has a token.
    pub fn tokens(&self) -> &[String] {
        match &self.kind {
            Kind::Category { categories: words } | Kind::Set { items: words, .. } => words.values(),
            _ => &[],
        }
    }

    fn cell<'a>(&'a self, record: &'a Record) -> Result<Cell<'a>> {
        let cell = if self.optional {
            record.optional_cell(&self.column)
        } else {
            record.cell(&self.column)
        };
        Ok(cell?.with_missing(&self.missing))
    }

    fn warn_once(&self, cell: Cell<'_>, what: impl FnOnce() -> String) {
        self.warned.get_or_init(|| tracing::warn!("{} (said once a column)", cell.error(what())));
    }

    fn token(&self, words: &Vocabulary, word: &str, cell: Cell<'_>, first: usize) -> Option<usize> {
        let position = words.position(word);
        if position.is_none() {
            self.warn_once(cell, || {
                format!("{word:?} is unseen in training, and counts as unknown")
            });
        }
        position.map(|position| first + position)
    }

    /// `values` are what [`Self::encode`] made of `record`.
    fn judge(&self, record: &Record, values: &[f32]) -> Option<Suspect> {
        let is_missing = match self.kind {
            Kind::Number => values[0].is_nan(),
            // A dead microphone.
            _ if self.sound.is_some() => values.iter().all(|&sample| sample == 0.0),
            // A missing category is encoded as an unseen one, and a missing set as an empty one.
            Kind::Category { .. } | Kind::Set { .. } if values[0] == 0.0 => {
                self.cell(record).is_ok_and(|cell| cell.is_missing())
            }
            _ => false,
        };
        if is_missing && !self.optional {
            return Some(Suspect::Missing);
        }
        self.expected.as_ref()?.judge(values)
    }

    fn encode(&self, record: &Record, first_token: usize, out: &mut Vec<f32>) -> Result<()> {
        let cell = self.cell(record)?;
        let end = out.len() + self.width();
        if let Some(zone) = &self.clock {
            out.extend(cell.wall_clock(zone)?.map_or([f32::NAN; CLOCK_WIDTH], clock_numbers));
            out.resize(end, 0.0);
            return Ok(());
        }
        if let Some(clip) = self.sound {
            if !(self.optional && cell.is_missing()) {
                out.extend(cell.sound(clip)?);
            }
            out.resize(end, 0.0);
            return Ok(());
        }
        match &self.kind {
            Kind::Number => {
                out.push(cell.number_in(self.unit.as_deref())?.unwrap_or(f64::NAN) as f32)
            }
            Kind::Category { categories } => {
                let token = self.token(categories, &cell.category()?, cell, first_token);
                out.push(token.unwrap_or(0) as f32);
            }
            Kind::Set { items, slots } => {
                let token = |item: &String| self.token(items, item, cell, first_token);
                let mut tokens: Vec<usize> = cell.items()?.iter().filter_map(token).collect();
                tokens.sort_unstable();
                tokens.dedup();
                if tokens.len() > *slots {
                    self.warn_once(cell, || format!("only {slots} items of a set are read"));
                }
                out.extend(tokens.into_iter().map(|token| token as f32));
                out.resize(end, 0.0);
            }
            _ if self.optional && cell.is_missing() => out.resize(end, f32::NAN),
            Kind::Array { shape } => out.extend(cell.array(shape)?.iter()),
            Kind::Readings { length } => out.extend(cell.array(&[*length])?.iter()),
            Kind::Image { shape } => out.extend(pixels(cell, *shape)?.iter()),
        }
        Ok(())
    }
}

fn clock_numbers(clock: WallClock) -> [f32; CLOCK_WIDTH] {
    let angle = TAU * clock.hour / 24.0;
    let mut numbers = [0.0; CLOCK_WIDTH];
    let (cycles, weekdays) = numbers.split_at_mut(4);
    cycles.copy_from_slice(&[angle.sin(), angle.cos(), (2.0 * angle).sin(), (2.0 * angle).cos()]);
    if let Some(weekday) = clock.weekday {
        weekdays[weekday] = 1.0;
    }
    numbers
}

fn pixels(cell: Cell<'_>, shape: [usize; 3]) -> Result<Cow<'_, [f32]>> {
    if cell.is_image_path() {
        Ok(cell.image(Some(shape))?.values.into())
    } else {
        cell.array(&shape)
    }
}

/// The columns of X, or of S, in the order that a graph reads them.
///
/// Tokens count from 1 through all the fields. Token 0 is "unknown" and adds nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    /// The columns.
    pub fields: Vec<Field>,
}

impl Schema {
    /// The numbers in a row. Without columns, a row is one zero.
    pub fn width(&self) -> usize {
        self.fields.iter().map(Field::width).sum::<usize>().max(1)
    }

    /// The names of the columns.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.column.as_str())
    }

    /// The columns whose readings are cut into windows.
    pub fn readings(&self) -> Vec<String> {
        let cut = self.fields.iter().filter(|field| matches!(field.kind, Kind::Readings { .. }));
        cut.map(|field| field.column.clone()).collect()
    }

    /// Appends the record's row to `out`, which is left as it was on an error.
    pub fn encode(&self, record: &Record, out: &mut Vec<f32>) -> Result<()> {
        let start = out.len();
        let mut first_token = 1;
        for field in &self.fields {
            field.encode(record, first_token, out).inspect_err(|_| out.truncate(start))?;
            first_token += field.tokens().len();
        }
        out.resize(out.len().max(start + 1), 0.0);
        Ok(())
    }

    /// As [`Self::encode`], and says why the record is unlike the training rows, if it is.
    pub fn encode_and_judge(&self, record: &Record, out: &mut Vec<f32>) -> Result<Option<Suspect>> {
        let mut start = out.len();
        self.encode(record, out)?;
        let mut found = None;
        for field in &self.fields {
            let end = start + field.width();
            match field.judge(record, &out[start..end]) {
                Some(Suspect::Missing) => return Ok(Some(Suspect::Missing)),
                mark => found = found.or(mark),
            }
            start = end;
        }
        Ok(found)
    }

    /// Fails if `count` rows are past the memory limit of `record`'s file. A path takes little room,
    /// but its pixels do not.
    pub fn check_memory(&self, record: &Record, count: usize) -> Result<()> {
        record.check_memory((count as u64).saturating_mul((self.width() * size_of::<f32>()) as u64))
    }

    /// The rows of all `records`, one after another.
    pub fn encode_all<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<Vec<f32>> {
        let mut records = records.into_iter().peekable();
        let count = records.size_hint().0;
        records.peek().map_or(Ok(()), |first| self.check_memory(first, count))?;
        let mut rows = Vec::with_capacity(count * self.width());
        records.into_iter().try_for_each(|record| self.encode(record, &mut rows))?;
        Ok(rows)
    }

    /// A cell as JSON that any machine reads alike: plain numbers, and pixels or samples for a path.
    pub fn portable(&self, cell: Cell<'_>) -> Result<serde_json::Value> {
        let field =
            self.fields.iter().find(|field| field.column.eq_ignore_ascii_case(cell.column()));
        let Some(field) = field else { return Ok(cell.to_json()) };
        let cell = cell.with_missing(&field.missing);
        if let Some(zone) = &field.clock {
            let has_date = cell.wall_clock(zone)?.is_some_and(|clock| clock.weekday.is_some());
            return Ok(if has_date {
                serde_json::json!(cell.time_in(Some(zone))?)
            } else {
                cell.to_json()
            });
        }
        if let Some(clip) = field.sound.filter(|_| !cell.is_missing()) {
            let values = cell.sound(clip)?;
            return Ok(Array { shape: vec![clip.length], values }.to_json());
        }
        Ok(match &field.kind {
            Kind::Number => cell.number_in(field.unit.as_deref())?.into(),
            Kind::Image { shape } if !cell.is_missing() => {
                Array { shape: shape.to_vec(), values: pixels(cell, *shape)?.into() }.to_json()
            }
            Kind::Array { shape } if !cell.is_missing() => {
                Array { shape: shape.clone(), values: cell.array(shape)?.into() }.to_json()
            }
            _ => cell.to_json(),
        })
    }
}
