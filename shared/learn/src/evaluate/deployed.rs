//! Both halves of a bundle, run as the edge and the cloud run them.

use sidewire_data::Record;
use sidewire_model::{
    Bundle, Decoder, Description, Details, Encoder, Errors, Numeric, Posterior, Quantiser, Rung,
    RungError, RungScore, Runtime, Scores, SensorSet, Tails,
};

use super::{figures::Figures, received::Received};
use crate::{
    data::{Labelled, Rows, records_at_once},
    error::Result,
    target::{Number, Outcome, Target, Truth},
};

/// The intervals of each subset of the sensors are calibrated on at most so many rows.
const ROWS_FOR_A_SUBSET: usize = 2000;

/// What one sensor's device makes of a record.
#[derive(Clone, Default)]
struct Encoded {
    /// None if the record lacks the sensor.
    features: Vec<f32>,
    is_suspect: bool,
}

/// `device` is a bundle as one sensor sees it.
fn encode(device: &Bundle, records: &[&Record], runtime: &Runtime) -> Result<Vec<Encoded>> {
    let manifest = device.manifest();
    let encoder = Encoder::new(device, runtime)?;
    let mut all = Vec::with_capacity(records.len());
    for records in records.chunks(records_at_once(&manifest.x)) {
        let mut x = Vec::new();
        let mut marks = Vec::new();
        for record in records {
            let row = manifest.own_row(record)?;
            marks.push(row.map(|row| manifest.x.encode_and_judge(row, &mut x)).transpose()?);
        }
        let features = encoder.features(&x)?;
        let mut features = features.chunks(manifest.quantiser.k);
        all.extend(marks.into_iter().map(|mark| match mark {
            Some(suspect) => Encoded {
                features: features.next().unwrap_or_default().to_vec(),
                is_suspect: suspect.is_some(),
            },
            None => Encoded::default(),
        }));
    }
    Ok(all)
}

/// A bundle, with labelled rows to run it on.
pub(crate) struct Deployed<'a> {
    pub(super) target: &'a Target,
    pub(super) truth: Truth,
    pub(super) quantiser: Quantiser,
    pub(super) sensors: usize,
    pub(super) received: Vec<Received>,
    decoder: Decoder,
    /// It has the tails of the intervals, if the target is a number.
    numeric: Option<Numeric>,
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
        Self::of_sensors(
            bundle,
            SensorSet::all(bundle.manifest().sensor_count()),
            target,
            rows,
            runtime,
        )
    }

    /// The sensors that are not `chosen` are absent, and the rows need not have their columns.
    pub(crate) fn of_sensors(
        bundle: &Bundle,
        chosen: SensorSet,
        target: &'a Target,
        rows: Labelled<'_>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let manifest = bundle.manifest();
        let mut sensors = Vec::new();
        for (position, device) in bundle.sensor_views()?.iter().enumerate() {
            sensors.push(match chosen.contains(position) {
                true => encode(device, &rows.records, runtime)?,
                false => vec![Encoded::default(); rows.records.len()],
            });
        }

        let decoder = Decoder::new(bundle, runtime)?;
        let mut tables = Vec::new();
        for records in rows.sides().chunks(records_at_once(&manifest.side)) {
            tables
                .extend(decoder.side_tables(&manifest.side.encode_all(records.iter().copied())?)?);
        }
        let mut marked = 0.0;
        let mut received = Vec::with_capacity(tables.len());
        for (row, (table, weight)) in tables.into_iter().zip(&rows.truth.weights).enumerate() {
            let codes = sensors.iter().map(|encoded| &encoded[row]);
            let used = SensorSet::used(
                codes.map(|code| (!code.features.is_empty()).then_some(code.is_suspect)),
            );
            marked += weight * f64::from(used.positions().any(|at| sensors[at][row].is_suspect));
            let features =
                sensors.iter_mut().enumerate().map(|(at, encoded)| match used.contains(at) {
                    true => std::mem::take(&mut encoded[row].features),
                    false => Vec::new(),
                });
            received.push(Received { features: features.collect(), table: Some(table) });
        }
        let suspect = marked / rows.truth.weights.iter().sum::<f64>();
        Ok(Self { suspect, ..Self::of_received(bundle, target, received, rows.truth, decoder) })
    }

    /// `decoder` is the bundle's.
    pub(crate) fn of_received(
        bundle: &Bundle,
        target: &'a Target,
        received: Vec<Received>,
        truth: Truth,
        decoder: Decoder,
    ) -> Self {
        let manifest = bundle.manifest();
        Self {
            target,
            truth,
            quantiser: manifest.quantiser,
            sensors: manifest.sensor_count(),
            received,
            decoder,
            numeric: manifest.details.numeric.clone(),
            suspect: 0.0,
        }
    }

    /// `ks` has the features of each sensor. A code that is shorter is used whole.
    pub(super) fn posteriors_of(
        &self,
        rows: &[usize],
        ks: &[usize],
        with_side: bool,
    ) -> Result<Vec<Posterior>> {
        let cut = rows.iter().map(|&row| self.received[row].cut(ks, with_side));
        Received::decode(&self.decoder, self.quantiser, &cut.collect::<Vec<_>>())
    }

    fn posteriors(&self, ks: &[usize], with_side: bool) -> Result<Vec<Posterior>> {
        self.posteriors_of(&(0..self.received.len()).collect::<Vec<_>>(), ks, with_side)
    }

    /// At most `most` of the rows, at random.
    pub(super) fn some_rows(&self, most: usize) -> Rows {
        self.truth.weights.iter().copied().enumerate().collect::<Rows>().thinned(most)
    }

    /// `k` features for each of `sensors`, and none for the others.
    pub(super) fn evenly(&self, sensors: SensorSet, k: usize) -> Vec<usize> {
        (0..self.sensors).map(|sensor| if sensors.contains(sensor) { k } else { 0 }).collect()
    }

    fn tails(&self, rows: &Rows, ks: &[usize]) -> Result<Tails> {
        let truth = self.truth.select(&rows.indices, rows.weights.clone());
        let mut tails = Tails::default();
        tails.with_side = self.target.tail(&self.posteriors_of(&rows.indices, ks, true)?, &truth);
        tails.without_side =
            self.target.tail(&self.posteriors_of(&rows.indices, ks, false)?, &truth);
        Ok(tails)
    }

    /// Finds the tails that suit these rows, and goes on with them. Classes have none.
    fn calibrate_intervals(&mut self) -> Result<()> {
        let Some(Number { field, knots }) = &self.target.number else { return Ok(()) };
        let mut numeric = Numeric::new(field.clone(), knots.clone());
        let rows = self.some_rows(usize::MAX);
        for k in 0..=self.quantiser.k {
            numeric.tails.push(self.tails(&rows, &vec![k; self.sensors])?);
        }
        if self.sensors > 1 {
            let rows = self.some_rows(ROWS_FOR_A_SUBSET);
            let one_byte = self.quantiser.bits.features_in(1).max(1);
            for subset in 0..SensorSet::all(self.sensors).bits() {
                numeric
                    .subset_tails
                    .push(self.tails(&rows, &self.evenly(SensorSet::from_bits(subset), one_byte))?);
            }
        }
        self.numeric = Some(numeric);
        Ok(())
    }

    /// Calibrates the intervals on these rows, and writes what a manifest says of them.
    pub(crate) fn describe(
        &mut self,
        description: &mut Description,
        details: &mut Details,
    ) -> Result<()> {
        self.calibrate_intervals()?;
        match self.figures()? {
            Figures::Classes { scores, chance } => {
                description.validation = scores;
                details.chance = chance;
            }
            Figures::Number(errors) => {
                description.validation.samples = errors.samples;
                details.numeric = self.numeric.clone().map(|mut numeric| {
                    numeric.validation = errors;
                    numeric
                });
            }
        }
        Ok(())
    }

    /// With every sensor at `rung`.
    pub(crate) fn outcome(&self, rung: Rung) -> Result<Outcome> {
        self.outcome_of(&vec![rung.k(); self.sensors])
    }

    /// `ks` has the features of each sensor.
    pub(super) fn outcome_of(&self, ks: &[usize]) -> Result<Outcome> {
        let is_sent =
            |sensor: usize| self.received.iter().any(|row| !row.features[sensor].is_empty());
        let used: SensorSet = (0..self.sensors).filter(|&at| ks[at] > 0 && is_sent(at)).collect();
        let shortest = used.positions().map(|sensor| ks[sensor]).min().unwrap_or(0);
        let tail = self.numeric.as_ref().map_or(0.0, |numeric| numeric.tail(shortest, true, used));
        Ok(self.target.outcome(&self.posteriors(ks, true)?, &self.truth, tail))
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
