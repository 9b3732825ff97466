//! The networks of the refined rule.

use candle_core::{Tensor, Var};

use super::coding::Coding;
use crate::{
    error::Result,
    export::{Activation, Layer, Network, RefinedHead, RungWeights},
    extractors::{Shape, Tower},
    layers::{Dense, Mlp, Pass, Rng, quantise, tensor, values},
    stages::{classifier::Classifier, halves::Halves, study::Study},
};

/// Both answers of the head, before calibration.
pub(super) struct Logits<T> {
    /// lift.g + d.
    pub(super) with_side: T,
    /// lift.g0.
    pub(super) without_side: T,
}

pub(crate) struct Student {
    /// X to the outputs of the coding.
    pub(crate) f: Tower,
    pub(super) lift: Mlp,
    /// g0.
    pub(super) alone: Dense,
    /// w.
    pub(super) joint: Dense,
    /// S to [gate, d].
    pub(super) side: Tower,
    pub(super) coding: Coding,
}

/// Replaces the first features of `f` by a score for each symbol, if the coding has one.
pub(in crate::stages) fn with_symbol(f: Tower, coding: Coding, rng: &mut Rng) -> Result<Tower> {
    if coding.symbol_bits == 0 {
        return Ok(f);
    }
    let scores = Dense::linear(rng, f.out.weight.dim(0)?, coding.symbols())?;
    let join = |scores: &Tensor, features: &Tensor| {
        let axis = features.rank() - 1;
        Tensor::cat(&[scores, &features.narrow(axis, coding.symbol_bits, coding.rounded())?], axis)
    };
    let weight = join(&scores.weight, &f.out.weight)?;
    let bias = join(&scores.bias, &f.out.bias)?;
    Ok(f.with_output(Dense::from_parts(&weight, &bias)?)?)
}

/// From a raw row of a sensor's X to its features.
pub(in crate::stages) fn edge_network(
    study: &Study,
    sensor: usize,
    f: &Tower,
    coding: Coding,
) -> Result<Network> {
    let network = study.edge_network(sensor, f.export()?.then(coding.export()));
    // A code that is not quantised asks for precision.
    let may_round = coding.bits.cells().is_some() || study.edge_size.is_some();
    Ok(if may_round { network.with_byte_weights() } else { network })
}

/// A new network from S to [gate, d].
pub(in crate::stages) fn side_tower(study: &Study, rng: &mut Rng) -> Result<Tower> {
    let shape = study.regularisation.shape;
    let width = if study.is_short { shape.width / 2 } else { shape.width * 3 / 4 };
    let shape = Shape { width, ..shape.no_deeper_than(2) };
    Ok(Tower::new(
        rng,
        &[&study.side],
        study.train(),
        shape,
        study.settings.lift + study.outputs(),
    )?)
}

/// `side.onnx`, whose table is 1 + gate(s), then d(s, y), then the logits of P(y|s).
pub(in crate::stages) fn side_graph(
    study: &Study,
    side: &Tower,
    discriminator: &Classifier,
) -> Result<Vec<u8>> {
    let one_on_the_gate = [vec![1.0; study.settings.lift], vec![0.0; study.outputs()]].concat();
    let own = side.export()?.then(Layer::Shift(one_on_the_gate));
    let table = Layer::Branches(vec![own, discriminator.export()?]);
    Ok(study.side_graph(table.into(), study.settings.lift + 2 * study.outputs()))
}

impl Student {
    /// `f` gives k features of about unit size.
    pub(crate) fn new(study: &Study, f: Tower, coding: Coding, rng: &mut Rng) -> Result<Self> {
        let lift = study.settings.lift;
        let classes = study.outputs();
        Ok(Self {
            f: with_symbol(f, coding, rng)?,
            lift: Mlp::new(rng, &[2 * study.settings.k, lift, lift], Activation::Relu)?,
            alone: Dense::linear(rng, lift, classes)?,
            joint: Dense::linear(rng, lift, classes)?,
            side: side_tower(study, rng)?,
            coding,
        })
    }

    /// Those of the lift, g0 and w.
    pub(super) fn head_weights(&self) -> Vec<Var> {
        [self.lift.weights(), self.alone.weights(), self.joint.weights()].concat()
    }

    /// From features as received, with each row cut to its rung.
    pub(super) fn head(
        &self,
        received: &Tensor,
        rungs: &[usize],
        table: &Tensor,
    ) -> candle_core::Result<Logits<Tensor>> {
        let pass = &mut Pass::Infer;
        let flags =
            rungs.iter().flat_map(|&rung| (0..self.coding.k).map(move |at| f32::from(at < rung)));
        let flags = tensor(flags.collect(), received.shape())?;
        let lifted = self.lift.forward(&Tensor::cat(&[(received * &flags)?, flags], 1)?, pass)?;

        let width = lifted.dim(1)?;
        let gate = table.narrow(1, 0, width)?;
        let offset = table.narrow(1, width, self.joint.outputs())?;
        Ok(Logits {
            with_side: (self.joint.forward(&(&lifted * (gate + 1.0)?)?, pass)? + offset)?,
            without_side: self.alone.forward(&lifted, pass)?,
        })
    }

    /// The logits of `rows`, at each of `rungs`.
    pub(super) fn logits(
        &self,
        study: &Study,
        rows: &[usize],
        rungs: &[usize],
    ) -> Result<Vec<Logits<Vec<f32>>>> {
        let outputs =
            tensor(self.f.infer(&[study.x()], rows)?, (rows.len(), self.coding.outputs()))?;
        let received = quantise(&self.coding.features(&outputs)?, self.coding.bits, None)?;
        let table =
            tensor(self.side.infer(&[&study.side], rows)?, (rows.len(), self.side.out.outputs()))?;
        let at_rung = |&rung: &usize| {
            let logits = self.head(&received, &vec![rung; rows.len()], &table)?;
            Ok(Logits {
                with_side: values(&logits.with_side)?,
                without_side: values(&logits.without_side)?,
            })
        };
        rungs.iter().map(at_rung).collect()
    }

    pub(crate) fn halves(
        &self,
        study: &Study,
        discriminator: &Classifier,
        calibration: &[RungWeights],
    ) -> Result<Halves> {
        let head = RefinedHead {
            lift: self.lift.export()?,
            lift_width: study.settings.lift,
            code: self.alone.export()?.into(),
            joint: self.joint.export()?.into(),
            classes: study.outputs(),
            rungs: calibration.to_vec(),
        };
        Ok(Halves {
            edges: vec![edge_network(study, 0, &self.f, self.coding)?],
            side: side_graph(study, &self.side, discriminator)?,
            head: head.with_side(),
            code_head: head.without_side(),
            side_table_width: head.table_width(),
            bits: self.coding.bits,
        })
    }
}
