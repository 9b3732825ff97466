//! Both halves of a bundle, run as the edge and the cloud run them.

use sidewire_model::{
    Bundle, Decoder, Encoder, Errors, Posterior, Quantiser, Rung, RungError, RungScore, Runtime,
    Scores, SideTable, Tails,
};

use super::figures::Figures;
use crate::{
    data::{Labelled, records_at_once},
    error::Result,
    target::{Outcome, Target, Truth},
};

/// A bundle, with labelled rows to run it on.
pub(crate) struct Deployed<'a> {
    target: &'a Target,
    truth: Truth,
    quantiser: Quantiser,
    features: Vec<f32>,
    tables: Vec<SideTable>,
    decoder: Decoder,
    /// For each rung from that of no features, if the target is a number.
    tails: Vec<Tails>,
    /// The share of the samples that are marked suspect.
    pub(super) suspect: f64,
}

impl<'a> Deployed<'a> {
    pub(crate) fn new(
        bundle: &Bundle,
        target: &'a Target,
        rows: Labelled<'_>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let manifest = bundle.manifest();
        let encoder = Encoder::new(bundle, runtime)?;
        let mut features = Vec::new();
        let mut marks = Vec::new();
        for records in rows.records.chunks(records_at_once(&manifest.x)) {
            let mut x = Vec::new();
            for record in records {
                marks.push(manifest.x.encode_and_judge(record, &mut x)?.is_some());
            }
            features.extend(encoder.features(&x)?);
        }

        let decoder = Decoder::new(bundle, runtime)?;
        let mut tables = Vec::new();
        for records in rows.sides().chunks(records_at_once(&manifest.side)) {
            tables
                .extend(decoder.side_tables(&manifest.side.encode_all(records.iter().copied())?)?);
        }
        let weights = &rows.truth.weights;
        let marked: f64 =
            weights.iter().zip(marks).map(|(weight, mark)| weight * f64::from(mark)).sum();
        let numeric = manifest.details.numeric.as_ref();
        Ok(Self {
            suspect: marked / weights.iter().sum::<f64>(),
            tails: numeric.map(|numeric| numeric.tails.clone()).unwrap_or_default(),
            quantiser: manifest.quantiser,
            truth: rows.truth,
            target,
            features,
            tables,
            decoder,
        })
    }

    fn posteriors(&self, rung: Rung, with_side: bool) -> Result<Vec<Posterior>> {
        let mut codes = Vec::new();
        for features in self.features.chunks(self.quantiser.k) {
            self.quantiser.pack(features, rung, &mut codes);
        }
        let bytes = self.quantiser.bytes(rung);
        let samples = self.tables.iter().enumerate().map(|(row, table)| {
            Ok((
                self.quantiser.code(&codes[row * bytes..][..bytes], rung)?,
                with_side.then_some(table),
            ))
        });
        Ok(self.decoder.decode(&samples.collect::<Result<Vec<_>>>()?)?)
    }

    /// Finds the tails that suit these rows, and goes on with them. Classes have none.
    pub(crate) fn calibrate_intervals(&mut self) -> Result<Vec<Tails>> {
        let calibrate = |rung| {
            let mut tails = Tails::default();
            tails.with_side = self.target.tail(&self.posteriors(rung, true)?, &self.truth);
            tails.without_side = self.target.tail(&self.posteriors(rung, false)?, &self.truth);
            Ok(tails)
        };
        if self.target.number.is_some() {
            let rungs = [Rung::NONE].into_iter().chain(self.quantiser.rungs());
            self.tails = rungs.map(calibrate).collect::<Result<_>>()?;
        }
        Ok(self.tails.clone())
    }

    pub(crate) fn outcome(&self, rung: Rung) -> Result<Outcome> {
        let tail = self.tails.get(rung.k()).map_or(0.0, |tails| tails.with_side);
        Ok(self.target.outcome(&self.posteriors(rung, true)?, &self.truth, tail))
    }

    pub(crate) fn figures(&self) -> Result<Figures> {
        let mut scores = Vec::new();
        let mut errors = Errors::default();
        for rung in self.quantiser.rungs() {
            let k = rung.k();
            let bytes = self.quantiser.bytes(rung);
            match self.outcome(rung)? {
                Outcome::Classes(outcome) => scores.push(RungScore {
                    k,
                    bytes,
                    accuracy: outcome.accuracy,
                    log_loss: outcome.log_loss,
                    ece: outcome.ece(),
                }),
                Outcome::Number(outcome) => {
                    let mut error = RungError::default();
                    error.k = k;
                    error.bytes = bytes;
                    error.rmse = outcome.rmse;
                    error.rmse_margin = outcome.rmse_margin;
                    error.mae = outcome.mae;
                    error.coverage = outcome.coverage;
                    error.width = outcome.width;
                    errors.rungs.push(error);
                }
            }
        }

        let samples = self.truth.samples() as u64;
        Ok(match self.outcome(Rung::NONE)? {
            Outcome::Classes(side_only) => Figures::Classes {
                scores: Scores { samples, side_only: side_only.accuracy, rungs: scores },
                chance: Some(side_only.chance()),
            },
            Outcome::Number(side_only) => {
                errors.samples = samples;
                errors.spread = side_only.spread;
                errors.side_only = side_only.rmse;
                Figures::Number(errors)
            }
        })
    }
}
