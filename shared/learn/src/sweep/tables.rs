//! A sweep's tables.

use std::collections::BTreeMap;

use super::results::{Mean, Meter, Point};
use crate::{
    report::TextTable,
    target::{Outcome, wilson_interval},
};

pub(super) const CLASSES_SHOWN: usize = 40;

/// `results.csv`: one row for each method, rung and seed.
pub(super) fn results(means: &[Mean<'_>], meter: Meter<'_>) -> TextTable {
    let header = "method seed k bits bytes socket_bytes accuracy accuracy_low accuracy_high \
                  macro_f1 log_loss ece socket_bytes_single samples validation_accuracy compressed_bytes";
    let rounded = |figure: f64| ((figure * 1e6).round() / 1e6).to_string();
    let row = |point: &&Point| {
        let outcome = &point.outcome;
        let [low, high] = wilson_interval(outcome.accuracy, outcome.samples);
        let [batched, single] = meter(point.bytes);
        let counts = [point.seed, point.k as u64, point.bits.into(), point.bytes as u64];
        let figures = [
            batched,
            outcome.accuracy,
            low,
            high,
            outcome.macro_f1(),
            outcome.log_loss,
            outcome.ece(),
            single,
            outcome.samples,
            point.validation,
        ];
        let mut cells = vec![point.method.name()];
        cells.extend(counts.map(|count| count.to_string()));
        cells.extend(figures.map(rounded));
        cells.push(point.compressed_bytes.map(rounded).unwrap_or_default());
        cells
    };
    TextTable::new(header.split(' '), means.iter().flat_map(Mean::seeds).map(row))
}

/// The mean over seeds. Of many rungs, it shows those whose k is a power of two.
pub(super) fn overview(means: &[Mean<'_>], meter: Meter<'_>) -> TextTable {
    let is_shown = |mean: &&Mean<'_>| means.len() <= 40 || mean.point().k.count_ones() <= 1;
    let row = |mean: &Mean<'_>| {
        let Point { method, k, bits, bytes, .. } = *mean.point();
        let [batched, _] = meter(bytes);
        vec![
            method.name(),
            if method.has_rungs() { format!("{k} x {bits}") } else { String::new() },
            bytes.to_string(),
            format!("{batched:.1}"),
            format!("{:.1}", 100.0 * mean.validation()),
            format!("{:.1} ± {:.1}", 100.0 * mean.accuracy(), 100.0 * mean.half_width()),
            format!("{:.3}", mean.of(|point| point.outcome.macro_f1())),
            format!("{:.3}", mean.of(|point| point.outcome.log_loss)),
            format!("{:.3}", mean.of(|point| point.outcome.ece())),
        ]
    };
    let header = [
        "method",
        "k x bits",
        "bytes",
        "socket",
        "validation, %",
        "test, %",
        "macro-F1",
        "log loss",
        "ECE",
    ];
    TextTable::new(header, means.iter().filter(is_shown).map(row))
}

/// For the commonest classes.
pub(super) fn confusion(outcome: &Outcome, labels: &[String]) -> TextTable {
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
