//! The best answer from raw X and S, which `refined` learns to match through the link.
//!
//! It blends three classifiers: on X and S, on X, and on S. On held-out rows like the training
//! rows the first takes most of the weight. On new groups, such as new people, it overfits, and
//! the weight moves to the product P(y|x) P(y|s).

use crate::{
    Result,
    blend::mix,
    front::{Batch, View},
    nn::{Pass, Rng, softmax, values},
    rows::Rows,
    study::Study,
    tower::Tower,
};

pub(crate) struct Teacher {
    joint: Tower,
    x_only: Tower,
    /// Of the joint, X-only and S-only logits.
    weights: [f32; 3],
    x_only_weight: f32,
}

impl Teacher {
    pub(crate) fn train(study: &Study, rng: &mut Rng) -> Result<Self> {
        let Study { labels, x, side, style, .. } = study;
        let stage = labels.stage("teacher, on X and S", 150.0, (400, 5000));
        let (joint, _) = labels.classifier(&[x, side], *style, stage, rng)?;
        let stage = labels.stage("teacher, on X", 80.0, (300, 2000));
        let (x_only, _) = labels.classifier(&[x], *style, stage, rng)?;
        let mut teacher = Self { joint, x_only, weights: [0.0; 3], x_only_weight: 1.0 };
        let [joint, x_only, side_only] = teacher.parts(study, &labels.checked)?;
        teacher.weights = labels.truth.blend([&joint, &x_only, &side_only], [0.6, 0.2, 0.2]);
        [teacher.x_only_weight] = labels.truth.blend([&x_only], [1.0]);
        let loss = labels.truth.log_loss(teacher.logits(study, &labels.checked)?);
        tracing::info!("teacher: weights {:.2?}, held-out loss {loss:.4}", teacher.weights);
        Ok(teacher)
    }

    /// A copy that has gone on to train on `all` rows.
    pub(crate) fn finished(&self, study: &Study, all: &Rows, rng: &mut Rng) -> Result<Self> {
        let copy = |tower: &Tower| tower.with_output(tower.out.duplicate()?);
        let (joint, x_only) = (copy(&self.joint)?, copy(&self.x_only)?);
        let views: [&View; 2] = [&study.x, &study.side];
        for (tower, views, steps) in [(&joint, &views[..], 1500), (&x_only, &views[..1], 400)] {
            let stage = study.labels.stage("teacher, on all rows", 40.0, (100, steps)).gentle();
            study.labels.fit(tower, views, study.style, (stage, all), rng, None)?;
        }
        Ok(Self { joint, x_only, ..*self })
    }

    fn parts(&self, study: &Study, rows: &[usize]) -> Result<[Vec<f32>; 3]> {
        let (x, side) = (&study.x, &study.side);
        Ok([
            self.joint.infer(&[x, side], rows)?,
            self.x_only.infer(&[x], rows)?,
            study.prior.infer(&[side], rows)?,
        ])
    }

    pub(crate) fn logits(&self, study: &Study, rows: &[usize]) -> Result<Vec<f32>> {
        let [joint, x_only, side_only] = self.parts(study, rows)?;
        Ok(mix([&joint, &x_only, &side_only], self.weights))
    }

    pub(crate) fn x_only_logits(&self, study: &Study, rows: &[usize]) -> Result<Vec<f32>> {
        Ok(mix([&self.x_only.infer(&[&study.x], rows)?], [self.x_only_weight]))
    }

    /// The share of the blend that is not the joint classifier's.
    pub(crate) fn product_share(&self) -> f32 {
        let product = (self.weights[1] + self.weights[2]) / 2.0;
        product / (product + self.weights[0]).max(1e-6)
    }

    /// The probabilities given X and S, and given X alone.
    pub(crate) fn targets(&self, study: &Study, x: &Batch, side: &Batch) -> Result<[Vec<f32>; 2]> {
        let logits =
            |tower: &Tower, batches: &[&Batch]| values(&tower.forward(batches, &mut Pass::Infer)?);
        let (joint, x_only) = (logits(&self.joint, &[x, side])?, logits(&self.x_only, &[x])?);
        let both = mix([&joint, &x_only, &logits(&study.prior, &[side])?], self.weights);
        Ok([both, mix([&x_only], [self.x_only_weight])]
            .map(|logits| softmax(logits, study.labels.classes)))
    }
}
