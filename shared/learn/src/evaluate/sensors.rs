//! What each of several sensors adds to the others, and how best to share a budget of bits among them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sidewire_model::{Manifest, SensorSet, drift::dot};

use super::Deployed;
use crate::{
    data::Rows,
    error::Result,
    report::TextTable,
    target::{Measure, Outcome},
};

/// Splits are found for totals of up to so many features, on at most so many rows.
const MOST_FEATURES: usize = 32;
const MOST_ROWS: usize = 2000;
/// So many of the best splits of one total are extended to the next.
const BEAM: usize = 3;

/// One sensor with every sensor at one rung. The figures are accuracies, or RMSEs.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct RungContribution {
    k: usize,
    code_bits: usize,
    /// From it and S.
    alone: f64,
    /// From the other sensors and S.
    without: f64,
    /// The rise in accuracy, or the fall in the RMSE, when it joins them.
    adds: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct SensorContribution {
    name: String,
    rungs: Vec<RungContribution>,
}

/// The split of a total that did best on the held-out rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Split {
    total_bits: usize,
    /// Of each sensor in turn.
    code_bits: Vec<usize>,
    /// Its accuracy or RMSE.
    best: f64,
    /// That of equal shares, where the total has them.
    even: Option<f64>,
}

/// What each of a bundle's sensors is worth, on labelled rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Contributions {
    /// Whether the figures are RMSEs, and no accuracies.
    is_rmse: bool,
    sensors: Vec<SensorContribution>,
    splits: Vec<Split>,
}

impl Deployed<'_> {
    fn log_loss(&self, rows: &Rows, truth: &[f32], ks: &[usize]) -> Result<f64> {
        let posteriors = self.posteriors_of(&rows.indices, ks, true)?;
        let each = posteriors.iter().zip(truth.chunks(self.target.outputs())).zip(&rows.weights);
        let losses = each.map(|((posterior, truth), weight)| {
            let logs: Vec<f32> = posterior.0.iter().map(|p| p.max(1e-9).ln()).collect();
            -weight * f64::from(dot(&logs, truth))
        });
        Ok(losses.sum())
    }

    /// For each total of features from 1, each sensor's share in the split with the least log loss that a
    /// beam search finds. The rows' labels are all known. One sensor has no splits.
    pub(crate) fn best_splits(&self) -> Result<Vec<Vec<usize>>> {
        if self.sensors == 1 {
            return Ok(Vec::new());
        }
        let rows = self.some_rows(MOST_ROWS);
        let truth = self.target.distributions(&self.truth, &rows.indices);
        let mut beam = vec![vec![0; self.sensors]];
        let mut best = Vec::new();
        for total in 1..=MOST_FEATURES.min(self.sensors * self.quantiser.k) {
            // Sensors that say nothing apart can say much together, which no single step would find.
            let even = (0..self.sensors).map(|at| (total + at) / self.sensors).collect();
            let mut candidates = BTreeSet::from([even]);
            for split in &beam {
                for sensor in (0..self.sensors).filter(|&at| split[at] < self.quantiser.k) {
                    let mut longer = split.clone();
                    longer[sensor] += 1;
                    candidates.insert(longer);
                }
            }
            let tried = candidates
                .into_iter()
                .map(|split: Vec<usize>| Ok((self.log_loss(&rows, &truth, &split)?, split)));
            let mut tried = tried.collect::<Result<Vec<_>>>()?;
            tried.sort_by(|a, b| a.0.total_cmp(&b.0));
            beam = tried.into_iter().take(BEAM).map(|(_, split)| split).collect();
            best.push(beam[0].clone());
        }
        Ok(best)
    }

    /// `manifest` is that of the bundle. One sensor has none.
    pub(crate) fn contributions(&self, manifest: &Manifest) -> Result<Option<Contributions>> {
        if self.sensors == 1 {
            return Ok(None);
        }
        let bits = self.quantiser.bits;
        let score = |ks: &[usize]| self.outcome_of(ks).map(|outcome: Outcome| outcome.score());
        let all = SensorSet::all(self.sensors);
        let focus = manifest.details.code_bits.map(|length| length / bits.code_bits(1));
        let is_shown =
            |&k: &usize| k.is_power_of_two() || k == self.quantiser.k || Some(k) == focus;

        let named = manifest
            .sensor_names()
            .into_iter()
            .map(|name| SensorContribution { name, rungs: Vec::new() });
        let mut sensors: Vec<SensorContribution> = named.collect();
        for k in (1..=self.quantiser.k).filter(is_shown) {
            let together = score(&self.evenly(all, k))?;
            for (position, sensor) in sensors.iter_mut().enumerate() {
                let without = score(&self.evenly(all.without(position), k))?;
                sensor.rungs.push(RungContribution {
                    k,
                    code_bits: bits.code_bits(k),
                    alone: score(&self.evenly(SensorSet::from_iter([position]), k))?.abs(),
                    without: without.abs(),
                    adds: together - without,
                });
            }
        }

        let mut splits = Vec::new();
        for (ks, total) in manifest.details.splits.iter().zip(1usize..) {
            let even = total
                .is_multiple_of(self.sensors)
                .then(|| score(&self.evenly(all, total / self.sensors)));
            splits.push(Split {
                total_bits: bits.code_bits(total),
                code_bits: ks.iter().map(|&k| bits.code_bits(k)).collect(),
                best: score(ks)?.abs(),
                even: even.transpose()?.map(f64::abs),
            });
        }
        Ok(Some(Contributions { is_rmse: self.target.number.is_some(), sensors, splits }))
    }
}

impl Contributions {
    fn measure(&self) -> Measure {
        if self.is_rmse { Measure::Rmse } else { Measure::Accuracy }
    }

    fn unit(&self) -> &'static str {
        if self.is_rmse { "RMSE" } else { "%" }
    }

    /// A row for each sensor and rung.
    pub fn sensor_table(&self) -> TextTable {
        let measure = self.measure();
        let rows = self.sensors.iter().flat_map(|sensor| {
            sensor.rungs.iter().map(move |rung| {
                let sign = if rung.adds < 0.0 { "-" } else { "" };
                vec![
                    sensor.name.clone(),
                    rung.code_bits.to_string(),
                    measure.cell(rung.alone),
                    measure.cell(rung.without),
                    format!("{sign}{}", measure.cell(rung.adds.abs())),
                ]
            })
        });
        let [alone, without] =
            ["alone", "the others"].map(|what| format!("{what}, {}", self.unit()));
        TextTable::new(["sensor", "bits each", &alone, &without, "it adds"], rows)
    }

    /// A row for each total of bits: each sensor's share of it, and what that reaches. Past a few
    /// features for each sensor, it has only the totals that double.
    pub fn split_table(&self) -> TextTable {
        let measure = self.measure();
        let sensors = self.sensors.len();
        let is_shown = |features: usize| {
            let each = features / sensors;
            each < 4 || features.is_multiple_of(sensors) && each.is_power_of_two()
        };
        let shown = self.splits.iter().zip(1..).filter(|&(_, features)| is_shown(features));
        let rows = shown.map(|(split, _)| {
            let mut cells: Vec<String> =
                [split.total_bits].iter().chain(&split.code_bits).map(usize::to_string).collect();
            cells.push(measure.cell(split.best));
            cells.push(split.even.map(|even| measure.cell(even)).unwrap_or_default());
            cells
        });
        let mut header = vec!["bits in all".to_owned()];
        header.extend(self.sensors.iter().map(|sensor| sensor.name.clone()));
        header
            .extend(["that split", "equal shares"].map(|what| format!("{what}, {}", self.unit())));
        TextTable::new(header, rows)
    }

    /// Which sensor is the first to leave out, at the rung that is nearest to a byte.
    pub fn sentence(&self) -> String {
        let at_a_byte = self.sensors.iter().filter_map(|sensor| {
            Some((&sensor.name, sensor.rungs.iter().min_by_key(|rung| rung.code_bits.abs_diff(8))?))
        });
        let Some((name, rung)) = at_a_byte.min_by(|a, b| a.1.adds.total_cmp(&b.1.adds)) else {
            return String::new();
        };
        let without = if self.is_rmse { -rung.without } else { rung.without };
        format!(
            "At {} bits each, {name} adds least: the others reach {} without it, and {} with it.",
            rung.code_bits,
            self.measure().text(without),
            self.measure().text(without + rung.adds)
        )
    }
}
