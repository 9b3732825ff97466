//! Whether Sidewire pays on a link: its daily cost beside that of the device's label and of raw X.

use super::{
    advice::Advice,
    link::{DailyCost, LinkUse},
    method::SweepMethod,
    results::{Mean, Point},
};
use crate::{report::TextTable, target::Measure};

/// The Things Network's allowance, in seconds a day.
const FAIR_USE: f64 = 30.0;
/// Below this ratio of costs, the saving is mostly lost in the link's own overhead.
const WORTHWHILE: f64 = 1.5;

/// One thing that the device could send.
struct Candidate<'a> {
    mean: &'a Mean<'a>,
    bits: f64,
    cost: DailyCost,
}

pub(super) struct Payoff {
    /// For `link.csv` and the page.
    pub(super) table: TextTable,
    pub(super) text: String,
}

impl<'a> Candidate<'a> {
    fn new(mean: &'a Mean<'a>, link: &LinkUse) -> Self {
        let bits = mean.of(Point::sent_bits);
        Self { mean, bits, cost: link.daily_cost(bits) }
    }

    fn cells(&self) -> Vec<String> {
        let DailyCost { messages, bytes, airtime } = self.cost;
        vec![
            self.mean.point().method.name(),
            format!("{:.1}", self.bits),
            format!("{:.4}", self.mean.score().abs()),
            format!("{messages:.1}"),
            format!("{bytes:.0}"),
            airtime.map(|seconds| format!("{seconds:.1}")).unwrap_or_default(),
        ]
    }

    fn line(&self) -> String {
        let name = match self.mean.point().method {
            SweepMethod::Label => "The device's own answer",
            SweepMethod::Raw => "Compressed X",
            _ => "Sidewire",
        };
        let DailyCost { messages, bytes, airtime } = self.cost;
        let on_the_air = airtime.map(|seconds| {
            let excess = if seconds > FAIR_USE { ", past The Things Network's 30 s" } else { "" };
            format!(", {seconds:.1} s on the air{excess}")
        });
        format!(
            "{name}: {} from {:.0} bits, in {messages:.0} messages and {bytes:.0} bytes{}.",
            self.mean.measure().text(self.mean.score()),
            self.bits,
            on_the_air.unwrap_or_default()
        )
    }

    /// What the link charges for.
    fn price(&self) -> f64 {
        self.cost.airtime.unwrap_or(self.cost.bytes)
    }
}

fn verdict(
    ours: &Candidate<'_>,
    label: Option<&Candidate<'_>>,
    raw: Option<&Candidate<'_>>,
) -> Option<String> {
    let margin = ours.mean.of(|point| point.validation_margin);
    let is_as_good = |label: &&Candidate<'_>| {
        label.mean.validation() >= ours.mean.validation() - margin / 2.0
            && label.price() <= ours.price()
    };
    let ratio = raw?.price() / ours.price();
    Some(if ratio < WORTHWHILE {
        format!("Sidewire does not pay here: all of X costs only {ratio:.1} times as much.")
    } else if label.filter(is_as_good).is_some() {
        format!(
            "X costs {ratio:.1} times as much, but the device's own answer is as good and no dearer."
        )
    } else {
        format!("Sidewire pays here: X costs {ratio:.1} times as much.")
    })
}

pub(super) fn on_link(link: &LinkUse, means: &[Mean<'_>], advice: &Advice<'_>) -> Payoff {
    let of = |method| {
        let mean = means.iter().find(|mean| mean.point().method == method)?;
        Some(Candidate::new(mean, link))
    };
    let ours =
        advice.shortest.point().method.has_rungs().then(|| Candidate::new(advice.shortest, link));
    let label = of(SweepMethod::Label);
    let raw = of(SweepMethod::Raw);
    let candidates = || [&ours, &label, &raw].into_iter().flatten();

    let wait = link.linger().map_or("in full frames".to_owned(), |linger| {
        format!("sent within {}", humantime::format_duration(linger))
    });
    let period = humantime::format_duration(link.period);
    let mut lines = vec![format!("A day on {}, with a sample every {period}, {wait}:", link.link)];
    lines.extend(candidates().map(Candidate::line));
    lines.extend(ours.as_ref().and_then(|ours| verdict(ours, label.as_ref(), raw.as_ref())));

    let score = if means[0].measure() == Measure::Rmse { "rmse" } else { "accuracy" };
    let header =
        ["method", "code_bits", score, "messages_a_day", "bytes_a_day", "airtime_seconds_a_day"];
    Payoff {
        table: TextTable::new(header, candidates().map(Candidate::cells)),
        text: lines.join("\n"),
    }
}
