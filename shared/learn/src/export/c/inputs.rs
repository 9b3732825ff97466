//! The columns of X: their description in the header, and the tables that tell the C about them.

use std::{collections::HashSet, ops::RangeInclusive};

use sidewire_model::{Field, Kind, Manifest};

use super::{
    constants::{
        Constants,
        Word::{Count, Float},
    },
    program::{Buffer, Place},
    text::{quoted, wrapped},
};
use crate::error::{Error, Result};

/// A column, with its place in a sample.
pub(super) struct Placed<'a> {
    pub(super) field: &'a Field,
    pub(super) start: usize,
    /// Where it starts in a sample without its clip.
    input: usize,
    /// That of its first category or item, if it has any.
    pub(super) first_token: usize,
}

pub(super) struct Column {
    pub(super) comment: String,
    /// Capitals, digits and underscores, and unlike any other column's.
    pub(super) identifier: String,
    pub(super) start: usize,
}

pub(super) struct Ring {
    pub(super) channels: usize,
    pub(super) length: usize,
    pub(super) hop: usize,
}

pub(super) struct Sound {
    pub(super) start: usize,
    pub(super) length: usize,
    pub(super) rate: u32,
    pub(super) has_full_scale: bool,
    pub(super) is_complete: bool,
    /// The numbers of the other columns.
    pub(super) others: usize,
}

pub(super) struct Inputs {
    pub(super) width: usize,
    pub(super) columns: Vec<Column>,
    /// The rows of `model.slots`.
    pub(super) slots: usize,
    /// The text of every token.
    pub(super) spellings: Constants,
    /// The rows of `model.expectations`.
    pub(super) judged: usize,
    pub(super) has_clock: bool,
    pub(super) ring: Option<Ring>,
    pub(super) sound: Option<Sound>,
}

/// Fails, naming the column, if the C cannot read one.
pub(super) fn check(manifest: &Manifest) -> Result<()> {
    let mut has_sound = false;
    for (number, field) in manifest.x.fields.iter().enumerate() {
        let extractor = manifest.details.x_extractors.get(number);
        let what = if extractor.is_some_and(|name| name == "backbone") {
            "passes through a backbone"
        } else if matches!(field.kind, Kind::Image { .. }) {
            "is an image, read by convolutions"
        } else if field.sound.is_some() && std::mem::replace(&mut has_sound, true) {
            "is a second sound"
        } else {
            continue;
        };
        return Err(Error::Setting(format!(
            "the column {:?} {what}, which cannot be exported to C. Run this bundle with \
             `sidewire edge`, or train one without the column",
            field.column
        )));
    }
    Ok(())
}

pub(super) fn placed(manifest: &Manifest) -> Vec<Placed<'_>> {
    let mut columns = Vec::new();
    let mut start = 0;
    let mut input = 0;
    let mut first_token = 1;
    for field in &manifest.x.fields {
        columns.push(Placed { field, start, input, first_token });
        start += field.width();
        input += if field.sound.is_some() { 0 } else { field.width() };
        first_token += field.tokens().len();
    }
    columns
}

/// Where each number of a sample is, for the layers.
pub(super) fn places(columns: &[Placed<'_>]) -> Vec<Place> {
    let of_column = |column: &Placed<'_>| {
        let buffer = if column.field.sound.is_some() { Buffer::Clip } else { Buffer::Input };
        Place { buffer, at: column.input }.onwards(column.field.width())
    };
    columns.iter().flat_map(of_column).collect()
}

impl Placed<'_> {
    fn has_tokens(&self) -> bool {
        matches!(self.field.kind, Kind::Category { .. } | Kind::Set { .. })
    }

    fn end_token(&self) -> usize {
        self.first_token + self.field.tokens().len()
    }

    fn comment(&self) -> String {
        let Self { field, first_token, .. } = *self;
        let tokens = || {
            let named = (first_token..)
                .zip(field.tokens())
                .map(|(token, text)| format!("{token} {}", quoted(text)));
            wrapped(named, " *   ")
        };
        let what = match (&field.kind, &field.clock, field.sound) {
            (_, Some(zone), _) => {
                format!("11 numbers for a local time in {}", quoted(&zone.to_string()))
            }
            (_, _, Some(clip)) => {
                let unit = if clip.has_full_scale {
                    "from -1 to 1 or as 16-bit PCM"
                } else {
                    "in the sensor's unit"
                };
                format!("{} samples at {} Hz, {unit}", clip.length, clip.rate)
            }
            (Kind::Category { .. }, ..) => {
                format!("the token of a category, or 0 for any other:\n{}", tokens())
            }
            (Kind::Set { slots, .. }, ..) => format!(
                "the tokens of up to {slots} different items, and then zeros:\n{}",
                tokens()
            ),
            (Kind::Readings { length }, ..) => format!("{length} readings, the oldest first"),
            (Kind::Array { shape }, ..) => format!("an array of shape {shape:?}, row after row"),
            _ => match &field.unit {
                Some(unit) => format!("a number, in {}", quoted(unit)),
                None => "a number".to_owned(),
            },
        };
        format!("{}: {what}", quoted(&field.column))
    }

    /// Whether NaN here marks a sample as missing a value.
    fn is_complete(&self) -> bool {
        let had_no_gap = self.field.expected.as_ref().is_some_and(|expected| expected.complete);
        match self.field.kind {
            Kind::Number => had_no_gap || !self.field.optional,
            _ if self.has_tokens() => !self.field.optional,
            _ => had_no_gap,
        }
    }

    fn ranges(&self) -> Vec<RangeInclusive<f32>> {
        let ranges = self.field.expected.iter().flat_map(|expected| expected.ranges.clone());
        // A device could give another column's token, which a record cannot.
        let own_tokens = self.first_token as f32..=(self.end_token() - 1) as f32;
        ranges.map(|range| if self.has_tokens() { own_tokens.clone() } else { range }).collect()
    }
}

fn describe(columns: &[Placed<'_>]) -> Vec<Column> {
    let mut taken = HashSet::new();
    let describe = |column: &Placed<'_>| {
        let words = column.field.column.split(|character: char| !character.is_ascii_alphanumeric());
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        let mut identifier = words.join("_").to_ascii_uppercase();
        while identifier.is_empty() || !taken.insert(identifier.clone()) {
            identifier +=
                &format!("{}AT_{}", if identifier.is_empty() { "" } else { "_" }, column.start);
        }
        Column { comment: column.comment(), identifier, start: column.start }
    };
    columns.iter().map(describe).collect()
}

/// Returns how many there are.
fn store_slots(columns: &[Placed<'_>], constants: &mut Constants) -> usize {
    let mut slots = Vec::new();
    for column in columns.iter().filter(|column| column.has_tokens()) {
        let missing = match &column.field.kind {
            Kind::Category { categories } => {
                categories.position("").map_or(0, |at| column.first_token + at)
            }
            _ => 0,
        };
        let inputs = column.input..column.input + column.field.width();
        slots.extend(
            inputs.map(|input| [input, column.first_token, column.end_token(), missing].map(Count)),
        );
    }
    if !slots.is_empty() {
        constants.table("slot", "slots", slots.iter().copied());
    }
    slots.len()
}

fn spellings(columns: &[Placed<'_>]) -> Constants {
    let mut spellings = Constants::default();
    let starts = spellings.texts("texts", columns.iter().flat_map(|column| column.field.tokens()));
    // The last entry keeps the list from being empty.
    spellings.counts("starts", starts.into_iter().chain([0]));
    spellings
}

/// Returns how many there are.
fn store_expectations(columns: &[Placed<'_>], constants: &mut Constants) -> usize {
    let mut ranges = Vec::new();
    let mut expectations = Vec::new();
    for column in columns.iter().filter(|column| column.field.sound.is_none()) {
        let own = column.ranges();
        let is_complete = usize::from(column.is_complete());
        expectations.push(
            [column.input, column.field.width(), is_complete, ranges.len(), own.len()].map(Count),
        );
        ranges.extend(own.iter().map(|range| [Float(*range.start()), Float(*range.end())]));
    }
    constants.table("expectation", "expectations", expectations.iter().copied());
    constants.table("range", "ranges", ranges);
    expectations.len()
}

/// The ring holds the columns of readings, or else the arrays of time x channels if all are as long.
fn store_ring(
    manifest: &Manifest,
    columns: &[Placed<'_>],
    constants: &mut Constants,
) -> Option<Ring> {
    let mut rings = Vec::new();
    let mut lengths = Vec::new();
    for &Placed { field, start, .. } in columns {
        let [length, channels] = match &field.kind {
            Kind::Readings { length } => [*length, 1],
            Kind::Array { shape } if manifest.window.is_none() && shape.len() == 2 => {
                [shape[0], shape[1]]
            }
            _ => continue,
        };
        rings.extend((0..channels).map(|channel| [Count(start + channel), Count(channels)]));
        lengths.push(length);
    }
    lengths.dedup();
    let [length] = lengths[..] else { return None };
    constants.table("ring", "rings", rings.iter().copied());
    Some(Ring {
        channels: rings.len(),
        length,
        hop: manifest.window.map_or(length, |window| window.hop),
    })
}

impl Inputs {
    pub(super) fn new(
        manifest: &Manifest,
        columns: &[Placed<'_>],
        constants: &mut Constants,
    ) -> Self {
        let width = manifest.x.width();
        let sound = |&Placed { field, start, .. }: &Placed<'_>| {
            field.sound.map(|clip| Sound {
                start,
                length: clip.length,
                rate: clip.rate,
                has_full_scale: clip.has_full_scale,
                is_complete: !field.optional,
                others: width - clip.length,
            })
        };
        Self {
            width,
            columns: describe(columns),
            slots: store_slots(columns, constants),
            spellings: spellings(columns),
            judged: store_expectations(columns, constants),
            has_clock: columns.iter().any(|column| column.field.clock.is_some()),
            ring: store_ring(manifest, columns, constants),
            sound: columns.iter().find_map(sound),
        }
    }
}
