//! Fits the weights of the rule's terms on held-out rows.
//!
//! There are too many subsets and rungs to fit each by itself. So a small network gives the weights from
//! two numbers for each sensor: whether it is present, and how much of its code is.

use candle_core::{DType, Device, Tensor};
use sidewire_model::SensorSet;

use super::{
    student::{JointStudent, Sent},
    subsets::{Rungs, draw_subset},
};
use crate::{
    data::Rows,
    error::Result,
    export::{Activation, Layer, Network},
    layers::{Dense, Pass, Rng, tensor},
    stages::{
        classifier::Classifier,
        descent::{Stage, Step},
        study::Study,
    },
};

const HIDDEN: usize = 16;
const STAGE: Stage =
    Stage { name: "calibration", steps: 400, batch: 256, rate: 0.01, decay: 0.1, share: None };

/// From the sensors' flags to a weight for each term.
pub(super) struct TermWeights {
    /// It is fixed, and gives the two numbers for each sensor.
    summary: Dense,
    hidden: Dense,
    out: Dense,
}

impl TermWeights {
    /// At first it gives `start`, whatever the flags.
    fn new(sensors: usize, k: usize, start: Vec<f32>, rng: &mut Rng) -> Result<Self> {
        let harmonic: f32 = (1..=k).map(|rung| (rung as f32).recip()).sum();
        let mut summary = vec![0.0; sensors * k * 2 * sensors];
        for (flag, row) in summary.chunks_mut(2 * sensors).enumerate() {
            row[flag / k * 2] = f32::from(flag % k == 0);
            // Later features add less, and so move the weights less.
            row[flag / k * 2 + 1] = 1.0 / ((flag % k + 1) as f32 * harmonic);
        }
        let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &Device::Cpu);
        let terms = start.len();
        Ok(Self {
            summary: Dense::from_parts(
                &tensor(summary, (sensors * k, 2 * sensors))?,
                &zeros(&[2 * sensors])?,
            )?,
            hidden: Dense::new(rng, 2 * sensors, HIDDEN, Activation::Relu)?,
            out: Dense::from_parts(&zeros(&[HIDDEN, terms])?, &tensor(start, terms)?)?,
        })
    }

    /// The weighted sum of `terms`. Here and in the exported head, their order is each sensor's expert,
    /// ln P(y), the joint term, and with S last of all ln P(y|s).
    pub(super) fn blend(&self, flags: &Tensor, terms: &[Tensor]) -> candle_core::Result<Tensor> {
        let pass = &mut Pass::Infer;
        let summary = self.summary.forward(flags, pass)?.detach();
        let weights = self.out.forward(&self.hidden.forward(&summary, pass)?, pass)?;
        weights.unsqueeze(1)?.matmul(&Tensor::stack(terms, 1)?.detach())?.squeeze(1)
    }

    pub(super) fn export(&self) -> Result<Network> {
        let layers: [Layer; 3] =
            [self.summary.export()?, self.hidden.export()?, self.out.export()?];
        Ok(layers.into_iter().collect())
    }
}

pub(crate) struct Calibration {
    pub(super) with_side: TermWeights,
    pub(super) without_side: TermWeights,
    /// ln P(y), which the experts' sum counts more than once.
    pub(super) log_shares: Vec<f32>,
}

/// The calibrated logits of both answers.
pub(super) struct Calibrated {
    pub(super) with_side: Tensor,
    pub(super) without_side: Tensor,
}

impl JointStudent {
    /// `prior` has the logits of P(y|s).
    pub(super) fn calibrated(
        &self,
        calibration: &Calibration,
        sent: &Sent,
        prior: Tensor,
        rungs: &Rungs,
    ) -> Result<Calibrated> {
        let rows = prior.dim(0)?;
        let k = self.coding.k;
        let flags = (0..rows).flat_map(|row| {
            rungs.0.iter().flat_map(move |own| (0..k).map(move |at| f32::from(at < own[row])))
        });
        let flags = tensor(flags.collect(), (rows, rungs.0.len() * k))?;

        let terms = self.terms(sent, rungs)?;
        let mut shared: Vec<Tensor> =
            terms.sensors.into_iter().map(|evidence| evidence.logits).collect();
        shared.push(tensor(calibration.log_shares.repeat(rows), prior.shape())?);
        Ok(Calibrated {
            with_side: calibration
                .with_side
                .blend(&flags, &[&shared[..], &[terms.with_side, prior]].concat())?,
            without_side: calibration
                .without_side
                .blend(&flags, &[&shared[..], &[terms.without_side]].concat())?,
        })
    }

    /// Neither the student nor `discriminator` may have seen a held-out row.
    pub(crate) fn calibrate(
        &self,
        study: &Study,
        discriminator: &Classifier,
        rng: &mut Rng,
    ) -> Result<Calibration> {
        let sensors = self.sensors.len();
        let k = self.coding.k;
        // In the order of `TermWeights::blend`. Training uses neither prior.
        let as_trained = [vec![1.0; sensors], vec![0.0, 1.0]].concat();
        let calibration = Calibration {
            with_side: TermWeights::new(sensors, k, [&as_trained[..], &[0.0]].concat(), rng)?,
            without_side: TermWeights::new(sensors, k, as_trained, rng)?,
            log_shares: study.log_shares(),
        };

        let held_out = &study.checked.indices;
        let all = self.send(study, held_out)?;
        let priors =
            tensor(discriminator.logits(study, held_out)?, (held_out.len(), study.outputs()))?;
        let positions: Rows = study.checked.weights.iter().copied().enumerate().collect();
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let drawn = positions.draw(size, rng);
            let chosen = Tensor::from_iter(drawn.iter().map(|&at| at as u32), &Device::Cpu)?;
            let select = |all: &Tensor| all.contiguous()?.index_select(&chosen, 0);
            let sent = Sent {
                features: all.features.iter().map(select).collect::<Result<_, _>>()?,
                table: select(&all.table)?,
            };
            let subsets: Vec<SensorSet> = (0..size).map(|_| draw_subset(sensors, rng)).collect();
            let rungs = Rungs::draw(sensors, &subsets, self.coding, rng);
            let logits = self.calibrated(&calibration, &sent, select(&priors)?, &rungs)?;

            let truth = study.data.truth(&Vec::from_iter(drawn.iter().map(|&at| held_out[at])));
            let target = &study.data.target;
            Ok((target.loss(&logits.with_side, truth.clone())?
                + target.loss(&logits.without_side, truth)?)?)
        };
        let networks = [&calibration.with_side, &calibration.without_side];
        let weights: Vec<_> = networks
            .iter()
            .flat_map(|net| [net.hidden.weights(), net.out.weights()].concat())
            .collect();
        STAGE.run_quietly(&weights, rng, loss)?;
        Ok(calibration)
    }
}
