//! Trains the student through the quantiser, on a random prefix for each row.

use candle_core::Tensor;
use rand::RngExt;
use sidewire_model::Bits;

use super::{examples::Examples, student::Student};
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
const SOFT_STEPS: f32 = 0.6;
/// A teacher's soft targets regularise, and dropout in f would blur the code.
const DROPOUT_SHARE: f32 = 0.2;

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
    pub(crate) const LENGTH: Length = Length::new(160.0, 400..=6000);
    pub(crate) const LAST_STEPS: Length = Length::new(50.0, 100..=2000);

    /// The rungs of one and two bytes, which matter most.
    fn short_rungs(&self) -> [usize; 2] {
        let bits = if self.bits.cells().is_some() { self.bits } else { Bits::default() };
        [1, 2].map(|bytes| bits.features_in(bytes).clamp(1, self.k()))
    }

    fn draw_rung(&self, rng: &mut Rng) -> usize {
        let [one_byte, two_bytes] = self.short_rungs();
        match rng.random_range(0..20) {
            0..9 => one_byte,
            9..14 => two_bytes,
            _ => rng.random_range(1..=self.k()),
        }
    }

    /// Trains on the training rows, until the held-out ones stop it.
    pub(crate) fn train(
        &self,
        study: &Study,
        teacher: &Teacher,
        fitting: Fitting,
        rng: &mut Rng,
    ) -> Result<()> {
        let check = || {
            let rungs = self.logits(study, &study.checked.indices, &self.short_rungs())?;
            let losses = rungs.iter().map(|logits| match fitting {
                Fitting::WithoutSide => study.calibrator.tempered_loss(&logits.without_side),
                _ => study.calibrator.tempered_loss(&logits.with_side),
            });
            Ok(losses.sum::<f64>() / rungs.len() as f64)
        };
        let run = Run { student: self, study, teacher, fitting, rows: study.train() };
        run.descend(study.stage("both halves, through the link", Self::LENGTH), rng, Some(&check))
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
        Run { student: self, study, teacher, fitting, rows }.descend(stage, rng, None)
    }
}

/// One stage of the student's training.
struct Run<'a> {
    student: &'a Student,
    study: &'a Study,
    teacher: &'a Teacher,
    fitting: Fitting,
    rows: &'a Rows,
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
        let Self { student, study, teacher, fitting, rows } = *self;
        let Examples { x, side, targets } = Examples::draw(study, teacher, rows, size, rng)?;
        let dropout = study.regularisation.dropout * DROPOUT_SHARE;
        let features = match fitting {
            Fitting::CloudHalf => student.f.forward(&[&x], &mut Pass::Infer)?.detach(),
            _ => student.f.forward(&[&x], &mut Pass::Train { rng, dropout })?,
        };
        let table = student.side.forward(&[&side], &mut Pass::Train { rng, dropout })?;

        let noise = (progress < SOFT_STEPS).then_some(&mut *rng);
        let received = quantise(&features.tanh()?, student.bits, noise)?;
        let rungs: Vec<usize> = (0..size).map(|_| student.draw_rung(rng)).collect();
        let logits = student.head(&received, &rungs, &table)?;

        let without_side = study.data.target.loss(&logits.without_side, targets.without_side)?;
        if fitting == Fitting::WithoutSide {
            return Ok((without_side + saturation(&features)?)?);
        }
        let with_side = study.data.target.loss(&logits.with_side, targets.with_side)?;
        // Where the teacher trusts the product of X alone and S alone, so will the calibration.
        let weight = 0.1 + teacher.product_share().powi(2);
        Ok((with_side + without_side * f64::from(weight) + saturation(&features)?)?)
    }
}
