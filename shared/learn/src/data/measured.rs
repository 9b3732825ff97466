//! Tells a measured quantity from classes that are numbered.

use sidewire_data::Record;

/// Numeric labels with more values than this may be measurements.
pub(super) const MANY_NUMERIC_CLASSES: usize = 50;
/// So many columns of X, spread over its row, are looked at.
const COLUMNS: usize = 64;
/// Neighbouring values differ by less than this share of what any two do, in mean square.
const SMOOTH: f64 = 0.1;

pub(super) fn advice_for_a_measurement(column: &str, distinct: usize) -> String {
    format!(
        "it looks like a measurement, with {distinct} different numbers, and each would be a \
         class. Pass --target {column} in place of --label to predict the number, or \
         --categorical {column} if they are classes"
    )
}

/// Whether the column holds numbers, of which some have a fraction or many occur once.
pub(super) fn has_many_odd_numbers(records: &[&Record], column: &str) -> bool {
    let number = |record: &&Record| {
        let cell = record.optional_cell(column)?;
        cell.number_in(cell.unit())
    };
    let Ok(numbers) = records.iter().map(number).collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    let mut numbers: Vec<f64> = numbers.into_iter().flatten().collect();
    numbers.sort_by(f64::total_cmp);
    let distinct = || numbers.chunk_by(f64::eq);
    let lone = distinct().filter(|same| same.len() == 1).count();
    numbers.iter().any(|number| number.fract() != 0.0) || 10 * lone > distinct().count()
}

/// Whether the classes are many numbers, and some column of X changes smoothly from each to the
/// next, as it does with an age or a count. `x` has a row for each of `labels`.
pub(super) fn x_follows_the_numbers(classes: &[String], labels: &[u32], x: &[f32]) -> bool {
    let numbers: Option<Vec<f64>> = classes.iter().map(|class| class.parse().ok()).collect();
    let Some(numbers) = numbers.filter(|numbers| numbers.len() > MANY_NUMERIC_CLASSES) else {
        return false;
    };
    let mut rising: Vec<usize> = (0..classes.len()).collect();
    rising.sort_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));

    let width = x.len() / labels.len();
    let changes_smoothly = |column: usize| {
        let mut sums = vec![0.0; classes.len()];
        let mut counts = vec![0.0; classes.len()];
        for (row, &label) in x.chunks(width).zip(labels).filter(|(row, _)| !row[column].is_nan()) {
            sums[label as usize] += f64::from(row[column]);
            counts[label as usize] += 1.0;
        }
        let means: Vec<f64> = rising.iter().map(|&class| sums[class] / counts[class]).collect();
        let centre = means.iter().sum::<f64>() / means.len() as f64;
        let between_any: f64 = means.iter().map(|mean| 2.0 * (mean - centre).powi(2)).sum();
        let between_neighbours: f64 = means.windows(2).map(|two| (two[1] - two[0]).powi(2)).sum();
        between_neighbours < SMOOTH * between_any
    };
    (0..width).step_by(width.div_ceil(COLUMNS)).any(changes_smoothly)
}
