//! Chooses both kinds of noise, the encoding of numbers and what describes a window, by short trials
//! on held-out rows.

use super::{
    classifier::{Classifier, Inputs},
    descent::Length,
    regularisation::Regularisation,
    study::Study,
};
use crate::{
    error::Result,
    extractors::{Shape, View},
    layers::Rng,
};

pub(super) const TRIAL: Length = Length::new(50.0, 200..=1500).costing(6).or_short(0.4);
/// A short trial understates what noise gains over a long run, by about this share of the loss.
/// That holds for classes. A number gains nothing more: noise pulls its estimates towards the mean.
const BENEFIT_OF_NOISE: f64 = 0.02;
/// With more numbers than this, none gets a piecewise-linear encoding.
const MOST_ENCODED_NUMBERS: usize = 64;

/// The other description of the windows must lower the loss by this much, in nats. Less is chance.
const CLEAR_GAIN: f64 = 0.03;

/// The best trial so far.
struct Search<'a> {
    study: &'a Study,
    /// Every trial starts from a copy of it.
    rng: &'a Rng,
    best: Regularisation,
    loss: f64,
}

impl Search<'_> {
    /// Takes `next` if it does better, and says whether it did.
    fn attempt(&mut self, next: Regularisation) -> Result<bool> {
        let stage = self.study.stage("trying a regularisation", TRIAL);
        let rng = &mut self.rng.clone();
        let trial = Classifier::train(self.study, Inputs::Both, next.narrow(), stage, rng)?;
        let loss = trial.held_out_loss(self.study)?;

        let more_noise = f64::from(next.noise.total_cmp(&self.best.noise) as i8);
        let benefit = if self.study.data.target.number.is_some() { 0.0 } else { BENEFIT_OF_NOISE };
        let better = loss < (1.0 + more_noise * benefit) * self.loss;
        if better {
            self.best = next;
            self.loss = loss;
        }
        Ok(better)
    }

    fn attempt_noise(&mut self, noise: f32) -> Result<bool> {
        self.attempt(Regularisation { noise, ..self.best })
    }
}

/// Sets whatever the settings leave open.
pub(crate) fn choose_regularisation(study: &mut Study, rng: &Rng) -> Result<()> {
    learn_variation(study);
    let views = study.views();
    if views.iter().all(|view| view.dense.values.iter().all(|&value| value == 0.0)) {
        return Ok(());
    }

    let Search { mut best, loss, .. } = search(study, rng)?;
    if views.iter().any(|view| view.alternative.is_some()) {
        switch_windows(study);
        let other = search(study, rng)?;
        if other.loss < loss - CLEAR_GAIN {
            tracing::info!("chose to describe the windows by their trends");
            best = other.best;
        } else {
            switch_windows(study);
        }
    }
    for view in study.sensors.iter_mut().chain([&mut study.side]) {
        view.alternative = None;
    }

    let Regularisation { noise, variation, shape, .. } = best;
    tracing::info!("chose noise {noise}, variation {variation} and {} bins", shape.bins);
    study.regularisation = best;
    Ok(())
}

fn learn_variation(study: &mut Study) {
    for view in study.sensors.iter_mut().chain([&mut study.side]) {
        view.learn_variation(&study.data.split.train, &study.data.rows.truth.labels);
    }
}

fn switch_windows(study: &mut Study) {
    study.sensors.iter_mut().chain([&mut study.side]).for_each(View::switch);
    learn_variation(study);
}

fn search<'a>(study: &'a Study, rng: &'a Rng) -> Result<Search<'a>> {
    let settings = &study.settings;
    let numbers: usize = study.views().iter().map(|view| view.numbers).sum();
    let mut search = Search { study, rng, best: study.regularisation, loss: f64::INFINITY };
    search.attempt_noise(settings.noise.unwrap_or(0.1))?;
    if settings.variation.is_none() {
        search.attempt(Regularisation { variation: 2.0, ..search.best })?;
    }
    if settings.noise.is_none() {
        let likes_noise = search.attempt_noise(0.3)?;
        search.attempt_noise(if likes_noise { 0.7 } else { 0.03 })?;
    }
    if settings.bins.is_none() && (1..=MOST_ENCODED_NUMBERS).contains(&numbers) {
        let shape = Shape { bins: 12, ..search.best.shape };
        search.attempt(Regularisation { shape, ..search.best })?;
    }
    Ok(search)
}
