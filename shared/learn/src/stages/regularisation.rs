//! How networks are sized and regularised on one data set.

use crate::{
    export::Activation,
    extractors::{Batch, EMBEDDING, SUMMARY, Shape, View},
    layers::Rng,
    settings::Settings,
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Regularisation {
    pub(crate) shape: Shape,
    /// The deviation of independent noise on each input.
    pub(crate) noise: f32,
    /// The size of the noise that is shaped like the differences within a class.
    pub(crate) variation: f32,
    pub(crate) dropout: f32,
}

impl Regularisation {
    /// What the settings ask for. Whatever they leave open is off.
    pub(super) fn plain(settings: &Settings) -> Self {
        let Settings { width, depth, filters, dropout, noise, variation, bins, .. } = *settings;
        let bins = bins.unwrap_or(0);
        Self {
            shape: Shape {
                width,
                depth,
                filters,
                bins,
                embedding: EMBEDDING,
                summary: SUMMARY,
                activation: Activation::Relu,
            },
            noise: noise.unwrap_or(0.0),
            variation: variation.unwrap_or(0.0),
            dropout,
        }
    }

    /// The same, with a network that is quick to train.
    pub(super) fn narrow(self) -> Self {
        Self { shape: self.shape.no_wider_than(128), ..self }
    }

    /// Rows of `view` as a network trains on them.
    pub(super) fn disturb(self, view: &View, batch: Batch, rng: &mut Rng) -> Batch {
        view.vary(batch.noisy(self.noise, rng), self.variation, rng)
    }
}
