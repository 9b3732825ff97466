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
    target::{ClassOutcome, Measure, NumberOutcome, Outcome, percent},
};

/// What the score is plotted against.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Across {
    Bits,
    Features,
}

pub(super) fn score_plot(means: &[Mean<'_>], across: Across) -> Plot {
    let measure = means[0].measure();
    let has_several_widths = |point: &Point| {
        means
            .iter()
            .map(Mean::point)
            .any(|other| other.method == point.method && other.bits != point.bits)
    };
    let name = |point @ &Point { method, bits, bytes, .. }: &Point| match method {
        SweepMethod::Raw => format!("raw upload, {bytes} B"),
        SweepMethod::SideOnly => "S alone".to_owned(),
        SweepMethod::XOnly => "X alone".to_owned(),
        SweepMethod::Label if measure == Measure::Rmse => "device's estimate".to_owned(),
        SweepMethod::Label => "device's label".to_owned(),
        SweepMethod::Posterior => "device's posterior".to_owned(),
        _ if has_several_widths(point) => format!("{}, {bits}-bit", method.name()),
        _ => method.name(),
    };
    let position = |mean: &Mean<'_>| match across {
        Across::Bits => (mean.point().code_bits.max(1) as f64).log2(),
        Across::Features => mean.point().k as f64,
    };
    let series = |line: &[Mean<'_>]| {
        let first = line[0].point();
        let has_place = first.method.has_rungs()
            || (first.method == SweepMethod::Label && across == Across::Bits);
        let mark = if has_place { Mark::Path } else { Mark::Level };
        Series::new(
            name(first),
            mark,
            line.iter().map(|mean| (position(mean), measure.figure(mean.score()))),
        )
    };

    let line_of = |mean: &Mean<'_>| (mean.point().method, mean.point().bits);
    let lines = means.chunk_by(|a, b| line_of(a) == line_of(b)).map(series).collect();
    let x_title = match across {
        Across::Bits => "payload bits a sample",
        Across::Features => "k, features sent",
    };
    let y_title = if measure == Measure::Rmse { "test RMSE" } else { "test accuracy, %" };
    Plot { doubling: across != Across::Features, ..Plot::new(x_title, y_title, lines) }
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
                    it: the fall in the Brier score on held-out rows, times the number of classes or knots.";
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

fn class_sections(
    outcome: &ClassOutcome,
    labels: &[String],
    subject: &str,
) -> Result<Vec<Section>> {
    let filled = outcome.reliability.iter().filter(|bin| bin.share >= 0.005);
    let observed =
        Series::new("observed", Mark::Path, filled.map(|bin| (bin.confidence, bin.accuracy)));
    let ideal = Series::new("perfectly calibrated", Mark::Curve, [(0.0, 0.0), (1.0, 1.0)]);
    let plot =
        Plot::new("confidence", "accuracy", vec![observed, Series { ink: Ink::Grey, ..ideal }]);
    let note = format!("{subject} The expected calibration error is {:.3}.", outcome.ece());
    let reliability = Section::plot("Reliability", note, &plot)?;

    let note = format!(
        "{subject} Rows are true labels and columns are answers, for up to {CLASSES_SHOWN} classes."
    );
    Ok(vec![reliability, Section::table("Confusion matrix", note, confusion(outcome, labels))])
}

fn predicted_against_true(outcome: &NumberOutcome, subject: &str) -> Result<Section> {
    let truths = || outcome.plotted.iter().map(|row| row.truth);
    let ends = [truths().fold(f64::MAX, f64::min), truths().fold(f64::MIN, f64::max)];
    let exact = Series::new("exact", Mark::Curve, ends.map(|end| (end, end)));
    let rows = Series::new(
        "test rows",
        Mark::Cloud,
        outcome.plotted.iter().map(|row| (row.truth, row.value)),
    );
    let plot = Plot::new("true", "predicted", vec![rows, Series { ink: Ink::Grey, ..exact }]);
    let note =
        format!("{subject} The 90% intervals hold {} of the test rows.", percent(outcome.coverage));
    Section::plot("Predicted against true", note, &plot)
}

pub(super) fn sections(
    trials: &[Trial],
    means: &[Mean<'_>],
    advice: &Advice<'_>,
    overview: TextTable,
) -> Result<Vec<Section>> {
    let one_size =
        "The device's answer stands at its own length. Dashed lines send all of X, or nothing.";
    let prefixes = "One model serves every k: a shorter code is a prefix of a longer one.";
    let [size_title, k_title] = match means[0].measure() {
        Measure::Accuracy => ["Accuracy against bits", "Accuracy against k"],
        Measure::Rmse => ["Error against bits", "Error against k"],
    };
    let mut sections = vec![
        Section::plot(size_title, one_size, &score_plot(means, Across::Bits))?,
        Section::plot(k_title, prefixes, &score_plot(means, Across::Features))?,
    ];
    sections.extend(spectrum(trials)?);

    let Point { method, bytes, outcome, .. } = advice.chosen.point();
    let subject = format!("For {} at {bytes} B, on the first seed.", method.name());
    match outcome {
        Outcome::Classes(outcome) => {
            sections.extend(class_sections(outcome, &trials[0].labels, &subject)?)
        }
        Outcome::Number(outcome) => sections.push(predicted_against_true(outcome, &subject)?),
    }
    let note = "The mean over seeds, with the 95% interval. Socket bytes are for batches of 64 \
                samples, a second apart. results.csv has every k.";
    sections.push(Section::table("Figures", note, overview));
    Ok(sections)
}
