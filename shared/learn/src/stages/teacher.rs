//! The best answer from raw X and S, which `refined` learns to match through the link.
//!
//! It blends three classifiers: on X and S, on X, and on S. On held-out rows like the training
//! rows the first takes most of the weight. On new groups, such as new people, it overfits, and
//! the weight moves to the product P(y|x) P(y|s).

use super::{
    classifier::{Classifier, Inputs},
    descent::Length,
    study::{Stream, Study, Trained},
};
use crate::{error::Result, extractors::Batch, target::mix};

pub(super) const JOINT: Length = Length::new(150.0, 400..=5000).or_short(0.45);
pub(super) const JOINT_LAST_STEPS: Length = Length::new(40.0, 100..=1500).or_short(0.4);
pub(super) const X_ONLY: Length = Length::new(80.0, 300..=2000).or_short(0.4);
pub(super) const X_ONLY_LAST_STEPS: Length = Length::new(40.0, 100..=400).or_short(0.4);

pub(crate) struct Teacher {
    joint: Classifier,
    pub(crate) x_only: Classifier,
    side_only: Classifier,
    /// Of the three classifiers' raw logits, in the order above.
    weights: [f32; 3],
}

/// The probabilities that a student should give for a batch.
pub(super) struct Targets {
    pub(super) with_side: Vec<f32>,
    pub(super) without_side: Vec<f32>,
}

impl Teacher {
    /// Where the blend starts, in the order of its classifiers.
    pub(crate) const PRIOR_WEIGHTS: [f32; 3] = [0.6, 0.2, 0.2];

    pub(crate) fn train(
        study: &Study,
        discriminator: &Trained<Classifier>,
    ) -> Result<Trained<Self>> {
        let rng = &mut study.rng(Stream::Teacher);
        let stage = study.stage("teacher, on X and S", JOINT);
        let joint = Classifier::train(study, Inputs::Both, study.regularisation, stage, rng)?;
        let stage = study.stage("teacher, on X", X_ONLY);
        let x_only = Classifier::train(study, Inputs::X, study.regularisation, stage, rng)?;

        let side_only = discriminator.validated.duplicate()?;
        let weights = Self::blend(study, [&joint, &x_only, &side_only])?;
        study.finish(Self { joint, x_only, side_only, weights }, |teacher, all| {
            let stage = |length| study.stage("teacher, on all rows", length).gentle();
            Ok(Self {
                joint: teacher.joint.finished(study, stage(JOINT_LAST_STEPS), all, rng)?,
                x_only: teacher.x_only.finished(study, stage(X_ONLY_LAST_STEPS), all, rng)?,
                side_only: discriminator.best().duplicate()?,
                weights,
            })
        })
    }

    /// The weights of the raw logits of classifiers on X and S, on X, and on S.
    fn blend(study: &Study, parts: [&Classifier; 3]) -> Result<[f32; 3]> {
        let [joint, x_only, side_only] =
            parts.map(|part| part.raw_logits(study, &study.checked.indices));
        let logits: [&[f32]; 3] = [&joint?, &x_only?, &side_only?];
        let weights = study.calibrator.blend(logits, Self::PRIOR_WEIGHTS);
        let loss = study.calibrator.log_loss(mix(logits, weights));
        tracing::info!("teacher: weights {weights:.2?}, held-out loss {loss:.4}");
        Ok(weights)
    }

    /// The share of the blend that is not the joint classifier's.
    pub(super) fn product_share(&self) -> f32 {
        let [joint, x_only, side_only] = self.weights;
        let product = (x_only + side_only) / 2.0;
        product / (product + joint).max(1e-6)
    }

    pub(super) fn targets(&self, study: &Study, x: &Batch, side: &Batch) -> Result<Targets> {
        let joint = self.joint.raw_logits_of(&[x, side])?;
        let x_only = self.x_only.raw_logits_of(&[x])?;
        let side_only = self.side_only.raw_logits_of(&[side])?;
        let target = &study.data.target;
        Ok(Targets {
            with_side: target.probabilities(mix([&joint, &x_only, &side_only], self.weights)),
            without_side: target.probabilities(self.x_only.calibrated(&x_only)),
        })
    }
}
