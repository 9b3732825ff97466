//! A table of counts, with X's categories in its first column and Y's in its header.

use sidewire_data::Table;

use super::counts::{Counter, Counts};
use crate::{error::Result, linear::Matrix, settings::Settings};

const TOTALS: [&str; 3] = ["total", "totals", "grand total"];
/// With fewer lines than this, one may be the sum of the others by chance.
const FEWEST_FOR_A_SUM: usize = 3;

/// The rows of `counts` that are not margins. A margin is named as one, or is the first or last row
/// and the sum of the others.
fn without_margins(names: &[String], counts: &Matrix, place: &str) -> Vec<usize> {
    let is_named = |at: usize| TOTALS.contains(&names[at].to_lowercase().as_str());
    let (mut margins, mut kept): (Vec<usize>, Vec<usize>) =
        (0..names.len()).partition(|&at| is_named(at));
    let sums = counts.select_rows(&kept).row_sum();
    let is_sum = |&at: &usize| (2.0 * counts.row(at) - &sums).norm() <= 1e-9 * sums.norm();
    let ends = [kept.last(), kept.first()].into_iter().flatten().copied();
    let summing = ends.filter(|_| kept.len() >= FEWEST_FOR_A_SUM).find(is_sum);
    if let Some(margin) = summing {
        kept.retain(|&at| at != margin);
        margins.push(margin);
    }
    for margin in margins {
        tracing::warn!("{place}: the totals are left out, under {:?}", names[margin]);
    }
    kept
}

pub(super) fn counts(table: &Table, settings: &Settings) -> Result<Counts> {
    let [x_column, y_names @ ..] = table.columns.names() else {
        return Counter::default().finish(&table.name, Default::default(), true, settings);
    };
    let mut x_names = Vec::new();
    let mut counts = Matrix::zeros(table.records.len(), y_names.len());
    let mut names_are_numbers = true;
    for (row, record) in table.records.iter().enumerate() {
        let mut cells = record.cells();
        let Some(name) = cells.next() else { continue };
        names_are_numbers &= name.looks_numeric();
        x_names.push(name.text()?.ok_or_else(|| name.error("the row has no name"))?.into_owned());
        if !record.is_whole() {
            return Err(name.error("the row has fewer cells than the header").into());
        }
        for (count, cell) in counts.row_mut(row).iter_mut().zip(cells) {
            *count = if cell.text()?.is_none() { 0.0 } else { cell.count()? };
        }
    }
    if names_are_numbers {
        tracing::warn!(
            "{}: the first column, {x_column:?}, is read as the names of the rows",
            table.name
        );
    }

    let columns = without_margins(y_names, &counts.transpose(), &table.name);
    let mut counter = Counter::default();
    for row in without_margins(&x_names, &counts, &table.name) {
        for &column in &columns {
            counter.add([&x_names[row], "", &y_names[column]], counts[(row, column)]);
        }
    }
    counter.finish(&table.name, [vec![x_column.clone()], Vec::new(), Vec::new()], true, settings)
}
