//! Learns the target: the classes of a column of labels, or the knots of a column of numbers.

use sidewire_data::{Cell, Record, Tally, Vocabulary, limits};
use sidewire_model::{Field, Kind};

use super::{
    columns::Hints,
    measured::{MANY_NUMERIC_CLASSES, advice_for_a_measurement, has_many_odd_numbers},
};
use crate::{
    error::{Error, Result},
    settings::LetterCase,
    target::{Number, Target},
};

/// The numbers in `column`, as a target. `place` names the file.
pub(super) fn numeric_target(records: &[&Record], column: &str, place: &str) -> Result<Target> {
    let cells = records.iter().map(|record| record.optional_cell(column));
    let mut cells = cells.collect::<Result<Vec<_>, _>>()?;
    cells.retain(|cell| !cell.is_missing());
    let mut field = Field::new(column, Kind::Number, true);
    let units: Vec<&str> = cells.iter().filter_map(Cell::unit).collect();
    field.unit = units.first().filter(|_| 2 * units.len() > cells.len()).map(|&unit| unit.into());
    field.missing =
        records.first().map(|record| record.missing_values().clone()).unwrap_or_default();

    let mut values = Vec::with_capacity(cells.len());
    for cell in &cells {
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
        _ => {
            let number = Number::new(field, values.clone());
            warn_of_strays(&number, &cells, &values);
            return Ok(Target::of_number(number));
        }
    };
    Err(Error::data(format!("{place}, column {column:?}"), cause))
}

/// `values` are those of `cells`.
fn warn_of_strays(number: &Number, cells: &[Cell<'_>], values: &[f64]) {
    let mut strays = cells.iter().zip(values).filter(|&(_, &value)| number.is_stray(value));
    if let Some((cell, value)) = strays.next() {
        let cause = format!(
            "{value} is far from every usual value ({} other rows are too), and is learnt as the \
             nearest of those",
            strays.count()
        );
        tracing::warn!("{}", cell.error(cause).advise("If it means no value, pass --missing"));
    }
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

    pub(super) fn names_as_categorical(&self, column: &str) -> bool {
        self.categorical.iter().any(|named| named == column)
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
            many if many.len() > MANY_NUMERIC_CLASSES
                && !self.names_as_categorical(column)
                && has_many_odd_numbers(records, column) =>
            {
                advice_for_a_measurement(column, many.len())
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
