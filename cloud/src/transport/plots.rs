//! The status page's plots over time.

use sidewire_data::Time;

use crate::ingest::{Figures, Point, Report};

/// One figure at each step that has it.
pub(super) struct Plot {
    pub(super) title: &'static str,
    /// The ends of the two axes.
    pub(super) top: String,
    pub(super) bottom: String,
    pub(super) start: String,
    pub(super) end: String,
    /// An SVG path in a box of 100 by 100. A step without the figure breaks the line.
    pub(super) path: String,
}

type Figure = fn(&Figures) -> Option<f64>;

fn share(count: u64, figures: &Figures) -> Option<f64> {
    (figures.samples > 0).then(|| count as f64 / figures.samples as f64)
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Four significant digits, or all that come before the point.
pub(super) fn amount(value: f64) -> String {
    let decimals = if value.fract() == 0.0 {
        0.0
    } else {
        (3.0 - value.abs().log10().floor()).clamp(0.0, 12.0)
    };
    format!("{value:.*}", decimals as usize)
}

fn minute(time: i64) -> String {
    let text = Time::from_millis(time).map(|time| time.to_string()).unwrap_or_default();
    format!("{:.16}", text.replace('T', " "))
}

fn plot(
    report: &Report,
    title: &'static str,
    figure: Figure,
    spell: fn(f64) -> String,
) -> Option<Plot> {
    let step = 1000 * report.step_seconds;
    let start = report.timeline.first()?.time?.millis();
    let end = report.timeline.last()?.time?.millis() + step;
    let point = |point: &Point| Some((point.time?.millis(), figure(&point.figures)?));
    let points: Vec<(i64, f64)> = report.timeline.iter().filter_map(point).collect();
    let least = points.iter().map(|&(_, value)| value).reduce(f64::min)?;
    let most = points.iter().map(|&(_, value)| value).reduce(f64::max)?;
    let (bottom, top) = if least == most { (least.min(0.0), most.max(0.0)) } else { (least, most) };

    let across = |time: i64| 100.0 * (time - start) as f64 / (end - start) as f64;
    let mut path = String::new();
    let mut reached = None;
    for (time, value) in points {
        let down = 100.0 - 100.0 * (value - bottom) / (top - bottom).max(f64::MIN_POSITIVE);
        let pen = if reached.replace(time + step) == Some(time) { 'L' } else { 'M' };
        path += &format!("{pen}{:.2} {down:.1}H{:.2}", across(time), across(time + step));
    }
    Some(Plot {
        title,
        top: spell(top),
        bottom: spell(bottom),
        start: minute(start),
        end: minute(end),
        path,
    })
}

/// Those that have something to show.
pub(super) fn plots(report: &Report) -> Vec<Plot> {
    let suspect: Figure = |figures| share(figures.suspect, figures);
    let without_side: Figure = |figures| share(figures.without_side, figures);
    let all = [
        plot(report, "Accuracy on late labels", |figures| figures.accuracy, percent),
        plot(report, "Calibration error", |figures| figures.ece, percent),
        plot(report, "RMSE on late labels", |figures| figures.rmse, amount),
        plot(report, "Truths within their interval", |figures| figures.coverage, percent),
        plot(report, "Mean confidence", |figures| figures.confidence, percent),
        plot(report, "Mean value", |figures| figures.value, amount),
        plot(report, "Samples in each step", |figures| Some(figures.samples as f64), amount),
        plot(report, "Suspect samples", suspect, percent).filter(|_| report.all.suspect > 0),
        plot(report, "Answers without S", without_side, percent)
            .filter(|_| report.all.without_side > 0),
    ];
    all.into_iter().flatten().collect()
}
