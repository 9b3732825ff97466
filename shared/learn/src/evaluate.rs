//! Scores a bundle through the graphs and the packed codes that are deployed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sidewire_data::Table;
use sidewire_model::{
    Bundle, Decoder, Encoder, Posterior, Quantiser, Rung, RungScore, Runtime, Scores, SideTable,
};

use crate::{
    Result,
    task::{Labelled, Layout},
};

const BINS: usize = 10;

/// Accuracy at every k on `table`, whose rows may have counts in the column `weight`.
pub fn evaluate(
    bundle: &Bundle,
    table: &Table,
    weight: Option<&str>,
    runtime: &Runtime,
) -> Result<Scores> {
    let manifest = bundle.manifest();
    let layout = Layout {
        x: &manifest.x,
        side: &manifest.side,
        label: &manifest.label,
        labels: &manifest.labels,
        weight,
    };
    Deployed::new(bundle, &layout.encode(table)?, runtime)?.scores()
}

/// Both halves of a bundle, with labelled rows to run them on.
pub(crate) struct Deployed<'a> {
    rows: &'a Labelled,
    pub(crate) quantiser: Quantiser,
    features: Vec<f32>,
    tables: Vec<SideTable>,
    decoder: Decoder,
}

impl<'a> Deployed<'a> {
    pub(crate) fn new(bundle: &Bundle, rows: &'a Labelled, runtime: &Runtime) -> Result<Self> {
        let (decoder, quantiser) = (Decoder::new(bundle, runtime)?, bundle.manifest().quantiser);
        let features = Encoder::new(bundle, runtime)?.features(&rows.x)?;
        Ok(Self { rows, quantiser, features, tables: decoder.side_tables(&rows.side)?, decoder })
    }

    pub(crate) fn codes(&self, rung: Rung) -> Vec<u8> {
        let mut codes = Vec::new();
        self.features
            .chunks(self.quantiser.k)
            .for_each(|row| self.quantiser.pack(row, rung, &mut codes));
        codes
    }

    pub(crate) fn outcome(&self, rung: Rung) -> Result<Outcome> {
        let (codes, bytes) = (self.codes(rung), self.quantiser.bytes(rung));
        let samples = self.tables.iter().enumerate().map(|(row, table)| {
            Ok((self.quantiser.code(&codes[row * bytes..][..bytes], rung)?, Some(table)))
        });
        let posteriors = self.decoder.decode(&samples.collect::<Result<Vec<_>>>()?)?;
        Ok(Outcome::new(&posteriors, &self.rows.labels, &self.rows.weights))
    }

    pub(crate) fn scores(&self) -> Result<Scores> {
        let rungs = self.quantiser.rungs().map(|rung| {
            let Outcome { accuracy, log_loss, ece, .. } = self.outcome(rung)?;
            Ok(RungScore {
                k: rung.k(),
                bytes: self.quantiser.bytes(rung),
                accuracy,
                log_loss,
                ece,
            })
        });
        let side_only = self.outcome(Rung::NONE)?;
        Ok(Scores {
            samples: side_only.samples as u64,
            side_only: side_only.accuracy,
            rungs: rungs.collect::<Result<_>>()?,
        })
    }
}

/// How a set of answers compares with the truth.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) samples: f64,
    pub(crate) accuracy: f64,
    pub(crate) macro_f1: f64,
    pub(crate) log_loss: f64,
    /// Expected calibration error, over ten equal bins of confidence.
    pub(crate) ece: f64,
    /// The share of the rows, the mean confidence and the accuracy of each bin that has rows.
    pub(crate) reliability: Vec<[f64; 3]>,
    /// The true class, the answer, and how often they met.
    pub(crate) confusion: Vec<(usize, usize, f64)>,
}

impl Outcome {
    pub(crate) fn new(posteriors: &[Posterior], labels: &[u32], weights: &[f64]) -> Self {
        let total: f64 = weights.iter().sum();
        let (mut log_loss, mut bins, mut confusion) = (0.0, [[0.0; 3]; BINS], BTreeMap::new());
        for ((posterior, &label), weight) in posteriors.iter().zip(labels).zip(weights) {
            let (label, (answer, confidence)) = (label as usize, posterior.best());
            log_loss -= weight * f64::from(posterior.0.get(label).unwrap_or(&0.0).max(1e-9)).ln();
            let bin = &mut bins[((confidence * BINS as f32) as usize).min(BINS - 1)];
            *bin = [
                bin[0] + weight,
                bin[1] + weight * f64::from(confidence),
                bin[2] + weight * f64::from(answer == label),
            ];
            *confusion.entry((label, answer)).or_insert(0.0) += weight;
        }
        // For each class: the right answers, and the true rows plus the answers.
        let mut classes: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
        for (&(label, answer), &count) in confusion.iter().filter(|(_, count)| **count > 0.0) {
            classes.entry(label).or_default().0 += count * f64::from(label == answer);
            [label, answer]
                .into_iter()
                .for_each(|class| classes.entry(class).or_default().1 += count);
        }
        let filled = bins.iter().filter(|bin| bin[0] > 0.0);
        Self {
            samples: total.max(labels.len() as f64),
            accuracy: bins.iter().map(|bin| bin[2]).sum::<f64>() / total,
            macro_f1: classes.values().map(|(right, both)| 2.0 * right / both).sum::<f64>()
                / classes.len() as f64,
            log_loss: log_loss / total,
            ece: bins.iter().map(|bin| (bin[1] - bin[2]).abs()).sum::<f64>() / total,
            reliability: filled
                .map(|bin| [bin[0] / total, bin[1] / bin[0], bin[2] / bin[0]])
                .collect(),
            confusion: confusion
                .into_iter()
                .map(|((label, answer), count)| (label, answer, count))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_a_worked_example() {
        let answers = [vec![0.75, 0.25], vec![0.75, 0.25], vec![0.0, 1.0]].map(Posterior);
        let outcome = Outcome::new(&answers, &[0, 1, 1], &[1.0, 1.0, 2.0]);
        assert_eq!((outcome.accuracy, outcome.ece), (0.75, 0.125));
        assert!((outcome.macro_f1 - (2.0 / 3.0 + 0.8) / 2.0).abs() < 1e-12);
        assert!((outcome.log_loss + (0.75f64 * 0.25).ln() / 4.0).abs() < 1e-7);
    }
}
