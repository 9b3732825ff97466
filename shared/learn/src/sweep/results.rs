//! What trials measure, and its mean over seeds.

use serde::{Deserialize, Serialize};

use super::method::SweepMethod;
use crate::{
    evaluate::Contributions,
    target::{Measure, Outcome},
};

/// The bytes a sample on the encoded stream, in batches and singly, for a payload of some bytes.
pub type Meter<'a> = &'a dyn Fn(usize) -> [f64; 2];

/// One method at one rung, for one seed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Point {
    pub(super) method: SweepMethod,
    pub(super) seed: u64,
    pub(super) k: usize,
    pub(super) bits: u32,
    /// The length of what is sent, and the whole bytes that hold it.
    pub(super) code_bits: usize,
    pub(super) bytes: usize,
    /// For the raw upload, the bytes a sample when all test rows are compressed together.
    pub(super) compressed_bytes: Option<f64>,
    /// The score on held-out rows, before they joined the last steps. Choices use only this.
    pub(super) validation: f64,
    /// Half the width of its 95% interval.
    pub(super) validation_margin: f64,
    /// On the test rows.
    pub(super) outcome: Outcome,
}

impl Point {
    /// What a sample takes on a link. For the raw upload, that is once it is compressed.
    pub(super) fn sent_bits(&self) -> f64 {
        self.compressed_bytes.map_or(self.code_bits as f64, |bytes| 8.0 * bytes)
    }
}

/// All that one training gives.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Trial {
    pub(super) points: Vec<Point>,
    pub(super) labels: Vec<String>,
    /// What was held out, in words.
    pub(super) held_out: String,
    /// Of the H-score stage, if the method has one.
    pub(super) gains: Vec<f64>,
    pub(super) correlations: Vec<f64>,
    pub(super) training_sigmas: Vec<f64>,
    /// On the test rows, if there are several sensors.
    pub(super) contributions: Option<Contributions>,
}

/// One method at one rung, over the seeds. There is at least one.
pub(super) struct Mean<'a>(Vec<&'a Point>);

impl<'a> Mean<'a> {
    /// In the order of the methods, then by bits and k.
    pub(super) fn all(trials: &'a [Trial]) -> Vec<Self> {
        let rung = |point: &Point| (point.method, point.bits, point.k);
        let mut points: Vec<&Point> = trials.iter().flat_map(|trial| &trial.points).collect();
        points.sort_by_key(|point| rung(point));
        points.chunk_by(|a, b| rung(a) == rung(b)).map(|seeds| Self(seeds.to_vec())).collect()
    }

    /// The first seed's.
    pub(super) fn point(&self) -> &'a Point {
        self.0[0]
    }

    pub(super) fn seeds(&self) -> &[&'a Point] {
        &self.0
    }

    pub(super) fn of(&self, figure: impl Fn(&Point) -> f64) -> f64 {
        self.0.iter().map(|point| figure(point)).sum::<f64>() / self.0.len() as f64
    }

    pub(super) fn measure(&self) -> Measure {
        self.point().outcome.measure()
    }

    /// On the test rows.
    pub(super) fn score(&self) -> f64 {
        self.of(|point| point.outcome.score())
    }

    pub(super) fn validation(&self) -> f64 {
        self.of(|point| point.validation)
    }

    /// Half the width of the test score's 95% interval.
    pub(super) fn margin(&self) -> f64 {
        self.of(|point| point.outcome.margin())
    }
}
