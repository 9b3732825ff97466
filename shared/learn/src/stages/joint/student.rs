//! The networks of the rule for several sensors.

use candle_core::{Tensor, Var};

use super::{calibration::Calibration, subsets::Rungs};
use crate::{
    error::Result,
    export::{Activation, JointHead, SensorHead},
    extractors::Tower,
    layers::{Dense, Mlp, Pass, Rng, quantise, tensor},
    stages::{
        classifier::Classifier,
        halves::Halves,
        link::{
            Coding,
            student::{edge_network, side_graph, side_tower, with_symbol},
        },
        study::Study,
    },
};

/// One sensor's networks.
pub(super) struct Branch {
    /// Its X to the outputs of the coding.
    pub(super) f: Tower,
    lift: Mlp,
    /// Gives e, the logits from this code alone.
    expert: Dense,
    mix: Dense,
}

/// What one sensor's codes bring to an answer. Where it is absent, the logits are 0 and the factor is 1.
pub(super) struct SensorTerms {
    pub(super) logits: Tensor,
    pub(super) factor: Tensor,
}

impl Branch {
    /// `codes` has k values and then k flags in each row.
    pub(super) fn evidence(&self, codes: &Tensor) -> candle_core::Result<SensorTerms> {
        let pass = &mut Pass::Infer;
        let present = codes.narrow(1, codes.dim(1)? / 2, 1)?.detach();
        let lifted = self.lift.forward(codes, pass)?;
        let masked = |values: Tensor| {
            let mask = present.broadcast_as(values.shape())?.contiguous()?;
            values * mask
        };
        Ok(SensorTerms {
            logits: masked(self.expert.forward(&lifted, pass)?)?,
            factor: (masked(self.mix.forward(&lifted, pass)?.tanh()?)? + 1.0)?,
        })
    }

    fn head_weights(&self) -> Vec<Var> {
        [self.lift.weights(), self.expert.weights(), self.mix.weights()].concat()
    }
}

impl SensorTerms {
    /// That of all of `sensors`, of which there is at least one.
    pub(super) fn together(sensors: &[&Self]) -> candle_core::Result<Self> {
        let mut logits = sensors[0].logits.clone();
        let mut factor = sensors[0].factor.clone();
        for sensor in &sensors[1..] {
            logits = (logits + &sensor.logits)?;
            factor = (factor * &sensor.factor)?;
        }
        Ok(Self { logits, factor })
    }
}

/// The terms of both answers, before calibration.
pub(super) struct Terms {
    /// For each sensor.
    pub(super) sensors: Vec<SensorTerms>,
    /// The sum of their logits.
    pub(super) experts: Tensor,
    /// w.(h * (1 + gate)) + d.
    pub(super) with_side: Tensor,
    /// w0.h.
    pub(super) without_side: Tensor,
}

/// Some rows, as far as the link.
pub(super) struct Sent {
    /// For each sensor, its whole code's features as received.
    pub(super) features: Vec<Tensor>,
    /// For each row, the side table: the gate on h, and then the logits d.
    pub(super) table: Tensor,
}

pub(crate) struct JointStudent {
    pub(super) sensors: Vec<Branch>,
    /// w0, from h to logits.
    pub(super) out_without_side: Dense,
    /// w, from the gated h to logits.
    pub(super) out_with_side: Dense,
    /// S to its side table.
    pub(super) side: Tower,
    pub(super) coding: Coding,
}

impl JointStudent {
    /// Each sensor's `f` gives k features of about unit size.
    pub(crate) fn new(study: &Study, f: Vec<Tower>, coding: Coding, rng: &mut Rng) -> Result<Self> {
        let lift = study.settings.lift;
        let classes = study.outputs();
        let branch = |f: Tower| {
            Ok(Branch {
                f: with_symbol(f, coding, rng)?,
                lift: Mlp::new(rng, &[2 * coding.k, lift, lift], Activation::Relu)?,
                expert: Dense::linear(rng, lift, classes)?,
                mix: Dense::linear(rng, lift, lift)?,
            })
        };
        Ok(Self {
            sensors: f.into_iter().map(branch).collect::<Result<_>>()?,
            out_without_side: Dense::linear(rng, lift, classes)?,
            out_with_side: Dense::linear(rng, lift, classes)?,
            side: side_tower(study, rng)?,
            coding,
        })
    }

    /// Those that follow the link, but for the side tower's.
    pub(super) fn head_weights(&self) -> Vec<Var> {
        let branches = self.sensors.iter().flat_map(Branch::head_weights);
        branches
            .chain(self.out_without_side.weights())
            .chain(self.out_with_side.weights())
            .collect()
    }

    /// The `gate` and `d` of a side table, with 1 added to the gate.
    pub(super) fn gate_and_offset(&self, table: &Tensor) -> candle_core::Result<(Tensor, Tensor)> {
        let width = self.out_with_side.weight.dim(0)?;
        Ok((
            (table.narrow(1, 0, width)? + 1.0)?,
            table.narrow(1, width, self.out_with_side.outputs())?,
        ))
    }

    pub(super) fn terms(&self, sent: &Sent, rungs: &Rungs) -> candle_core::Result<Terms> {
        let mut sensors = Vec::new();
        for ((branch, features), rungs) in self.sensors.iter().zip(&sent.features).zip(&rungs.0) {
            let flags = rungs
                .iter()
                .flat_map(|&rung| (0..self.coding.k).map(move |at| f32::from(at < rung)));
            let flags = tensor(flags.collect(), features.shape())?;
            sensors.push(branch.evidence(&Tensor::cat(&[(features * &flags)?, flags], 1)?)?);
        }
        let SensorTerms { logits, factor } = SensorTerms::together(&Vec::from_iter(&sensors))?;
        let (gate, offset) = self.gate_and_offset(&sent.table)?;
        let pass = &mut Pass::Infer;
        Ok(Terms {
            sensors,
            experts: logits,
            with_side: (self.out_with_side.forward(&(&factor * gate)?, pass)? + offset)?,
            without_side: self.out_without_side.forward(&factor, pass)?,
        })
    }

    pub(super) fn send(&self, study: &Study, rows: &[usize]) -> Result<Sent> {
        let features = self.sensors.iter().zip(&study.sensors).map(|(branch, x)| {
            let outputs = tensor(branch.f.infer(&[x], rows)?, (rows.len(), self.coding.outputs()))?;
            quantise(&self.coding.features(&outputs)?, self.coding.bits, None)
        });
        Ok(Sent {
            features: features.collect::<Result<_, _>>()?,
            table: tensor(
                self.side.infer(&[&study.side], rows)?,
                (rows.len(), self.side.out.outputs()),
            )?,
        })
    }

    pub(crate) fn halves(
        &self,
        study: &Study,
        discriminator: &Classifier,
        calibration: &Calibration,
    ) -> Result<Halves> {
        let sensor_head = |branch: &Branch| {
            Ok(SensorHead {
                lift: branch.lift.export()?,
                expert: branch.expert.export()?.into(),
                mix: branch.mix.export()?.into(),
            })
        };
        let head = JointHead {
            sensors: self.sensors.iter().map(sensor_head).collect::<Result<_>>()?,
            k: self.coding.k,
            lift_width: study.settings.lift,
            alone: self.out_without_side.export()?.into(),
            joint: self.out_with_side.export()?.into(),
            log_shares: calibration.log_shares.clone(),
            weights_with_side: calibration.with_side.export()?,
            weights_without_side: calibration.without_side.export()?,
        };
        let edges = self
            .sensors
            .iter()
            .enumerate()
            .map(|(sensor, branch)| edge_network(study, sensor, &branch.f, self.coding));
        Ok(Halves {
            edges: edges.collect::<Result<_>>()?,
            side: side_graph(study, &self.side, discriminator)?,
            head: head.with_side(),
            code_head: head.without_side(),
            side_table_width: head.table_width(),
            bits: self.coding.bits,
        })
    }
}
