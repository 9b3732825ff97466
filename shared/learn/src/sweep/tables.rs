//! A sweep's tables.

use std::collections::BTreeMap;

use super::results::{Mean, Meter, Point};
use crate::{
    report::TextTable,
    target::{ClassOutcome, Measure, Outcome, amount, wilson_interval},
};

pub(super) const CLASSES_SHOWN: usize = 40;

/// `results.csv`: one row for each method, rung and seed.
pub(super) fn results(means: &[Mean<'_>], meter: Meter<'_>) -> TextTable {
    let header = match means[0].measure() {
        Measure::Accuracy => {
            "method seed k bits bytes socket_bytes accuracy accuracy_low accuracy_high \
             macro_f1 log_loss ece socket_bytes_single samples validation_accuracy compressed_bytes code_bits"
        }
        Measure::Rmse => {
            "method seed k bits bytes socket_bytes rmse rmse_low rmse_high \
             mae coverage interval_width socket_bytes_single samples validation_rmse compressed_bytes code_bits"
        }
    };
    let rounded = |figure: f64| (figure as f32).to_string();
    let row = |point: &&Point| {
        let [batched, single] = meter(point.bytes);
        let counts = [point.seed, point.k as u64, point.bits.into(), point.bytes as u64];
        let mut figures = vec![batched];
        match &point.outcome {
            Outcome::Classes(outcome) => {
                figures.push(outcome.accuracy);
                figures.extend(wilson_interval(outcome.accuracy, outcome.samples));
                figures.extend([outcome.macro_f1(), outcome.log_loss, outcome.ece()]);
                figures.extend([single, outcome.samples, point.validation]);
            }
            Outcome::Number(outcome) => {
                figures.push(outcome.rmse);
                figures.extend([-1.0, 1.0].map(|side| outcome.rmse + side * outcome.rmse_margin));
                figures.extend([outcome.mae, outcome.coverage, outcome.width]);
                figures.extend([single, outcome.samples, -point.validation]);
            }
        }
        let mut cells = vec![point.method.name()];
        cells.extend(counts.map(|count| count.to_string()));
        cells.extend(figures.into_iter().map(rounded));
        cells.push(point.compressed_bytes.map(rounded).unwrap_or_default());
        cells.push(point.code_bits.to_string());
        cells
    };
    TextTable::new(header.split(' '), means.iter().flat_map(Mean::seeds).map(row))
}

/// What the overview shows besides the score.
fn further_figures(outcome: &Outcome) -> [f64; 3] {
    match outcome {
        Outcome::Classes(outcome) => [outcome.macro_f1(), outcome.log_loss, outcome.ece()],
        Outcome::Number(outcome) => [outcome.mae, outcome.coverage, outcome.width],
    }
}

/// The mean over seeds. Of many rungs, it shows those whose k is a power of two.
pub(super) fn overview(means: &[Mean<'_>], meter: Meter<'_>) -> TextTable {
    let measure = means[0].measure();
    let is_shown = |mean: &&Mean<'_>| means.len() <= 40 || mean.point().k.count_ones() <= 1;
    let row = |mean: &Mean<'_>| {
        let Point { method, k, bits, code_bits, bytes, .. } = *mean.point();
        let [batched, _] = meter(bytes);
        let mut cells = vec![
            method.name(),
            if method.has_rungs() { format!("{k} x {bits}") } else { String::new() },
            code_bits.to_string(),
            bytes.to_string(),
            format!("{batched:.1}"),
            measure.cell(mean.validation()),
            format!("{} ± {}", measure.cell(mean.score()), measure.cell(mean.margin())),
        ];
        let further = [0, 1, 2].map(|at| mean.of(|point| further_figures(&point.outcome)[at]));
        cells.extend(further.map(|figure| match measure {
            Measure::Accuracy => format!("{figure:.3}"),
            Measure::Rmse => amount(figure),
        }));
        cells
    };
    let figures = match measure {
        Measure::Accuracy => ["validation, %", "test, %", "macro-F1", "log loss", "ECE"],
        Measure::Rmse => ["validation RMSE", "test RMSE", "MAE", "coverage", "interval width"],
    };
    let header = ["method", "k x bits", "bits", "bytes", "socket"].into_iter().chain(figures);
    TextTable::new(header, means.iter().filter(is_shown).map(row))
}

/// For the commonest classes.
pub(super) fn confusion(outcome: &ClassOutcome, labels: &[String]) -> TextTable {
    let mut totals = vec![0.0; labels.len() + 1];
    let mut counts = BTreeMap::new();
    for meeting in &outcome.confusion {
        totals[meeting.truth] += meeting.count;
        counts.insert((meeting.truth, meeting.answer), meeting.count);
    }
    let mut shown: Vec<usize> = (0..labels.len()).collect();
    shown.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
    shown.truncate(CLASSES_SHOWN);
    shown.sort_unstable();

    let row = |truth: usize| -> Vec<f64> {
        shown.iter().map(|&answer| counts.get(&(truth, answer)).copied().unwrap_or(0.0)).collect()
    };
    let cells = |&truth: &usize| {
        let counts = row(truth).into_iter().map(|count| format!("{count:.0}"));
        std::iter::once(labels[truth].clone()).chain(counts).collect()
    };
    let shades = |&truth: &usize| {
        row(truth).iter().map(|count| count / f64::max(totals[truth], 1e-9)).collect()
    };
    let header = std::iter::once("").chain(shown.iter().map(|&class| &*labels[class]));
    TextTable::new(header, shown.iter().map(cells)).shaded(shown.iter().map(shades).collect())
}
