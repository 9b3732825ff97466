//! What `sidewire monitor` prints and the status page shows. Its JSON keys are public.

use std::collections::HashMap;

use serde::Serialize;
use sidewire_data::Time;
use sidewire_model::BundleId;

use super::totals::{Scores, Sums, Totals};

const MOST_POINTS: usize = 120;

/// Of some samples. A figure is absent unless they have what it needs.
#[derive(Default, Serialize)]
pub(crate) struct Figures {
    pub(crate) samples: u64,
    pub(crate) suspect: u64,
    pub(crate) without_side: u64,
    /// The means of the answers.
    pub(crate) confidence: Option<f64>,
    pub(crate) value: Option<f64>,
    pub(crate) labelled: u64,
    pub(crate) accuracy: Option<f64>,
    /// The expected calibration error.
    pub(crate) ece: Option<f64>,
    pub(crate) rmse: Option<f64>,
    pub(crate) mae: Option<f64>,
    pub(crate) coverage: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct LabelCount {
    pub(crate) label: String,
    pub(crate) samples: u64,
}

#[derive(Serialize)]
pub(crate) struct BundleReport {
    pub(crate) id: BundleId,
    #[serde(flatten)]
    pub(crate) figures: Figures,
    /// The commonest first.
    pub(crate) mix: Vec<LabelCount>,
}

#[derive(Default, Serialize)]
pub(crate) struct DeviceReport {
    pub(crate) device: String,
    /// Of its latest sample.
    pub(crate) bundle: Option<BundleId>,
    pub(crate) time: Option<Time>,
    /// Of its last stored samples, whatever times the report is for.
    pub(crate) drift: Option<f32>,
    pub(crate) alarm: bool,
    #[serde(flatten)]
    pub(crate) figures: Figures,
}

#[derive(Serialize)]
pub(crate) struct Point {
    /// The start of its step.
    pub(crate) time: Option<Time>,
    #[serde(flatten)]
    pub(crate) figures: Figures,
}

#[derive(Default, Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    pub(crate) all: Figures,
    /// The last used first.
    pub(crate) bundles: Vec<BundleReport>,
    /// The worst first.
    pub(crate) devices: Vec<DeviceReport>,
    pub(crate) step_seconds: i64,
    pub(crate) timeline: Vec<Point>,
}

impl Figures {
    fn of(sums: &Sums) -> Self {
        let none = Scores::default();
        let scores = sums.scores.as_deref().unwrap_or(&none);
        let mean = |sum: f64, count: u64| (count > 0).then(|| sum / count as f64);
        Self {
            samples: sums.samples,
            suspect: sums.suspects,
            without_side: sums.without_side,
            confidence: mean(sums.confidences, sums.samples - sums.numbers),
            value: mean(sums.values, sums.numbers),
            labelled: scores.classes + scores.numbers,
            accuracy: mean(scores.right as f64, scores.classes),
            ece: mean(scores.overconfidence.iter().map(|bin| bin.abs()).sum(), scores.classes),
            rmse: mean(scores.squared_errors, scores.numbers).map(f64::sqrt),
            mae: mean(scores.errors, scores.numbers),
            coverage: mean(scores.covered as f64, scores.numbers),
        }
    }

    /// The share of the answers that are wrong, or the RMSE.
    fn error(&self) -> Option<f64> {
        self.accuracy.map(|accuracy| 1.0 - accuracy).or(self.rmse)
    }
}

impl DeviceReport {
    /// Compared in order: its alarm's drift, its error, its suspect samples, and its drift.
    fn trouble(&self, all: &Figures) -> [f64; 4] {
        const USUAL_LABELS: f64 = 10.0;
        let Figures { labelled, suspect, samples, .. } = self.figures;
        let drift = f64::from(self.drift.unwrap_or(0.0));
        // One wrong answer of one is no sign of a bad device.
        let belief = labelled as f64 / (labelled as f64 + USUAL_LABELS);
        let excess = self.figures.error().zip(all.error()).map_or(0.0, |(own, usual)| own - usual);
        let suspect_share = suspect as f64 / samples.max(1) as f64;
        [if self.alarm { drift } else { 0.0 }, belief * excess.max(0.0), suspect_share, drift]
    }
}

impl Report {
    pub(super) fn new(mut totals: Totals, drifts: &HashMap<String, f32>) -> Self {
        for (device, _) in drifts.iter().filter(|(_, drift)| **drift >= 1.0) {
            totals.devices.entry(device.clone()).or_default();
        }
        totals.keep_steps_within(MOST_POINTS);
        let step_seconds = totals.step() / 1000;
        let mut all = Sums::default();
        totals.bundles.values().for_each(|bundle| all.join(&bundle.sums));
        let all = Figures::of(&all);

        let mut bundles: Vec<_> = totals.bundles.into_iter().collect();
        bundles.sort_by_key(|(_, bundle)| std::cmp::Reverse(bundle.sums.latest));
        let bundles = bundles.into_iter().map(|(id, bundle)| {
            let mut mix: Vec<_> = bundle
                .mix
                .into_iter()
                .map(|(label, samples)| LabelCount { label, samples })
                .collect();
            mix.sort_by(|a, b| b.samples.cmp(&a.samples).then_with(|| a.label.cmp(&b.label)));
            BundleReport { id: BundleId(id), figures: Figures::of(&bundle.sums), mix }
        });

        let device = |(device, sums): (String, Sums)| {
            let drift = drifts.get(device.as_str()).copied();
            DeviceReport {
                device,
                bundle: (sums.samples > 0).then_some(BundleId(sums.bundle)),
                time: Time::from_millis(sums.latest).filter(|_| sums.samples > 0),
                drift,
                alarm: drift >= Some(1.0),
                figures: Figures::of(&sums),
            }
        };
        let mut devices: Vec<DeviceReport> = totals.devices.into_iter().map(device).collect();
        devices.sort_by(|a, b| {
            let each = b.trouble(&all).into_iter().zip(a.trouble(&all));
            each.map(|(b, a)| b.total_cmp(&a))
                .find(|order| order.is_ne())
                .unwrap_or_else(|| a.device.cmp(&b.device))
        });

        let point = |(start, sums): (i64, Sums)| Point {
            time: Time::from_millis(start),
            figures: Figures::of(&sums),
        };
        let timeline = totals.timeline.into_iter().map(point).collect();
        Self { all, bundles: bundles.collect(), devices, step_seconds, timeline }
    }
}
