//! A sweep's page.

use super::{
    advice::Advice,
    method::SweepMethod,
    results::{Mean, Point, Trial},
    tables::{CLASSES_SHOWN, confusion},
};
use crate::{
    error::Result,
    report::{Ink, Mark, Plot, Section, Series, TextTable},
};

/// What accuracy is plotted against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Across {
    Bytes,
    Features,
}

pub(super) fn accuracy_plot(means: &[Mean<'_>], across: Across) -> Plot {
    let of_features =
        || means.iter().map(Mean::point).filter(|point| point.method.sends_features());
    let several_widths = of_features().any(|point| point.bits != means[0].point().bits);
    let name = |&Point { method, bits, bytes, .. }: &Point| match method {
        SweepMethod::Raw => format!("raw upload, {bytes} B"),
        SweepMethod::SideOnly => "S alone".to_owned(),
        SweepMethod::XOnly => "X alone".to_owned(),
        SweepMethod::Label => "device's label".to_owned(),
        SweepMethod::Posterior => "device's posterior".to_owned(),
        _ if several_widths => format!("{}, {bits} bits", method.name()),
        _ => method.name(),
    };
    let position = |mean: &Mean<'_>| match across {
        Across::Bytes => (mean.point().bytes.max(1) as f64).log2(),
        Across::Features => mean.point().k as f64,
    };
    let series = |line: &[Mean<'_>]| {
        let first = line[0].point();
        // Of the rungs that take the same bytes, the longest.
        let rungs = line.chunk_by(|a, b| position(a) == position(b)).filter_map(<[_]>::last);
        let mark = if first.method.has_rungs() { Mark::Path } else { Mark::Level };
        Series::new(name(first), mark, rungs.map(|mean| (position(mean), 100.0 * mean.accuracy())))
    };

    let line_of = |mean: &Mean<'_>| (mean.point().method, mean.point().bits);
    let lines = means.chunk_by(|a, b| line_of(a) == line_of(b)).map(series).collect();
    match across {
        Across::Bytes => Plot {
            doubling: true,
            ..Plot::new("payload bytes a sample", "test accuracy, %", lines)
        },
        Across::Features => Plot::new("k, features sent", "test accuracy, %", lines),
    }
}

fn by_feature(name: &str, values: &[f64]) -> Series {
    Series::new(name, Mark::Path, (1..).map(f64::from).zip(values.iter().copied()))
}

/// The gains of the conditional H-score, or else the paper's correlations.
fn spectrum(trials: &[Trial]) -> Result<Option<Section>> {
    let of = |method| {
        trials.iter().find(|trial| trial.points.first().is_some_and(|point| point.method == method))
    };
    if let Some(trial) = of(SweepMethod::Conditional).or(of(SweepMethod::Refined)) {
        let note = "What each feature of the H-score stage adds to S and to the features before \
                    it: the fall in the Brier score on held-out rows, times the number of classes.";
        let plot = Plot::new("feature", "held-out gain", vec![by_feature("", &trial.gains)]);
        return Section::plot("The spectrum", note, &plot).map(Some);
    }
    let section = of(SweepMethod::Paper).map(|trial| {
        let lines = vec![
            by_feature("training rows", &trial.training_sigmas),
            by_feature("held-out rows", &trial.correlations),
        ];
        let note =
            "The correlation of each of the paper's modes. A gap between the lines is overfitting.";
        Section::plot("The spectrum", note, &Plot::new("feature", "σ", lines))
    });
    section.transpose()
}

pub(super) fn sections(
    trials: &[Trial],
    means: &[Mean<'_>],
    advice: &Advice<'_>,
    overview: TextTable,
) -> Result<Vec<Section>> {
    let mut sections = vec![
        Section::plot(
            "Accuracy against bytes",
            "Dashed lines have one size: all of X, a label, or nothing.",
            &accuracy_plot(means, Across::Bytes),
        )?,
        Section::plot(
            "Accuracy against k",
            "One model serves every k: a shorter code is a prefix of a longer one.",
            &accuracy_plot(means, Across::Features),
        )?,
    ];
    sections.extend(spectrum(trials)?);

    let Point { method, bytes, outcome, .. } = advice.chosen.point();
    let subject = format!("For {} at {bytes} B, on the first seed.", method.name());
    let filled = outcome.reliability.iter().filter(|bin| bin.share >= 0.005);
    let observed =
        Series::new("observed", Mark::Path, filled.map(|bin| (bin.confidence, bin.accuracy)));
    let ideal = Series::new("perfectly calibrated", Mark::Curve, [(0.0, 0.0), (1.0, 1.0)]);
    let plot =
        Plot::new("confidence", "accuracy", vec![observed, Series { ink: Ink::Grey, ..ideal }]);
    let note = format!("{subject} The expected calibration error is {:.3}.", outcome.ece());
    sections.push(Section::plot("Reliability", note, &plot)?);

    let note = format!(
        "{subject} Rows are true labels and columns are answers, for up to {CLASSES_SHOWN} classes."
    );
    sections.push(Section::table("Confusion matrix", note, confusion(outcome, &trials[0].labels)));
    let note = "The mean over seeds, with Wilson's 95% interval. Socket bytes are for batches of 64 \
                samples, a second apart. results.csv has every k.";
    sections.push(Section::table("Figures", note, overview));
    Ok(sections)
}
