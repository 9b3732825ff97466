//! A sweep's table, recommendation and page.

use std::collections::BTreeMap;

use sidewire_data::Table;

use super::{Finished, Meter, Method, Point, Summary};
use crate::{
    Result, Task, TextTable,
    evaluate::Outcome,
    report::{Folder, Mark, Page, Plot, Section, Series},
};

/// The recommended rung keeps at least this share of the best gain over S alone.
const ENOUGH: f64 = 0.97;
const CLASSES_SHOWN: usize = 40;

/// One method at one rung, over the seeds.
struct Mean<'a> {
    /// The first seed's.
    point: &'a Point,
    seeds: Vec<&'a Outcome>,
}

impl Mean<'_> {
    fn of(&self, figure: impl Fn(&Outcome) -> f64) -> f64 {
        self.seeds.iter().map(|outcome| figure(outcome)).sum::<f64>() / self.seeds.len() as f64
    }

    fn accuracy(&self) -> f64 {
        self.of(|outcome| outcome.accuracy)
    }

    /// Half the width of the interval.
    fn doubt(&self) -> f64 {
        self.of(|outcome| (interval(outcome)[1] - interval(outcome)[0]) / 2.0)
    }
}

/// Wilson's 95% interval for the accuracy.
fn interval(&Outcome { accuracy: p, samples: n, .. }: &Outcome) -> [f64; 2] {
    let z: f64 = 1.96;
    let reach = z * ((p * (1.0 - p)).max(0.0) / n + (z / (2.0 * n)).powi(2)).sqrt();
    [-reach, reach].map(|reach| (p + z * z / (2.0 * n) + reach) / (1.0 + z * z / n))
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// The advice, and the rung that it is about.
fn recommend<'a>(means: &'a [Mean<'a>]) -> (String, &'a Mean<'a>) {
    let find = |method| means.iter().find(|mean| mean.point.method == method);
    let ours: Vec<_> =
        means.iter().filter(|mean| mean.point.method == means[0].point.method).collect();
    let top = ours.iter().map(|mean| mean.accuracy()).fold(0.0, f64::max);
    let (best, floor) = (
        find(Method::Raw).map_or(top, |raw| raw.accuracy().max(top)),
        find(Method::SideOnly).map(Mean::accuracy),
    );
    let good = ours.iter().filter(|mean| {
        mean.accuracy()
            >= top - ((1.0 - ENOUGH) * (top - floor.unwrap_or(top))).max(mean.doubt() / 2.0)
    });
    let chosen = good
        .min_by(|a, b| {
            a.point.bytes.cmp(&b.point.bytes).then(b.accuracy().total_cmp(&a.accuracy()))
        })
        .unwrap_or(&ours[0]);
    let (Point { bytes, k, bits, method, .. }, accuracy) =
        (chosen.point, percent(chosen.accuracy()));
    let size = if *bytes == 1 { "1 byte keeps".to_owned() } else { format!("{bytes} bytes keep") };
    let mut advice = match (floor, find(Method::XOnly).map(Mean::accuracy)) {
        (Some(floor), _) if best - floor <= chosen.doubt() => {
            format!("X does not help here: S alone reaches {}, so send nothing.", percent(floor))
        }
        (_, Some(alone)) if best - alone <= chosen.doubt() => format!(
            "S does not help here: X alone reaches {} on the device, so send only its label.",
            percent(alone)
        ),
        (Some(floor), _) if method.has_rungs() => {
            let share = 100.0 * (chosen.accuracy() - floor) / (best - floor);
            format!(
                "{size} {share:.0}% of the gain over S alone: {accuracy} against {}, with {k} features of {bits} bits.",
                percent(floor)
            )
        }
        _ => format!("{} reaches {accuracy}, with a payload of {bytes} B.", method.name()),
    };
    if let Some(raw) = find(Method::Raw) {
        advice += &format!(
            " Uploading all {} bytes of X reaches {}.",
            raw.point.bytes,
            percent(raw.accuracy())
        );
    }
    let rivals = means.iter().filter(|mean| {
        mean.point.method != *method
            && mean.point.bytes <= *bytes
            && mean.accuracy() > chosen.accuracy()
    });
    if let Some(rival) = rivals.max_by(|a, b| a.accuracy().total_cmp(&b.accuracy())) {
        advice += &format!(
            " Within that budget, {} does better, at {}.",
            rival.point.method.name(),
            percent(rival.accuracy())
        );
    }
    (advice, chosen)
}

/// Accuracy against the logarithm of bytes, or against k.
fn accuracy_plot(means: &[Mean<'_>], by_bytes: bool) -> Plot {
    let widths = means
        .iter()
        .any(|mean| mean.point.method.has_rungs() && mean.point.bits != means[0].point.bits);
    let series = means
        .chunk_by(|a, b| (a.point.method, a.point.bits) == (b.point.method, b.point.bits))
        .map(|line| {
            let Point { method, bits, bytes, .. } = line[0].point;
            let name = match method {
                Method::Raw => format!("raw upload, {bytes} B"),
                Method::SideOnly => "S alone".to_owned(),
                Method::XOnly => "X alone".to_owned(),
                Method::Label => "device's label".to_owned(),
                _ if widths => format!("{}, {bits} bits", method.name()),
                _ => method.name(),
            };
            let rungs = line
                .chunk_by(|a, b| by_bytes && a.point.bytes == b.point.bytes)
                .filter_map(<[_]>::last);
            let x = |point: &Point| {
                if by_bytes { (point.bytes.max(1) as f64).log2() } else { point.k as f64 }
            };
            Series::new(
                name,
                if method.has_rungs() { Mark::Path } else { Mark::Level },
                rungs.map(|mean| (x(mean.point), 100.0 * mean.accuracy())),
            )
        });
    Plot {
        doubling: by_bytes,
        ..Plot::new(
            if by_bytes { "payload bytes a sample" } else { "k, features sent" },
            "test accuracy, %",
            series.collect(),
        )
    }
}

fn confusion(outcome: &Outcome, labels: &[String]) -> TextTable {
    let mut totals = vec![0.0; labels.len() + 1];
    outcome.confusion.iter().for_each(|&(truth, _, count)| totals[truth] += count);
    let mut shown: Vec<usize> = (0..labels.len()).collect();
    shown.sort_by(|&a, &b| totals[b].total_cmp(&totals[a]));
    shown.truncate(CLASSES_SHOWN);
    shown.sort_unstable();
    let counts: BTreeMap<_, _> =
        outcome.confusion.iter().map(|&(truth, answer, count)| ((truth, answer), count)).collect();
    let row = |truth: usize| {
        shown
            .iter()
            .map(|&answer| counts.get(&(truth, answer)).copied().unwrap_or(0.0))
            .collect::<Vec<f64>>()
    };
    let cells = |&truth: &usize| {
        std::iter::once(labels[truth].clone())
            .chain(row(truth).iter().map(|count| format!("{count:.0}")))
            .collect()
    };
    let shades = shown.iter().map(|&truth| {
        row(truth).iter().map(|count| count / f64::max(totals[truth], 1e-9)).collect()
    });
    TextTable::new(
        std::iter::once("").chain(shown.iter().map(|&class| &*labels[class])),
        shown.iter().map(cells),
    )
    .shaded(shades.collect())
}

fn results(points: &[&Point], meter: Meter<'_>) -> TextTable {
    let header = "method seed k bits bytes socket_bytes accuracy accuracy_low accuracy_high macro_f1 log_loss ece socket_bytes_single samples";
    let row = |Point { method, seed, k, bits, bytes, outcome }: &Point| {
        let ([low, high], [batched, single]) = (interval(outcome), meter(*bytes));
        let figures = [
            batched,
            outcome.accuracy,
            low,
            high,
            outcome.macro_f1,
            outcome.log_loss,
            outcome.ece,
            single,
            outcome.samples,
        ];
        let counts =
            [*seed, *k as u64, u64::from(*bits), *bytes as u64].map(|count| count.to_string());
        std::iter::once(method.name())
            .chain(counts)
            .chain(figures.map(|figure| ((figure * 1e6).round() / 1e6).to_string()))
            .collect()
    };
    TextTable::new(header.split(' '), points.iter().copied().map(row))
}

fn overview<'a>(means: impl Iterator<Item = &'a Mean<'a>>, meter: Meter<'_>) -> TextTable {
    let row = |mean: &Mean<'_>| {
        let Point { method, k, bits, bytes, .. } = mean.point;
        let code = if method.has_rungs() { format!("{k} x {bits}") } else { String::new() };
        let accuracy = format!("{:.1} ± {:.1}", 100.0 * mean.accuracy(), 100.0 * mean.doubt());
        let figures = [
            mean.of(|outcome| outcome.macro_f1),
            mean.of(|outcome| outcome.log_loss),
            mean.of(|outcome| outcome.ece),
        ];
        [method.name(), code, bytes.to_string(), format!("{:.1}", meter(*bytes)[0]), accuracy]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.3}")))
            .collect()
    };
    TextTable::new(
        ["method", "k x bits", "bytes", "socket", "accuracy, %", "macro-F1", "log loss", "ECE"],
        means.map(row),
    )
}

pub(super) fn write(
    folder: &Folder,
    task: &Task,
    test: &Table,
    finished: &[Finished],
    meter: Meter<'_>,
) -> Result<Summary> {
    let mut points: Vec<&Point> = finished.iter().flat_map(|trial| &trial.points).collect();
    let rung = |point: &Point| (point.method, point.bits, point.k);
    points.sort_by_key(|point| rung(point));
    let means = points.chunk_by(|a, b| rung(a) == rung(b)).map(|seeds| Mean {
        point: seeds[0],
        seeds: seeds.iter().map(|point| &point.outcome).collect(),
    });
    let means: Vec<Mean<'_>> = means.collect();
    let (recommendation, chosen) = recommend(&means);
    let (outcome, at) = (
        &chosen.point.outcome,
        format!(
            "For {} at {} B, on the first seed.",
            chosen.point.method.name(),
            chosen.point.bytes
        ),
    );

    let by_bytes = accuracy_plot(&means, true);
    let mut sections = vec![
        Section::plot(
            "Accuracy against bytes",
            "Dashed lines have one size: all of X, a label, or nothing.",
            &by_bytes,
        )?,
        Section::plot(
            "Accuracy against k",
            "One model serves every k: a shorter code is a prefix of a longer one.",
            &accuracy_plot(&means, false),
        )?,
    ];
    if let Some(trial) = finished
        .iter()
        .filter(|trial| !trial.spectrum[0].is_empty())
        .min_by_key(|trial| trial.points.first().map(|point| point.method != Method::Paper))
    {
        let series =
            ["training rows", "held-out rows"].iter().zip(&trial.spectrum).map(|(name, values)| {
                Series::new(name, Mark::Path, (1..).map(f64::from).zip(values.iter().copied()))
            });
        let note = "What each feature of the H-score stage adds to S. A gap between the lines is overfitting.";
        sections.push(Section::plot(
            "The σ spectrum",
            note,
            &Plot::new("feature", "σ", series.collect()),
        )?);
    }
    let reliability = Series::new(
        "observed",
        Mark::Path,
        outcome.reliability.iter().filter(|bin| bin[0] >= 0.005).map(|bin| (bin[1], bin[2])),
    );
    let ideal = Series {
        colour_of: Some(11),
        ..Series::new("perfectly calibrated", Mark::Curve, [(0.0, 0.0), (1.0, 1.0)])
    };
    let note = format!("{at} The expected calibration error is {:.3}.", outcome.ece);
    sections.push(Section::plot(
        "Reliability",
        note,
        &Plot::new("confidence", "accuracy", vec![reliability, ideal]),
    )?);
    let note = format!(
        "{at} Rows are true labels and columns are answers, for up to {CLASSES_SHOWN} classes."
    );
    sections.push(Section::table(
        "Confusion matrix",
        note,
        confusion(outcome, &finished[0].labels),
    ));
    let usual =
        |mean: &&Mean<'_>| mean.point.k == 0 || mean.point.k.is_power_of_two() || means.len() <= 40;
    let table = overview(means.iter().filter(usual), meter);
    let note = "The mean over seeds, with Wilson's 95% interval. Socket bytes are for batches of 64 samples, a second apart. results.csv has every k.";
    sections.push(Section::table("Figures", note, table.clone()));

    let subject = format!(
        "{:?} from {} columns of X and {} of S. Trained on {}, and tested on {}.",
        task.label,
        task.x.len(),
        task.side.len(),
        task.table.name,
        test.name
    );
    folder.write_csv("results.csv", &results(&points, meter))?;
    folder.write("accuracy.svg", by_bytes.svg()?)?;
    folder.write_page(&Page {
        title: "Bandwidth against accuracy",
        subject,
        finding: recommendation.clone(),
        sections,
    })?;
    Ok(Summary { table, recommendation })
}
