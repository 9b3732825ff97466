//! Trains the student through the quantiser, on a random prefix for each row.

use candle_core::Tensor;

use super::{
    examples::Examples,
    student::Student,
    symbols::{symbol_share, temperature},
};
use crate::{
    data::Rows,
    error::Result,
    layers::{Pass, Rng, quantise, saturation},
    stages::{
        descent::{Check, Length, Stage, Step},
        study::Study,
        teacher::Teacher,
    },
};

/// Until this share of the steps the quantiser is uniform noise. Then it is the real one.
pub(in crate::stages) const SOFT_STEPS: f32 = 0.6;
/// A teacher's soft targets regularise, and dropout in f would blur the code.
pub(in crate::stages) const DROPOUT_SHARE: f32 = 0.2;

/// What a run of training changes, and what it scores.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fitting {
    BothHalves,
    /// f stays as it is.
    CloudHalf,
    /// Only the answer without S is scored, so f learns nothing of S.
    WithoutSide,
}

impl Student {
    pub(crate) const LENGTH: Length = Length::new(160.0, 400..=6000).costing(25).or_short(0.55);
    pub(crate) const LAST_STEPS: Length = Length::new(50.0, 100..=2000).costing(25).or_short(0.3);

    pub(in crate::stages) const TRIAL: Length = Length::new(30.0, 300..=1200).costing(25);

    /// Trains on the training rows, until the held-out ones stop it.
    pub(crate) fn train(
        &self,
        study: &Study,
        teacher: &Teacher,
        fitting: Fitting,
        rng: &mut Rng,
    ) -> Result<()> {
        let check = || self.held_out_loss(study, fitting);
        let run =
            Run { student: self, study, teacher, fitting, rows: study.train(), is_first: true };
        let stage = study.stage("both halves, through the link", Self::LENGTH);
        run.descend(stage, rng, Some(&check))
    }

    /// Trains briefly, and gives the loss on the held-out rows.
    pub(crate) fn try_out(&self, study: &Study, teacher: &Teacher, rng: &mut Rng) -> Result<f64> {
        let fitting = Fitting::BothHalves;
        let run =
            Run { student: self, study, teacher, fitting, rows: study.train(), is_first: true };
        run.descend(study.stage("trying a design", Self::TRIAL), rng, None)?;
        self.held_out_loss(study, fitting)
    }

    fn held_out_loss(&self, study: &Study, fitting: Fitting) -> Result<f64> {
        let rungs = self.logits(study, &study.checked.indices, &self.coding.judged_rungs())?;
        let losses = rungs.iter().map(|logits| match fitting {
            Fitting::WithoutSide => study.calibrator.tempered_loss(&logits.without_side),
            _ => study.calibrator.tempered_loss(&logits.with_side),
        });
        Ok(losses.sum::<f64>() / rungs.len() as f64)
    }

    /// Goes on briefly with the held-out rows included, if the split allows it.
    pub(crate) fn finish(
        &self,
        study: &Study,
        teacher: &Teacher,
        fitting: Fitting,
        rng: &mut Rng,
    ) -> Result<()> {
        let Some(rows) = &study.data.split.all else { return Ok(()) };
        let stage = study.stage("both halves, on all rows", Self::LAST_STEPS).gentle();
        Run { student: self, study, teacher, fitting, rows, is_first: false }
            .descend(stage, rng, None)
    }
}

/// One stage of the student's training.
struct Run<'a> {
    student: &'a Student,
    study: &'a Study,
    teacher: &'a Teacher,
    fitting: Fitting,
    rows: &'a Rows,
    /// Whether the symbols have yet to settle.
    is_first: bool,
}

impl Run<'_> {
    fn descend(&self, stage: Stage, rng: &mut Rng, check: Option<Check<'_>>) -> Result<()> {
        let mut weights = [self.student.head_weights(), self.student.side.weights()].concat();
        if self.fitting != Fitting::CloudHalf {
            weights.extend(self.student.f.weights());
        }
        stage.run(&weights, rng, |step| self.loss(step), check).map(drop)
    }

    fn loss(&self, Step { size, rng, progress }: Step<'_>) -> Result<Tensor> {
        let Self { student, study, teacher, fitting, rows, is_first } = *self;
        let coding = student.coding;
        let Examples { x, side, targets } = Examples::draw(study, teacher, rows, size, rng)?;
        let dropout = study.regularisation.dropout * DROPOUT_SHARE;
        let outputs = match fitting {
            Fitting::CloudHalf => student.f.forward(&[&x], &mut Pass::Infer)?.detach(),
            _ => student.f.forward(&[&x], &mut Pass::Train { rng, dropout })?,
        };
        let table = student.side.forward(&[&side], &mut Pass::Train { rng, dropout })?;

        let noise = (progress < SOFT_STEPS).then_some(&mut *rng);
        let received = quantise(&coding.features(&outputs)?, coding.bits, noise)?;
        let rungs: Vec<usize> = (0..size).map(|_| coding.draw_rung(rng)).collect();
        let logits = student.head(&received, &rungs, &table)?;
        let saturation = saturation(&outputs.narrow(1, coding.symbols(), coding.rounded())?)?;

        let target = &study.data.target;
        let without_side = target.loss(&logits.without_side, targets.without_side.clone())?;
        if fitting == Fitting::WithoutSide {
            return Ok((without_side + saturation)?);
        }
        let with_side = target.loss(&logits.with_side, targets.with_side.clone())?;
        // Where the teacher trusts the product of X alone and S alone, so will the calibration.
        let weight = f64::from(0.1 + teacher.product_share().powi(2));
        let of_rungs = (with_side + without_side * weight + saturation)?;
        if coding.symbol_bits == 0 {
            return Ok(of_rungs);
        }

        let scores = outputs.narrow(1, 0, coding.symbols())?;
        let temperature = temperature(if is_first { progress } else { 1.0 });
        let of_symbol = student.symbol_loss(&scores, &table, &targets, weight, temperature)?;
        let symbol_share = symbol_share(coding);
        Ok((of_symbol * symbol_share + (of_rungs * (1.0 - symbol_share))?)?)
    }
}
