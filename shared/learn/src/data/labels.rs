//! Learns the classes of a column of labels.

use sidewire_data::{Record, Tally, Vocabulary, limits};

use super::columns::Hints;
use crate::{
    error::{Error, Result},
    settings::LetterCase,
};

/// Numeric labels with more values than this may be measurements.
const MANY_NUMERIC_CLASSES: usize = 50;

impl Hints {
    /// The labels in `column`. `place` names the file.
    pub(crate) fn labels(
        &self,
        records: &[&Record],
        column: &str,
        place: &str,
    ) -> Result<Vocabulary> {
        let place = format!("{place}, column {column:?}");
        let mut tally = Tally::default();
        let mut unsure = None;
        for record in records {
            let cell = record.cell(column)?;
            let label = cell.text()?.unwrap_or_default();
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
                     class. Cut it into ranges, or pass --categorical {column} if they are classes",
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
    let numbers = records.iter().map(|record| record.cell(column)?.number());
    let Ok(numbers) = numbers.collect::<Result<Vec<_>, _>>() else { return false };
    let mut numbers: Vec<f64> = numbers.into_iter().flatten().collect();
    numbers.sort_by(f64::total_cmp);
    let lone = numbers.chunk_by(f64::eq).filter(|same| same.len() == 1).count();
    numbers.iter().any(|number| number.fract() != 0.0) || 10 * lone > distinct
}
