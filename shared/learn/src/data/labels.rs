//! Learns the target: the classes of a column of labels, or the knots of a column of numbers.

use sidewire_data::{Record, Tally, Vocabulary, limits};
use sidewire_model::{Field, Kind};

use super::columns::{Hints, unit_of};
use crate::{
    error::{Error, Result},
    settings::LetterCase,
    target::{Number, Target},
};

/// Numeric labels with more values than this may be measurements.
const MANY_NUMERIC_CLASSES: usize = 50;

/// The numbers in `column`, as a target. `place` names the file.
pub(super) fn numeric_target(records: &[&Record], column: &str, place: &str) -> Result<Target> {
    let cells = records.iter().map(|record| record.optional_cell(column));
    let mut cells = cells.collect::<Result<Vec<_>, _>>()?;
    cells.retain(|cell| !cell.is_missing());
    let mut field = Field::new(column, Kind::Number, true);
    field.unit = unit_of(column, &cells)?.map(str::to_owned);
    field.missing =
        records.first().map(|record| record.missing_values().clone()).unwrap_or_default();

    let mut values = Vec::with_capacity(cells.len());
    for cell in cells {
        values.extend(cell.number_in(field.unit.as_deref()).map_err(|error| match cell.looks_numeric() {
            true => error,
            false => error.advise("Fix the cell, or pass --missing for a word that means no value, or --label for classes"),
        })?);
    }
    let cause = match values[..] {
        [] => "no row has a value".to_owned(),
        [first, ..] if values.iter().all(|&value| value == first) => {
            format!("the target is constant: every row has {first}, so there is nothing to learn")
        }
        _ => return Ok(Target::of_number(Number::new(field, values))),
    };
    Err(Error::data(format!("{place}, column {column:?}"), cause))
}

impl Hints {
    /// The labels in `column`, as a target. `place` names the file.
    pub(super) fn class_target(
        &self,
        records: &[&Record],
        column: &str,
        place: &str,
    ) -> Result<Target> {
        let labels = self.labels(records, column, place)?;
        Ok(Target { column: column.to_owned(), labels, number: None })
    }

    fn labels(&self, records: &[&Record], column: &str, place: &str) -> Result<Vocabulary> {
        let place = format!("{place}, column {column:?}");
        let mut tally = Tally::default();
        let mut unsure = None;
        for record in records {
            let cell = record.optional_cell(column)?;
            let Some(label) = cell.text()? else { continue };
            tally.add(&label);
            unsure = unsure.or(cell.is_missing().then_some(label));
        }
        if let Some(label) = unsure {
            tracing::warn!(
                "{place}: {label:?} counts as a label. Leave the cell empty if the label is unknown"
            );
        }
        let labels = tally.vocabulary(self.letter_case == Some(LetterCase::Keep), 1);
        let cause = match labels.values() {
            many if !self.categorical.iter().any(|named| named == column)
                && looks_measured(records, column, many.len()) =>
            {
                format!(
                    "it looks like a measurement, with {} different numbers, and each would be a \
                     class. Pass --target {column} in place of --label to predict the number, or \
                     --categorical {column} if they are classes",
                    many.len()
                )
            }
            many if many.len() > limits::CLASSES => {
                format!(
                    "it has {} classes; the limit is {}. Is it the label?",
                    many.len(),
                    limits::CLASSES
                )
            }
            _ if self.letter_case.is_none()
                && let Some((a, b)) = tally.case_clash() =>
            {
                format!(
                    "{a:?} and {b:?} differ only in letter case. Pass --letter-case ignore if they are one class, or --letter-case keep"
                )
            }
            [] => "no row has a label".to_owned(),
            [only] => format!("there is only one class, {only:?}, and training needs two"),
            _ => return Ok(labels),
        };
        Err(Error::data(place, cause))
    }
}

/// Whether the column holds numbers with many `distinct` values, and some have fractions or many
/// occur once.
fn looks_measured(records: &[&Record], column: &str, distinct: usize) -> bool {
    if distinct <= MANY_NUMERIC_CLASSES {
        return false;
    }
    let numbers = records.iter().map(|record| record.optional_cell(column)?.number());
    let Ok(numbers) = numbers.collect::<Result<Vec<_>, _>>() else { return false };
    let mut numbers: Vec<f64> = numbers.into_iter().flatten().collect();
    numbers.sort_by(f64::total_cmp);
    let lone = numbers.chunk_by(f64::eq).filter(|same| same.len() == 1).count();
    numbers.iter().any(|number| number.fract() != 0.0) || 10 * lone > distinct
}
