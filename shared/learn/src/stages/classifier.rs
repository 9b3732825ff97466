//! A plain classifier on X, on S or on both.

use super::{
    descent::{Check, Stage, Step},
    regularisation::Regularisation,
    study::Study,
};
use crate::{
    data::Rows,
    error::Result,
    export::{Layer, Network},
    extractors::{Batch, Tower, View},
    layers::{Pass, Rng, values},
    target::mix,
};

/// What a classifier reads.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Inputs {
    /// Of every sensor.
    X,
    /// The X of the sensor at this position.
    Sensor(usize),
    Side,
    Both,
}

impl Inputs {
    fn views(self, study: &Study) -> Vec<&View> {
        match self {
            Self::X => study.sensors.iter().collect(),
            Self::Sensor(position) => vec![&study.sensors[position]],
            Self::Side => vec![&study.side],
            Self::Both => study.views(),
        }
    }
}

pub(crate) struct Classifier {
    tower: Tower,
    inputs: Inputs,
    /// The factor that calibrates the tower's logits on held-out rows.
    sharpness: f32,
}

impl Classifier {
    /// Trains until the held-out rows stop it, and calibrates on them.
    pub(crate) fn train(
        study: &Study,
        inputs: Inputs,
        regularisation: Regularisation,
        stage: Stage,
        rng: &mut Rng,
    ) -> Result<Self> {
        let views = inputs.views(study);
        let tower = Tower::new(rng, &views, study.train(), regularisation.shape, study.outputs())?;
        let mut classifier = Self { tower, inputs, sharpness: 1.0 };

        let check = || classifier.held_out_loss(study);
        classifier.fit(study, regularisation, stage, study.train(), rng, Some(&check))?;
        let held_out = classifier.raw_logits(study, &study.checked.indices)?;
        classifier.sharpness = study.calibrator.sharpness(&held_out);
        Ok(classifier)
    }

    /// A copy that has gone on to train on `all` rows. The calibration is kept.
    pub(crate) fn finished(
        &self,
        study: &Study,
        stage: Stage,
        all: &Rows,
        rng: &mut Rng,
    ) -> Result<Self> {
        let copy = self.duplicate()?;
        copy.fit(study, study.regularisation, stage, all, rng, None)?;
        Ok(copy)
    }

    pub(super) fn tower(&self) -> &Tower {
        &self.tower
    }

    pub(super) fn duplicate(&self) -> Result<Self> {
        Ok(Self { tower: self.tower.duplicate()?, ..*self })
    }

    fn fit(
        &self,
        study: &Study,
        regularisation: Regularisation,
        stage: Stage,
        rows: &Rows,
        rng: &mut Rng,
        check: Option<Check<'_>>,
    ) -> Result<()> {
        let views = self.inputs.views(study);
        let loss = |Step { size, rng, .. }: Step<'_>| {
            let drawn = rows.draw(size, rng);
            let disturbed = |view: &&View| regularisation.disturb(view, view.batch(&drawn), rng);
            let batches: Vec<Batch> = views.iter().map(disturbed).collect();
            let pass = &mut Pass::Train { rng, dropout: regularisation.dropout };
            let logits = self.tower.forward(&batches.iter().collect::<Vec<_>>(), pass)?;
            study.data.target.loss(&logits, study.data.truth(&drawn))
        };
        stage.run(&self.tower.weights(), rng, loss, check).map(drop)
    }

    pub(super) fn held_out_loss(&self, study: &Study) -> Result<f64> {
        Ok(study.calibrator.tempered_loss(&self.raw_logits(study, &study.checked.indices)?))
    }

    /// Before calibration.
    pub(super) fn raw_logits(&self, study: &Study, rows: &[usize]) -> Result<Vec<f32>> {
        Ok(self.tower.infer(&self.inputs.views(study), rows)?)
    }

    pub(crate) fn logits(&self, study: &Study, rows: &[usize]) -> Result<Vec<f32>> {
        Ok(self.calibrated(&self.raw_logits(study, rows)?))
    }

    /// Before calibration. `batches` holds the same rows of each view that it reads.
    pub(super) fn raw_logits_of(&self, batches: &[&Batch]) -> candle_core::Result<Vec<f32>> {
        values(&self.tower.forward(batches, &mut Pass::Infer)?)
    }

    pub(super) fn calibrated(&self, raw_logits: &[f32]) -> Vec<f32> {
        mix([raw_logits], [self.sharpness])
    }

    /// The truth of `rows` less the probabilities, for a classifier on the one view of `batch`.
    pub(super) fn residuals(
        &self,
        study: &Study,
        batch: &Batch,
        rows: &[usize],
    ) -> candle_core::Result<Vec<f32>> {
        let logits = self.calibrated(&self.raw_logits_of(&[batch])?);
        let probabilities = study.data.target.probabilities(logits);
        Ok(study.data.truth(rows).iter().zip(probabilities).map(|(truth, p)| truth - p).collect())
    }

    /// The calibrated logits of a classifier on one view, after that view's front.
    pub(super) fn export(&self) -> Result<Network> {
        Ok(self.tower.export()?.then(Layer::Scale(vec![self.sharpness])))
    }
}
