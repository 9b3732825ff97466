//! Trains every sensor's f and the head together, on a random subset and random prefixes for each row.

use std::ops::Range;

use candle_core::Tensor;
use rand::RngExt;
use rand_distr::Exp1;
use sidewire_model::SensorSet;

use super::{
    student::{JointStudent, SensorTerms, Sent, Terms},
    subsets::{Rungs, draw_subset},
    teacher::{JointTargets, JointTeacher},
};
use crate::{
    data::Rows,
    error::Result,
    layers::{
        Dense, Pass, Rng, cross_entropies, outer_products, quantise, saturation, tensor, values,
    },
    stages::{
        descent::{Check, Stage, Step},
        link::{
            Student,
            examples::MixedRows,
            fit::{DROPOUT_SHARE, SOFT_STEPS},
            symbols::{expected_loss, log_softmax, prefix_codes, symbol_share, temperature},
        },
        study::Study,
    },
};

/// The weights in the loss of the answer without S, and of all the experts' own answers together. That
/// with S has 1.
const WITHOUT_SIDE: f64 = 0.3;
const EXPERTS: f64 = 0.3;
/// The share of the first steps in which synthetic rows often show one fixed reading of a sensor.
///
/// What two sensors say only together, such as whether they agree, gives neither f a gradient until the
/// other has learnt it. Beside a fixed reading, it shows in each sensor's own X.
const ANCHORED_STEPS: f32 = 0.15;

impl JointStudent {
    /// Trains on the training rows, until the held-out ones stop it.
    pub(crate) fn train(&self, study: &Study, teacher: &JointTeacher, rng: &mut Rng) -> Result<()> {
        let run = Run { student: self, study, teacher, rows: study.train(), is_first: true };
        let stage = study
            .stage("all halves, through the link", Student::LENGTH.for_each_of(self.sensors.len()));
        run.descend(stage, rng, Some(&|| self.held_out_loss(study)))
    }

    /// Trains briefly, and gives the loss on the held-out rows.
    pub(super) fn try_out(
        &self,
        study: &Study,
        teacher: &JointTeacher,
        rng: &mut Rng,
    ) -> Result<f64> {
        let run = Run { student: self, study, teacher, rows: study.train(), is_first: true };
        run.descend(
            study.stage("trying a design", Student::TRIAL.for_each_of(self.sensors.len())),
            rng,
            None,
        )?;
        self.held_out_loss(study)
    }

    /// Goes on briefly with the held-out rows included, if the split allows it.
    pub(crate) fn finish(
        &self,
        study: &Study,
        teacher: &JointTeacher,
        rng: &mut Rng,
    ) -> Result<()> {
        let Some(rows) = &study.data.split.all else { return Ok(()) };
        let stage = study
            .stage("all halves, on all rows", Student::LAST_STEPS.for_each_of(self.sensors.len()))
            .gentle();
        Run { student: self, study, teacher, rows, is_first: false }.descend(stage, rng, None)
    }

    /// With every sensor and S.
    fn held_out_loss(&self, study: &Study) -> Result<f64> {
        let rows = &study.checked.indices;
        let sent = self.send(study, rows)?;
        let judged = self.coding.judged_rungs();
        let mut total = 0.0;
        for &rung in &judged {
            let terms = self.terms(&sent, &Rungs::even(self.sensors.len(), rows.len(), rung))?;
            total += study.calibrator.tempered_loss(&values(&(terms.experts + terms.with_side)?)?);
        }
        Ok(total / judged.len() as f64)
    }

    /// The loss of each of `rows` at each prefix of the symbols of `sensor`, with the other sensors' codes
    /// as they were drawn.
    pub(super) fn prefix_losses(
        &self,
        sensor: usize,
        rows: Range<usize>,
        batch: &HeadOutputs<'_>,
    ) -> candle_core::Result<Tensor> {
        let HeadOutputs { terms, table, targets } = *batch;
        let classes = self.out_with_side.outputs();
        let cut = |all: &Tensor| all.narrow(0, rows.start, rows.len());
        let cut_targets = |all: &[f32]| all[rows.start * classes..rows.end * classes].to_vec();
        let mut others = Vec::from_iter(&terms.sensors);
        others.remove(sensor);
        let others = SensorTerms::together(&others)?;
        let own = self.sensors[sensor].evidence(&prefix_codes(self.coding)?)?;

        // One product gives w.h for every row, prefix and class.
        let losses = |out: &Dense, factor: Tensor, offset: Tensor, targets: &[f32]| {
            let products = factor.matmul(&outer_products(&own.factor.t()?, &out.weight)?)?;
            let logits = products.broadcast_add(&own.logits.reshape((1, ()))?)?;
            cross_entropies(&logits, &offset.broadcast_add(&out.bias)?, cut_targets(targets))
        };
        let factor = cut(&others.factor)?;
        let logits = cut(&others.logits)?;
        let (gate, offset) = self.gate_and_offset(&cut(table)?)?;
        let with_side = losses(
            &self.out_with_side,
            (&factor * gate)?,
            (&logits + offset)?,
            &targets.together.with_side,
        )?;
        let without_side =
            losses(&self.out_without_side, factor, logits, &targets.together.without_side)?;
        let alone = tensor(cut_targets(&targets.alone[sensor]), (rows.len(), classes))?;
        let alone = alone.matmul(&log_softmax(&own.logits)?.t()?)?;
        (with_side + without_side * WITHOUT_SIDE)? - alone * (EXPERTS / self.sensors.len() as f64)
    }
}

/// A batch after the head, with what it should have given.
#[derive(Clone, Copy)]
pub(super) struct HeadOutputs<'a> {
    pub(super) terms: &'a Terms,
    pub(super) table: &'a Tensor,
    pub(super) targets: &'a JointTargets,
}

/// One stage of the student's training.
struct Run<'a> {
    student: &'a JointStudent,
    study: &'a Study,
    teacher: &'a JointTeacher,
    rows: &'a Rows,
    /// Whether the symbols have yet to settle.
    is_first: bool,
}

/// The sensor whose symbols each of `size` rows trains. They take turns at the real rows, which come first.
fn turns(sensors: usize, size: usize, rng: &mut Rng) -> Vec<(usize, Range<usize>)> {
    let first = rng.random_range(0..sensors);
    let turn = |turn: usize| {
        ((first + turn) % sensors, turn * size / sensors..(turn + 1) * size / sensors)
    };
    (0..sensors).map(turn).filter(|(_, rows)| !rows.is_empty()).collect()
}

impl Run<'_> {
    fn descend(&self, stage: Stage, rng: &mut Rng, check: Option<Check<'_>>) -> Result<()> {
        let mut weights = [self.student.head_weights(), self.student.side.weights()].concat();
        weights.extend(self.student.sensors.iter().flat_map(|branch| branch.f.weights()));
        stage.run(&weights, rng, |step| self.loss(step), check).map(drop)
    }

    /// The features of f's `outputs`, whose symbol is drawn by its scores (the Gumbel-max trick).
    fn received(&self, outputs: &Tensor, progress: f32, rng: &mut Rng) -> Result<Tensor> {
        let coding = self.student.coding;
        let gumbel = |at: usize| match at % coding.outputs() < coding.symbols() {
            true => -rng.sample::<f32, _>(Exp1).max(f32::MIN_POSITIVE).ln(),
            false => 0.0,
        };
        let noise = tensor((0..outputs.elem_count()).map(gumbel).collect(), outputs.shape())?;
        let features = coding.features(&(outputs + noise)?)?;
        Ok(quantise(&features, coding.bits, (progress < SOFT_STEPS).then_some(rng))?)
    }

    fn targets(&self, mixed: &MixedRows, subsets: &[SensorSet]) -> Result<JointTargets> {
        let mut targets = self.teacher.targets(self.study, &mixed.sensors, &mixed.side, subsets)?;
        mixed.correct(&mut targets.together.with_side);
        mixed.correct(&mut targets.together.without_side);
        targets.alone.iter_mut().for_each(|alone| mixed.correct(alone));
        Ok(targets)
    }

    /// The loss at the rungs that were drawn.
    fn loss_of_rungs(&self, terms: &Terms, targets: &JointTargets) -> Result<Tensor> {
        let target = &self.study.data.target;
        let with_side = target
            .loss(&(&terms.experts + &terms.with_side)?, targets.together.with_side.clone())?;
        let without_side = target.loss(
            &(&terms.experts + &terms.without_side)?,
            targets.together.without_side.clone(),
        )?;
        let mut loss = (with_side + without_side * WITHOUT_SIDE)?;
        for (evidence, alone) in terms.sensors.iter().zip(&targets.alone) {
            let own = target.loss(&evidence.logits, alone.clone())?;
            loss = (loss + own * (EXPERTS / terms.sensors.len() as f64))?;
        }
        Ok(loss)
    }

    fn loss(&self, Step { size, rng, progress }: Step<'_>) -> Result<Tensor> {
        let Self { student, study, rows, is_first, .. } = *self;
        let coding = student.coding;
        let sensors = student.sensors.len();
        let anchor = (is_first && progress < ANCHORED_STEPS).then(|| rows.indices[0]);
        let mixed = MixedRows::draw_anchored(study, rows, size, anchor, rng);
        let mut subsets: Vec<SensorSet> = (0..size).map(|_| draw_subset(sensors, rng)).collect();
        let turns = if coding.symbol_bits > 0 { turns(sensors, size, rng) } else { Vec::new() };
        for (sensor, rows) in &turns {
            // A row that lacks the sensor has it in place of another, so the sizes stay as drawn.
            for subset in
                subsets[rows.clone()].iter_mut().filter(|subset| !subset.contains(*sensor))
            {
                let replaced = rng.random_range(0..subset.count());
                let positions = subset.positions().enumerate();
                *subset =
                    positions.map(|(at, own)| if at == replaced { *sensor } else { own }).collect();
            }
        }
        let targets = self.targets(&mixed, &subsets)?;

        let dropout = study.regularisation.dropout * DROPOUT_SHARE;
        let pass = &mut Pass::Train { rng, dropout };
        let outputs = student
            .sensors
            .iter()
            .zip(&mixed.sensors)
            .map(|(branch, x)| branch.f.forward(&[x], pass));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let table = student.side.forward(&[&mixed.side], pass)?;
        let features = outputs.iter().map(|outputs| self.received(outputs, progress, rng));
        let sent = Sent { features: features.collect::<Result<_>>()?, table };
        let terms = student.terms(&sent, &Rungs::draw(sensors, &subsets, coding, rng))?;

        let mut loss = self.loss_of_rungs(&terms, &targets)?;
        for outputs in &outputs {
            loss = (loss + saturation(&outputs.narrow(1, coding.symbols(), coding.rounded())?)?)?;
        }
        if turns.is_empty() {
            return Ok(loss);
        }

        let share = symbol_share(coding);
        let temperature = temperature(if is_first { progress } else { 1.0 });
        let answered = HeadOutputs { terms: &terms, table: &sent.table, targets: &targets };
        loss = (loss * (1.0 - share))?;
        for (sensor, rows) in turns {
            let scores = outputs[sensor].narrow(0, rows.start, rows.len())?.narrow(
                1,
                0,
                coding.symbols(),
            )?;
            let weight = share * rows.len() as f64 / size as f64;
            let losses = student.prefix_losses(sensor, rows, &answered)?;
            loss = (loss + expected_loss(coding, &losses, &scores, temperature)? * weight)?;
        }
        Ok(loss)
    }
}
