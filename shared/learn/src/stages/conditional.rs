//! f(X) and g(S,Y) by the nested H-score in the conditional metric, and their linear rule:
//!
//! ```text
//! score(y) = P(y|s) + stretch(k) / classes sum_{i <= k} f_i(x) g_i(s, y)
//! ```
//!
//! `layers/conditional.rs` has the score, in which the stretch is 1. It is taken through the quantiser.
//!
//! With several sensors, the features are nested across them too: every sensor's first, then every
//! sensor's second, and so on. So a feature gains nothing by saying what another sensor has said.

use candle_core::Tensor;
use rayon::prelude::*;
use sidewire_model::Bits;

use super::{
    classifier::Classifier,
    code_head,
    descent::{Check, Length, Stage, Step},
    halves::{Halves, Spectrum},
    ranking::{Moments, Ranked},
    stretch::StretchLosses,
    study::{Stream, Study},
};
use crate::{
    data::Rows,
    error::Result,
    export::{Layer, LinearHead},
    extractors::{Batch, Shape, Tower, View, in_chunks},
    layers::{Dense, Pass, Rng, conditional_score, quantise, saturation, tensor, values},
    linear::{Matrix, correlations, matrix},
};

pub(super) const FOR_A_RULE: Length = Length::new(160.0, 600..=6000).costing(20);
pub(super) const FOR_A_START: Length = Length::new(40.0, 300..=1200).costing(20).or_short(0.25);
pub(super) const LAST_STEPS: Length = Length::new(50.0, 100..=2000).costing(20);
/// g's last layer has classes x k outputs. With thousands of classes, g is made narrow enough to
/// keep that layer near this many weights.
const MOST_OUTPUT_WEIGHTS: usize = 1 << 20;
const NARROWEST: usize = 16;
/// Of the usual dropout. More would blur the code.
const DROPOUT_SHARE: f32 = 0.2;

/// What the modes are trained for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To answer by themselves.
    Rule,
    /// To start `refined`, which takes only a short run. For a number, they then explain its mean
    /// alone. Its next modes would otherwise be powers of the first, which a fitted head can make
    /// for itself.
    Start,
}

pub(crate) struct ConditionalModes {
    /// For each sensor, its X to its k features, before tanh.
    f: Vec<Tower>,
    /// S to a number for each class and feature. Centred and times [`table_scale`], they are w(y|s) g(s, y).
    g: Tower,
    bits: Bits,
    purpose: Purpose,
    /// The features in the order of the code. It is empty until training ends.
    ranking: Vec<Ranked>,
    /// For each rung from 1. It is empty until [`Self::calibrate`].
    stretches: Vec<f32>,
}

/// Keeps the first corrections to P(y|s) small, however many classes there are.
fn table_scale(study: &Study) -> f64 {
    0.3 / (study.outputs() as f64).sqrt()
}

/// The features of all the sensors.
fn feature_count(study: &Study) -> usize {
    study.sensors.len() * study.settings.k
}

/// The sensors' features in the order of the nesting.
fn interleave(sensors: &[Tensor]) -> candle_core::Result<Tensor> {
    match sensors {
        [only] => Ok(only.clone()),
        _ => Tensor::stack(sensors, 2)?.flatten_from(1),
    }
}

/// The weight of each prefix in the score. Any positive weights have the same maximum, and these
/// spend the networks on short codes.
fn prefix_weights(k: usize) -> Vec<f32> {
    let weights: Vec<f32> = (1..=k).map(|prefix| (prefix as f32).recip()).collect();
    let total: f32 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

impl ConditionalModes {
    /// `shapes` has that of each sensor's f. A lone sensor's may `start` from the hidden layers of a
    /// classifier on X that has its shape.
    pub(crate) fn train(
        study: &Study,
        discriminator: &Classifier,
        shapes: &[Shape],
        start: Option<&Classifier>,
        bits: Bits,
        purpose: Purpose,
    ) -> Result<Self> {
        let rng = &mut study.rng(Stream::HScore);
        let k = feature_count(study);
        let table_width = study.outputs() * k;
        let side_shape = study
            .regularisation
            .shape
            .no_deeper_than(2)
            .no_wider_than((MOST_OUTPUT_WEIGHTS / table_width).max(NARROWEST));
        let f = study.sensors.iter().zip(shapes).map(|(x, &shape)| {
            let new = Tower::new(rng, &[x], study.train(), shape, study.settings.k)?;
            match start {
                Some(classifier) => classifier.tower().with_output(new.out),
                None => Ok(new),
            }
        });
        let mut modes = Self {
            f: f.collect::<Result<_, _>>()?,
            g: Tower::new(rng, &[&study.side], study.train(), side_shape, table_width)?,
            bits,
            purpose,
            ranking: Vec::new(),
            stretches: Vec::new(),
        };

        let check = || Ok(-modes.moments(study, discriminator)?.nested_score(&prefix_weights(k)));
        let length = if purpose == Purpose::Rule { FOR_A_RULE } else { FOR_A_START };
        let stage = study.stage("conditional H-score", length.for_each_of(shapes.len()));
        modes.fit(study, discriminator, stage, study.train(), rng, Some(&check))?;
        modes.ranking = modes.moments(study, discriminator)?.rank();
        Ok(modes)
    }

    /// Goes on briefly with the held-out rows included, if the split allows it. The ranking and
    /// the stretches are kept.
    pub(crate) fn finish(&self, study: &Study, discriminator: &Classifier) -> Result<()> {
        let Some(all) = &study.data.split.all else { return Ok(()) };
        let stage = study.stage("H-score, on all rows", LAST_STEPS).gentle();
        self.fit(study, discriminator, stage, all, &mut study.rng(Stream::HScoreLastSteps), None)
    }

    fn fit(
        &self,
        study: &Study,
        discriminator: &Classifier,
        stage: Stage,
        rows: &Rows,
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<()> {
        let prefixes = prefix_weights(feature_count(study));
        let dropout = study.regularisation.dropout * DROPOUT_SHARE;
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let drawn = rows.draw(size, rng);
            let mut disturbed =
                |view: &View| study.regularisation.disturb(view, view.batch(&drawn), rng);
            let sensors: Vec<Batch> = study.sensors.iter().map(&mut disturbed).collect();
            let side = disturbed(&study.side);
            // On its own training rows P(y|s) is too good, and would leave little to learn. On
            // disturbed rows it errs about as it will on new ones.
            let mut residuals = discriminator.residuals(study, &side, &drawn)?;
            if let (Purpose::Start, Some(number)) = (self.purpose, &study.data.target.number) {
                number.keep_shift_of_mean(&mut residuals);
            }

            let features = self.features(&sensors, &mut Pass::Train { rng, dropout })?;
            let received = quantise(&features.tanh()?, self.bits, Some(rng))?;
            let table = self.table(study, &side, &mut Pass::Train { rng, dropout })?;
            let score = conditional_score(&received, &table, residuals, prefixes.clone())?;
            Ok((saturation(&features)? - score)?)
        };
        let weights: Vec<_> = self.f.iter().chain([&self.g]).flat_map(Tower::weights).collect();
        stage.run(&weights, rng, loss, check).map(drop)
    }

    /// Before tanh. `sensors` holds the same rows of each.
    fn features(&self, sensors: &[Batch], pass: &mut Pass<'_>) -> candle_core::Result<Tensor> {
        let each = self.f.iter().zip(sensors).map(|(f, x)| f.forward(&[x], pass));
        interleave(&each.collect::<Result<Vec<_>, _>>()?)
    }

    fn table(
        &self,
        study: &Study,
        side: &Batch,
        pass: &mut Pass<'_>,
    ) -> candle_core::Result<Tensor> {
        self.g.forward(&[side], pass)? * table_scale(study)
    }

    /// The features of `rows` as the cloud receives them, in the order of training.
    fn received(&self, study: &Study, rows: &[usize]) -> candle_core::Result<Tensor> {
        let sensors: Vec<Batch> = study.sensors.iter().map(|view| view.batch(rows)).collect();
        let features = self.features(&sensors, &mut Pass::Infer)?.tanh()?;
        quantise(&features, self.bits, None)
    }

    /// w(y|s) g(s, y) as rows x classes x k, and the residuals of P(y|s) as rows x 1 x classes.
    fn side_parts(
        &self,
        study: &Study,
        discriminator: &Classifier,
        rows: &[usize],
    ) -> candle_core::Result<[Tensor; 2]> {
        let side = study.side.batch(rows);
        let table = self.table(study, &side, &mut Pass::Infer)?.detach();
        let table = table.reshape((rows.len(), study.outputs(), feature_count(study)))?;
        let residuals = discriminator.residuals(study, &side, rows)?;
        Ok([
            table.broadcast_sub(&table.mean_keepdim(1)?)?,
            tensor(residuals, (rows.len(), 1, study.outputs()))?,
        ])
    }

    /// On the held-out rows.
    fn moments(&self, study: &Study, discriminator: &Classifier) -> Result<Moments> {
        let Rows { indices, weights, .. } = &study.checked;
        let k = feature_count(study);
        let scale = study.outputs() as f64 / study.checked.total();
        // The first row of each part is the agreement, and the others are the overlap.
        let part = |(rows, weights): (&[usize], &[f64])| {
            let [table, residuals] = self.side_parts(study, discriminator, rows)?;
            let terms = table.broadcast_mul(&self.received(study, rows)?.detach().unsqueeze(1)?)?;
            let weights = weights.iter().map(|weight| (weight * scale) as f32).collect();
            let weighted =
                terms.broadcast_mul(&tensor(weights, (rows.len(), 1, 1))?)?.flatten_to(1)?;
            let both = Tensor::cat(&[residuals.reshape(((), 1))?, terms.flatten_to(1)?], 1)?;
            Ok(matrix(&values(&both.t()?.matmul(&weighted)?)?, k))
        };
        let parts = indices.par_chunks(128).zip(weights.par_chunks(128)).map(part);
        let sums: Matrix = parts.collect::<Result<Vec<_>>>()?.into_iter().sum();
        Ok(Moments {
            agreement: sums.row(0).iter().copied().collect(),
            overlap: sums.rows(1, k).into(),
        })
    }

    /// corr(f, g) on `rows`, with g centred given S by P(y|s), in the order of the code.
    fn correlations(
        &self,
        study: &Study,
        discriminator: &Classifier,
        rows: &Rows,
    ) -> Result<Vec<f64>> {
        let f = in_chunks(&rows.indices, |rows| self.received(study, rows))?;
        let g = in_chunks(&rows.indices, |rows| {
            let [table, residuals] = self.side_parts(study, discriminator, rows)?;
            residuals.matmul(&table)
        })?;
        let found = correlations(&f, &g, &rows.weights);
        Ok(self.ranking.iter().map(|ranked| found[ranked.feature]).collect())
    }

    /// Call it before [`Self::finish`].
    pub(crate) fn spectrum(&self, study: &Study, discriminator: &Classifier) -> Result<Spectrum> {
        let train = study.train().thinned(study.checked.indices.len().max(4096));
        Ok(Spectrum {
            correlations: self.correlations(study, discriminator, &study.checked)?,
            training_sigmas: self.correlations(study, discriminator, &train)?,
            gains: self.ranking.iter().map(|ranked| ranked.gain).collect(),
            owners: self.ranking.iter().map(|ranked| ranked.feature % self.f.len()).collect(),
        })
    }

    /// The last axis of `weights`, which has the k features of `sensor`, in the order of its code.
    fn in_order(&self, sensor: usize, weights: &Tensor) -> candle_core::Result<Tensor> {
        let sensors = self.f.len();
        let own = self.ranking.iter().filter(|ranked| ranked.feature % sensors == sensor);
        let order = Tensor::from_iter(
            own.map(|ranked| (ranked.feature / sensors) as u32),
            weights.device(),
        )?;
        weights.contiguous()?.index_select(&order, weights.rank() - 1)
    }

    /// A copy of the f of `sensor` with its features in the order of its code, before tanh.
    pub(crate) fn f(&self, sensor: usize) -> Result<Tower> {
        let Dense { weight, bias, .. } = &self.f[sensor].out;
        let out =
            Dense::from_parts(&self.in_order(sensor, weight)?, &self.in_order(sensor, bias)?)?;
        Ok(self.f[sensor].with_output(out)?)
    }
}

/// The linear rule, which is for one sensor.
impl ConditionalModes {
    /// A copy of g whose outputs are w(y|s) g(s, y) itself: centred, in order, and shrunk.
    fn deployed_g(&self, study: &Study) -> Result<Tower> {
        let k = study.settings.k;
        let scales = self.ranking.iter().map(|ranked| (ranked.shrink * table_scale(study)) as f32);
        let scales = tensor(scales.collect(), k)?;
        let fold = |weights: &Tensor| {
            let table = self.in_order(0, &weights.reshape(((), study.outputs(), k))?)?;
            let centred = table.broadcast_sub(&table.mean_keepdim(1)?)?;
            centred.broadcast_mul(&scales)?.reshape(weights.shape())
        };
        let Dense { weight, bias, .. } = &self.g.out;
        Ok(self.g.with_output(Dense::from_parts(&fold(weight)?, &fold(bias)?)?)?)
    }

    /// Chooses each rung's stretch on the held-out rows. Call it before [`Self::finish`].
    pub(crate) fn calibrate(&mut self, study: &Study, discriminator: &Classifier) -> Result<()> {
        let Rows { indices, weights, .. } = &study.checked;
        let g = self.deployed_g(study)?;
        let mut losses = StretchLosses::new(study.settings.k);
        for (rows, weights) in indices.chunks(128).zip(weights.chunks(128)) {
            let features = values(&self.in_order(0, &self.received(study, rows)?)?)?;
            let table = g.infer(&[&study.side], rows)?;
            let prior = study.data.target.probabilities(discriminator.logits(study, rows)?);
            losses.add(&features, &table, &prior, &study.data.rows.labels_of(rows), weights);
        }
        self.stretches = losses.best();
        Ok(())
    }

    pub(crate) fn halves(&self, study: &Study, discriminator: &Classifier) -> Result<Halves> {
        let k = study.settings.k;
        let f = self.f(0)?;
        let head = LinearHead {
            scales: vec![1.0; k],
            means: vec![0.0; k],
            stretches: self.stretches.clone(),
            classes: study.outputs(),
        };
        let prior = discriminator.export()?.then(Layer::Softmax);
        let table = Layer::Branches(vec![prior, self.deployed_g(study)?.export()?]);
        let features =
            |rows: &[usize]| Ok(f.infer(&[study.x()], rows)?.into_iter().map(f32::tanh).collect());
        Ok(Halves {
            edges: vec![study.edge_network(0, f.export()?.then(Layer::Tanh))],
            side: study.side_graph(table.into(), head.table_width()),
            head: head.with_side(),
            code_head: code_head::train(study, self.bits, features)?,
            side_table_width: head.table_width(),
            bits: self.bits,
        })
    }
}
