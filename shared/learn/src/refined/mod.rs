//! The refined rule, fitted by likelihood through the quantiser:
//!
//! ```text
//! q(y | code, s)  ~  P(y|s)^a exp( b lift(code).g0(y) + c (lift(code).g(s, y) + d(s, y)) )
//! g(s, y) = w(y) * (1 + gate(s))
//! ```
//!
//! `lift` runs after the link, on whichever prefix arrived. a, b and c are calibrated for each
//! rung on held-out rows. Everything that depends on S is one table, which the cloud caches.

use candle_core::{Tensor, Var};
use rand::RngExt;
use sidewire_model::{Bits, Graphs};

use crate::{
    Result,
    fit::{Check, Stage, Step},
    front::Batch,
    nn::{Activation, Dense, Mlp, Pass, Rng, cross_entropy, tensor, values},
    onnx::{Builder, Wire},
    rows::Rows,
    study::Study,
    teacher::Teacher,
    tower::{Shape, Tower},
};

/// Until this share of the steps the quantiser is uniform noise. Then it is the real one.
const SOFT_STEPS: f32 = 0.6;

/// What a run of training changes, and what it learns from.
#[derive(Clone, Copy)]
pub(crate) struct Lesson<'a> {
    pub(crate) teacher: Option<&'a Teacher>,
    /// Whether f trains, or only the cloud's half.
    pub(crate) trains_f: bool,
    /// Whether the answer with S is scored, or only the one without.
    pub(crate) uses_side: bool,
}

pub(crate) struct Student {
    f: Tower,
    lift: Mlp,
    /// g0.
    alone: Dense,
    /// w.
    joint: Dense,
    /// S to [gate, d].
    side: Tower,
    bits: Bits,
    /// For each rung from 1: a, b and c, then the weight of lift.g0 when it answers alone.
    calibration: Vec<[f32; 4]>,
}

impl Student {
    /// `f` gives k features of about unit size, which pass through tanh.
    pub(crate) fn new(study: &Study, f: Tower, bits: Bits, rng: &mut Rng) -> Result<Self> {
        let (labels, style) = (&study.labels, study.style);
        let (k, lift, classes) = (labels.settings.k, labels.settings.lift, labels.classes);
        let side_shape = Shape {
            depth: style.shape.depth.min(2),
            width: style.shape.width * 3 / 4,
            ..style.shape
        };
        Ok(Self {
            f,
            lift: Mlp::new(rng, &[2 * k, lift, lift], Activation::Relu)?,
            alone: Dense::linear(rng, lift, classes)?,
            joint: Dense::linear(rng, lift, classes)?,
            side: Tower::new(rng, &[&study.side], &labels.train, side_shape, lift + classes)?,
            bits,
            calibration: Vec::new(),
        })
    }

    pub(crate) fn into_f(self) -> Tower {
        self.f
    }

    pub(crate) fn weights(&self, with_f: bool) -> Vec<Var> {
        let f = if with_f { self.f.weights() } else { Vec::new() };
        [f, self.lift.weights(), self.alone.weights(), self.joint.weights(), self.side.weights()]
            .concat()
    }

    /// The rungs of one and two bytes, which matter most.
    fn short_rungs(&self) -> [usize; 2] {
        let bits = if self.bits.cells().is_some() { self.bits } else { Bits::default() };
        [1, 2].map(|bytes| bits.features_in(bytes).clamp(1, self.f.out.outputs()))
    }

    fn draw_rung(&self, rng: &mut Rng) -> usize {
        match rng.random_range(0..20) {
            0..9 => self.short_rungs()[0],
            9..14 => self.short_rungs()[1],
            _ => rng.random_range(1..=self.f.out.outputs()),
        }
    }

    /// The logits with S and without, from features as received, each row cut to its rung.
    pub(crate) fn heads(
        &self,
        received: &Tensor,
        rungs: &[usize],
        table: &Tensor,
    ) -> candle_core::Result<[Tensor; 2]> {
        let (k, pass) = (received.dim(1)?, &mut Pass::Infer);
        let flags = rungs.iter().flat_map(|&rung| (0..k).map(move |at| f32::from(at < rung)));
        let flags = tensor(flags.collect(), received.shape())?;
        let lifted = self.lift.forward(&Tensor::cat(&[(received * &flags)?, flags], 1)?, pass)?;
        let width = lifted.dim(1)?;
        let (gate, offset) =
            (table.narrow(1, 0, width)?, table.narrow(1, width, self.joint.outputs())?);
        let joint = (self.joint.forward(&(&lifted * (gate + 1.0)?)?, pass)? + offset)?;
        Ok([joint, self.alone.forward(&lifted, pass)?])
    }

    /// The features plus what the quantiser does to them, which passes gradients unchanged.
    fn quantise(&self, features: &Tensor, noise: Option<&mut Rng>) -> candle_core::Result<Tensor> {
        let Some(cells) = self.bits.cells() else { return Ok(features.clone()) };
        let mut errors = values(features)?;
        match noise {
            Some(rng) => errors.fill_with(|| rng.random_range(-1.0..1.0) / cells),
            None => errors
                .iter_mut()
                .for_each(|feature| *feature = self.bits.round(*feature) - *feature),
        }
        features + tensor(errors, features.shape())?
    }

    /// A batch with its targets. With a teacher, half the rows are synthetic, and labelled by it.
    fn examples(
        study: &Study,
        teacher: Option<&Teacher>,
        rows: &Rows,
        size: usize,
        rng: &mut Rng,
    ) -> Result<([Batch; 2], [Vec<f32>; 2])> {
        let (drawn, style) = (rows.draw(size, rng), study.style);
        let truth = study.labels.one_hot(&drawn);
        let Some(teacher) = teacher else {
            return Ok((
                [&study.x, &study.side].map(|view| style.disturb(view, view.batch(&drawn), rng)),
                [truth.clone(), truth],
            ));
        };
        let (others, real, mixing) = (rows.draw(size, rng), size / 2, study.labels.settings.mixing);
        let shares: Vec<f32> = (0..size)
            .map(|at| if at < real { 0.0 } else { mixing * rng.random::<f32>() })
            .collect();
        let [x, side] = [&study.x, &study.side].map(|view| {
            style.disturb(view, view.batch(&drawn).towards(&view.batch(&others), &shares), rng)
        });
        let mut targets = teacher.targets(study, &x, &side)?;
        for targets in &mut targets {
            let real = targets.iter_mut().zip(&truth[..real * study.labels.classes]);
            real.for_each(|(target, truth)| *target = 0.5 * (*target + truth));
        }
        Ok(([x, side], targets))
    }

    fn fit(
        &self,
        study: &Study,
        lesson: Lesson<'_>,
        (stage, rows): (Stage, &Rows),
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<f64> {
        let alone_weight =
            0.1 + lesson.teacher.map_or(0.0, |teacher| teacher.product_share().powi(2));
        let loss = |Step { size, rng, progress }: Step<'_>| {
            let ([x, side], [both, x_only]) =
                Self::examples(study, lesson.teacher, rows, size, rng)?;
            // A teacher's soft targets regularise, and dropout in f would blur the code.
            let dropout = study.style.dropout * if lesson.teacher.is_some() { 0.2 } else { 1.0 };
            let features = match lesson.trains_f {
                true => self.f.forward(&[&x], &mut Pass::Train { rng, dropout })?.tanh()?,
                false => self.f.forward(&[&x], &mut Pass::Infer)?.tanh()?.detach(),
            };
            let table = self.side.forward(&[&side], &mut Pass::Train { rng, dropout })?;
            let received =
                self.quantise(&features, (progress < SOFT_STEPS).then_some(&mut *rng))?;
            let rungs: Vec<usize> = (0..size).map(|_| self.draw_rung(rng)).collect();
            let [joint, alone] = self.heads(&received, &rungs, &table)?;
            let alone = cross_entropy(&alone, x_only)?;
            Ok(if lesson.uses_side {
                (cross_entropy(&joint, both)? + alone * f64::from(alone_weight))?
            } else {
                alone
            })
        };
        stage.run(&self.weights(lesson.trains_f), rng, loss, check)
    }

    /// For each of `rungs`, the logits of `rows` with S and without.
    fn logits(&self, study: &Study, rows: &[usize], rungs: &[usize]) -> Result<Vec<[Vec<f32>; 2]>> {
        let features =
            tensor(self.f.infer(&[&study.x], rows)?, (rows.len(), self.f.out.outputs()))?;
        let table =
            tensor(self.side.infer(&[&study.side], rows)?, (rows.len(), self.side.out.outputs()))?;
        let received = self.quantise(&features.tanh()?, None)?;
        let at = |&rung: &usize| {
            let [joint, alone] = self.heads(&received, &vec![rung; rows.len()], &table)?;
            Ok([values(&joint)?, values(&alone)?])
        };
        rungs.iter().map(at).collect()
    }

    /// Trains on the training rows, then calibrates on the held-out ones.
    pub(crate) fn train(
        &mut self,
        study: &Study,
        lesson: Lesson<'_>,
        stage: Stage,
        rng: &mut Rng,
    ) -> Result<()> {
        let (labels, k) = (&study.labels, self.f.out.outputs());
        let check = || {
            let logits = self.logits(study, &labels.checked, &self.short_rungs())?;
            Ok(logits
                .iter()
                .map(|heads| labels.truth.tempered_loss(&heads[usize::from(!lesson.uses_side)]))
                .sum::<f64>()
                / 2.0)
        };
        self.fit(study, lesson, (stage, &labels.train), rng, Some(&check))?;
        let prior = study.prior_logits(&labels.checked)?;
        self.calibration.clear();
        for rungs in (1..=k).collect::<Vec<_>>().chunks(8) {
            for [joint, alone] in self.logits(study, &labels.checked, rungs)? {
                let [a, b, c] = labels.truth.blend([&prior, &alone, &joint], [0.0, 0.0, 1.0]);
                self.calibration.push([a, b, c, labels.truth.blend([&alone], [1.0])[0]]);
            }
        }
        Ok(())
    }

    /// Goes on briefly with the held-out rows included. The calibration is kept.
    pub(crate) fn finish(
        &self,
        study: &Study,
        lesson: Lesson<'_>,
        all: &Rows,
        rng: &mut Rng,
    ) -> Result<()> {
        let stage = study.labels.stage("both halves, on all rows", 50.0, (100, 2000)).gentle();
        self.fit(study, lesson, (stage, all), rng, None).map(drop)
    }

    /// The weight at `position` of the calibration, for the rung that `code`'s flags show.
    fn export_weight(
        &self,
        graph: &mut Builder,
        code: &Wire,
        position: usize,
        at_no_features: f32,
    ) -> Result<Wire> {
        let weights: Vec<f32> = std::iter::once(at_no_features)
            .chain(self.calibration.iter().map(|rung| rung[position]))
            .collect();
        let steps = vec![0.0; self.calibration.len()]
            .into_iter()
            .chain(weights.windows(2).map(|pair| pair[1] - pair[0]));
        let steps = graph.numbers(&[2 * self.calibration.len(), 1], &steps.collect::<Vec<_>>());
        let start = graph.numbers(&[1], &[at_no_features]);
        Ok(graph.op("Gemm", &[code, &steps, &start]))
    }

    /// The graphs, and the width of a side table: the gate, d, and the logits of P(y|s).
    pub(crate) fn graphs(&self, study: &Study) -> Result<(Graphs, usize)> {
        let (k, classes, lift) =
            (self.calibration.len(), study.labels.classes, study.labels.settings.lift);
        let mut edge = study.x.graph.clone();
        let features = self.f.export(&mut edge, &study.x)?;
        let features = edge.op("Tanh", &[&features]);

        let mut side = study.side.graph.clone();
        let own = self.side.export(&mut side, &study.side)?;
        let own = side.by("Add", &own, &[vec![1.0; lift], vec![0.0; classes]].concat());
        let prior = study.export_prior(&mut side)?;
        let (table, width) = (side.concat(&[own, prior]), lift + 2 * classes);

        let mut head = Builder::default();
        let code = head.input("code", 2 * k);
        let lifted = self.lift.export(&mut head, &code)?;
        let alone = self.alone.export(&mut head, &lifted)?;
        let mut code_head = head.clone();
        let weight = self.export_weight(&mut code_head, &code, 3, 0.0)?;
        let from_code = code_head.op("Mul", &[&alone, &weight]);
        let from_code = code_head.op("Softmax", &[&from_code]);

        let cached = head.input("table", width);
        let [gate, offset, prior] = [0..lift, lift..lift + classes, lift + classes..width]
            .map(|span| head.columns(&cached, span));
        let gated = head.op("Mul", &[&lifted, &gate]);
        let joint = self.joint.export(&mut head, &gated)?;
        let joint = head.op("Add", &[&joint, &offset]);
        let mut terms = Vec::new();
        for (position, (logits, at_no_features)) in
            [(prior, 1.0), (alone, 0.0), (joint, 0.0)].into_iter().enumerate()
        {
            let weight = self.export_weight(&mut head, &code, position, at_no_features)?;
            terms.push(head.op("Mul", &[&logits, &weight]));
        }
        let logits = head.op("Sum", &terms.iter().collect::<Vec<_>>());
        let probabilities = head.op("Softmax", &[&logits]);
        let graphs = Graphs {
            edge: edge.finish(&features, "features", k),
            side: side.finish(&table, "table", width),
            head: head.finish(&probabilities, "probabilities", classes),
            code_head: code_head.finish(&from_code, "probabilities", classes),
        };
        Ok((graphs, width))
    }
}

#[cfg(test)]
mod tests;
