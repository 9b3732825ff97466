//! The networks of the refined rule.

use candle_core::{Tensor, Var};
use sidewire_model::{Bits, Graphs};

use crate::{
    error::Result,
    export::{Activation, Layer, RefinedHead, RungWeights},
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
    /// X to the k features, before tanh.
    pub(crate) f: Tower,
    lift: Mlp,
    /// g0.
    alone: Dense,
    /// w.
    joint: Dense,
    /// S to [gate, d].
    pub(super) side: Tower,
    pub(super) bits: Bits,
}

impl Student {
    /// `f` gives k features of about unit size.
    pub(crate) fn new(study: &Study, f: Tower, bits: Bits, rng: &mut Rng) -> Result<Self> {
        let lift = study.settings.lift;
        let classes = study.outputs();
        let shape = study.regularisation.shape;
        let side_shape = Shape { width: shape.width * 3 / 4, ..shape.no_deeper_than(2) };
        Ok(Self {
            f,
            lift: Mlp::new(rng, &[2 * study.settings.k, lift, lift], Activation::Relu)?,
            alone: Dense::linear(rng, lift, classes)?,
            joint: Dense::linear(rng, lift, classes)?,
            side: Tower::new(rng, &[&study.side], study.train(), side_shape, lift + classes)?,
            bits,
        })
    }

    pub(super) fn k(&self) -> usize {
        self.f.out.outputs()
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
            rungs.iter().flat_map(|&rung| (0..self.k()).map(move |at| f32::from(at < rung)));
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
        let features = tensor(self.f.infer(&[&study.x], rows)?, (rows.len(), self.k()))?;
        let received = quantise(&features.tanh()?, self.bits, None)?;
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
        let one_on_the_gate = [vec![1.0; head.lift_width], vec![0.0; head.classes]].concat();
        let own = self.side.export()?.then(Layer::Shift(one_on_the_gate));
        let table = Layer::Branches(vec![own, discriminator.export()?]);
        let graphs = Graphs {
            edge: study.edge_graph(self.f.export()?.then(Layer::Tanh)),
            side: study.side_graph(table.into(), head.table_width()),
            head: head.with_side(),
            code_head: head.without_side(),
        };
        Ok(Halves { graphs, side_table_width: head.table_width(), bits: self.bits })
    }
}
