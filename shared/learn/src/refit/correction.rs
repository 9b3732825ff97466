//! Trains the correction of one head. It starts at no correction, so at first the head is the old one.

use candle_core::{DType, Device, Tensor, Var};
use rand::{RngExt, SeedableRng};

use crate::{
    error::Result,
    export::{Activation, CorrectedHead, FLOOR, Layer, Network, Standardise},
    layers::{Dense, Pass, Rng, cross_entropy, tensor},
    stages::{Stage, Step},
};

const WIDTH: usize = 64;
const DROPOUT: f32 = 0.2;
/// An input counts up to so many deviations from its mean.
const REACH: f32 = 4.0;
/// The lengths of training that are tried, in steps.
const STEPS: [usize; 5] = [25, 75, 225, 675, 2025];
/// To choose among them, the samples are cut into blocks, and one in every so many is held out.
const BLOCKS: usize = 20;
const ONE_HELD_IN: usize = 4;
const MOST_CHECKED: usize = 10_000;

/// What a head is shown. Each sample has the same number of lessons, which follow each other: its own
/// code, and shorter prefixes of it.
pub(super) struct Lessons {
    /// For each lesson, the old head's inputs, and then its answer among the new labels.
    pub(super) inputs: Vec<f32>,
    pub(super) width: usize,
    pub(super) each: usize,
    /// For each sample, the probabilities of a right answer.
    pub(super) truth: Vec<f32>,
    pub(super) outputs: usize,
}

pub(super) struct Correction {
    standardise: Standardise,
    hidden: Dense,
    out: Dense,
    powers: Var,
}

impl Lessons {
    fn row(&self, lesson: usize) -> &[f32] {
        &self.inputs[lesson * self.width..][..self.width]
    }

    /// An input that never varies gets no weight, as a feature does that no stored code has.
    fn standardise(&self, samples: &[usize]) -> Standardise {
        let lessons =
            samples.iter().flat_map(|sample| sample * self.each..(sample + 1) * self.each);
        let mut moments = vec![(0.0, 0.0); self.width];
        for lesson in lessons {
            for ((sum, squares), &input) in moments.iter_mut().zip(self.row(lesson)) {
                *sum += f64::from(input);
                *squares += f64::from(input).powi(2);
            }
        }
        let count = (samples.len() * self.each) as f64;
        let scale = |(sum, squares): (f64, f64)| {
            let mean = sum / count;
            let deviation = (squares / count - mean * mean).max(0.0).sqrt();
            (mean as f32, if deviation < 1e-4 { 0.0 } else { deviation.max(0.05).recip() as f32 })
        };
        let (centres, gains) = moments.into_iter().map(scale).unzip();
        Standardise { width: self.width, run: 1, centres, gains, reach: REACH }
    }
}

impl Correction {
    fn new(lessons: &Lessons, samples: &[usize], rng: &mut Rng) -> Result<Self> {
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &Device::Cpu);
        Ok(Self {
            standardise: lessons.standardise(samples),
            hidden: Dense::new(rng, lessons.width, WIDTH, Activation::Relu)?,
            out: Dense::from_parts(
                &zeros(&[WIDTH, lessons.outputs])?,
                &zeros(&[lessons.outputs])?,
            )?,
            powers: Var::ones(lessons.outputs, DType::F32, &Device::Cpu)?,
        })
    }

    fn loss(&self, lessons: &Lessons, batch: &[usize], pass: &mut Pass<'_>) -> Result<Tensor> {
        let Standardise { centres, gains, .. } = &self.standardise;
        let mut inputs = Vec::new();
        let mut logs = Vec::new();
        let mut truth = Vec::new();
        for &lesson in batch {
            let row = lessons.row(lesson);
            let scaled = row
                .iter()
                .zip(centres)
                .zip(gains)
                .map(|((input, centre), gain)| (input - centre) * gain);
            inputs.extend(scaled.map(|input| input.clamp(-REACH, REACH)));
            logs.extend(
                row[lessons.width - lessons.outputs..].iter().map(|old| (old + FLOOR).ln()),
            );
            truth.extend(
                &lessons.truth[lesson / lessons.each * lessons.outputs..][..lessons.outputs],
            );
        }
        let hidden = self.hidden.forward(&tensor(inputs, (batch.len(), lessons.width))?, pass)?;
        let kept = tensor(logs, (batch.len(), lessons.outputs))?.broadcast_mul(&self.powers)?;
        Ok(cross_entropy(&(self.out.forward(&hidden, pass)? + kept)?, truth)?)
    }

    fn train(lessons: &Lessons, samples: &[usize], steps: usize, seed: u64) -> Result<Self> {
        let rng = &mut Rng::seed_from_u64(seed);
        let correction = Self::new(lessons, samples, rng)?;
        let weights = [
            correction.hidden.weights(),
            correction.out.weights(),
            vec![correction.powers.clone()],
        ]
        .concat();
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let mut draw = || {
                samples[rng.random_range(0..samples.len())] * lessons.each
                    + rng.random_range(0..lessons.each)
            };
            let batch: Vec<usize> = (0..size).map(|_| draw()).collect();
            correction.loss(lessons, &batch, &mut Pass::Train { rng, dropout: DROPOUT })
        };
        Stage { name: "correction", steps, batch: 128, rate: 0.005, decay: 0.1, share: None }
            .run_quietly(&weights, rng, loss)?;
        Ok(correction)
    }

    /// Trains on the first `count` samples, for the length that does best on held-out blocks of them.
    pub(super) fn fit(lessons: &Lessons, count: usize, seed: u64) -> Result<Self> {
        let all: Vec<usize> = (0..count).collect();
        let (held, kept): (Vec<usize>, Vec<usize>) =
            all.iter().partition(|&&sample| sample * BLOCKS / count % ONE_HELD_IN == 1);
        let own_codes = held
            .iter()
            .step_by(held.len().div_ceil(MOST_CHECKED))
            .map(|sample| sample * lessons.each);
        let own_codes: Vec<usize> = own_codes.collect();

        let mut best = (f32::INFINITY, STEPS[0]);
        for steps in STEPS {
            let trial = Self::train(lessons, &kept, steps, seed)?;
            let loss: f32 = trial.loss(lessons, &own_codes, &mut Pass::Infer)?.to_scalar()?;
            tracing::debug!("a correction of {steps} steps has a held-out loss of {loss:.4}");
            if loss < best.0 {
                best = (loss, steps);
            }
        }
        Self::train(lessons, &all, best.1 * count / kept.len(), seed)
    }

    pub(super) fn export(&self, carry: Network) -> Result<CorrectedHead> {
        let residual = Network::from(Layer::Standardise(self.standardise.clone()));
        let residual = residual.then(self.hidden.export()?).then(self.out.export()?);
        Ok(CorrectedHead { carry, powers: self.powers.to_vec1()?, residual })
    }
}
