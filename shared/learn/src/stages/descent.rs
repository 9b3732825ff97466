//! The training loop that every stage shares.

use std::{ops::RangeInclusive, sync::Arc, time::Instant};

use candle_core::{Tensor, Var};
use indicatif::ProgressBar;
use rand::{RngExt, SeedableRng};

use super::progress::{Progress, Share};
use crate::{
    data::Rows,
    error::{Error, Result},
    layers::{AdamW, Rng},
    settings::Settings,
};

/// Held-out rows are looked at this many times in a stage.
const CHECKS: usize = 16;
/// A stage stops after this many checks without a new best.
const PATIENCE: usize = 7;
/// The last weights, whose learning rate has decayed, are kept unless earlier ones were
/// clearly better: a smaller gain is mostly the noise of the held-out rows.
const CLEARLY: f64 = 0.03;
/// The short schedule multiplies the learning rate by this.
const SHORT_PACE: f32 = 2.0;

/// How long a stage runs at effort 1: so many epochs, within a range of steps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Length {
    epochs: f64,
    fewest_steps: usize,
    most_steps: usize,
    /// About the time of a step, where a classifier's on one view takes 10. Only the progress bar uses it.
    cost: u64,
    /// The share of the steps that the short schedule takes.
    short_share: f64,
}

impl Length {
    pub(crate) const fn new(epochs: f64, steps: RangeInclusive<usize>) -> Self {
        Self {
            epochs,
            fewest_steps: *steps.start(),
            most_steps: *steps.end(),
            cost: 10,
            short_share: 1.0,
        }
    }

    pub(crate) const fn costing(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    pub(super) const fn or_short(self, short_share: f64) -> Self {
        Self { short_share, ..self }
    }

    /// For a step that runs a network for each of so many `sensors`.
    pub(super) const fn for_each_of(self, sensors: usize) -> Self {
        self.costing(self.cost * (1 + 2 * sensors as u64) / 3)
    }
}

/// The weights with the least held-out loss so far.
struct Best {
    loss: f64,
    weights: Vec<Tensor>,
}

/// One stage of training.
#[derive(Clone)]
pub(crate) struct Stage {
    pub(crate) name: &'static str,
    pub(crate) steps: usize,
    pub(crate) batch: usize,
    pub(crate) rate: f32,
    pub(crate) decay: f32,
    /// Without one, it shows no progress.
    pub(crate) share: Option<Share>,
}

/// What a loss is given: half of a batch to draw.
pub(crate) struct Step<'a> {
    pub(crate) size: usize,
    pub(crate) rng: &'a mut Rng,
    /// From 0 to 1 over the stage.
    pub(crate) progress: f32,
}

/// The loss on held-out rows.
pub(crate) type Check<'a> = &'a (dyn Fn() -> Result<f64> + Sync);

impl Stage {
    pub(crate) fn new(
        name: &'static str,
        length: Length,
        rows: &Rows,
        settings: &Settings,
    ) -> Self {
        let by_epochs = length.epochs * rows.samples() / settings.batch as f64;
        // Past some 50,000 rows the cap rises, so that large data gets a few epochs.
        let most = (length.most_steps as f64).max(by_epochs / 8.0);
        let steps =
            (by_epochs.clamp(length.fewest_steps as f64, most) * settings.effort).ceil() as usize;
        Self {
            name,
            steps,
            batch: settings.batch,
            rate: settings.learning_rate,
            decay: settings.weight_decay,
            share: Some(Share { run: Progress::new(), step_cost: length.cost }),
        }
    }

    /// As [`Self::new`], on the short schedule: fewer steps, each of which goes further.
    pub(super) fn short(
        name: &'static str,
        length: Length,
        rows: &Rows,
        settings: &Settings,
    ) -> Self {
        let Length { epochs, fewest_steps, most_steps, short_share, .. } = length;
        let most_steps = fewest_steps.max((most_steps as f64 * short_share) as usize);
        let stage = Self::new(
            name,
            Length { epochs: epochs * short_share, most_steps, ..length },
            rows,
            settings,
        );
        let pace = if short_share < 1.0 { SHORT_PACE } else { 1.0 };
        Self { rate: stage.rate * pace, decay: stage.decay / pace, ..stage }
    }

    /// The stage as a part of `run`, and no run by itself.
    pub(super) fn within(self, run: &Arc<Progress>) -> Self {
        Self { share: self.share.map(|share| Share { run: Arc::clone(run), ..share }), ..self }
    }

    /// What it adds to its run's progress.
    pub(crate) fn work(&self) -> u64 {
        self.share.as_ref().map_or(0, |share| self.steps as u64 * share.step_cost)
    }

    /// The stage at a rate that adjusts trained weights without undoing them.
    pub(crate) fn gentle(self) -> Self {
        Self { rate: 0.4 * self.rate, ..self }
    }

    /// Minimises `loss`, and returns the held-out loss of the weights that it leaves.
    ///
    /// Each batch is two halves on two threads, on any machine, so a seed gives one result.
    pub(crate) fn run(
        self,
        weights: &[Var],
        rng: &mut Rng,
        loss: impl Fn(Step<'_>) -> Result<Tensor> + Sync,
        check: Option<Check<'_>>,
    ) -> Result<f64> {
        let started = Instant::now();
        let bar =
            self.share.as_ref().map_or_else(ProgressBar::hidden, |share| share.bar(self.steps));
        bar.set_message(self.name);
        let step_cost = self.share.as_ref().map_or(0, |share| share.step_cost);
        let mut steps = 0;
        let count_step = || {
            steps += 1;
            bar.inc(step_cost);
        };
        // Inside the pool, handing half a batch to another thread costs no wake-up.
        let outcome = rayon::scope(|_| self.descend(weights, rng, &loss, check, count_step));
        bar.finish_and_clear();
        let seconds = started.elapsed().as_secs_f32();
        tracing::debug!(stage = self.name, steps, seconds, "trained");
        match (&outcome, check) {
            (Ok(held_out), Some(_)) => {
                tracing::info!("{}: {seconds:.1} s, held-out loss {held_out:.4}", self.name)
            }
            _ => tracing::info!("{}: {seconds:.1} s, {steps} steps", self.name),
        }
        outcome
    }

    /// As [`Self::run`], for one of many short trials.
    pub(crate) fn run_quietly(
        self,
        weights: &[Var],
        rng: &mut Rng,
        loss: impl Fn(Step<'_>) -> Result<Tensor> + Sync,
    ) -> Result<()> {
        rayon::scope(|_| self.descend(weights, rng, &loss, None, || ())).map(drop)
    }

    fn descend(
        &self,
        weights: &[Var],
        rng: &mut Rng,
        loss: &(impl Fn(Step<'_>) -> Result<Tensor> + Sync),
        check: Option<Check<'_>>,
        mut count_step: impl FnMut(),
    ) -> Result<f64> {
        let mut optimiser = AdamW::new(weights, self.decay);
        let mut best: Option<Best> = None;
        let mut last = 0.0;
        let mut checks_since_best = 0;
        for step in 0..self.steps {
            let progress = (step as f32 + 0.5) / self.steps as f32;
            let half = |seed: u64| -> Result<_> {
                let loss = loss(Step {
                    size: self.batch / 2,
                    rng: &mut Rng::seed_from_u64(seed),
                    progress,
                })?;
                if !loss.to_scalar::<f32>()?.is_finite() {
                    return Err(Error::Setting(format!(
                        "{} diverged. Lower learning-rate",
                        self.name
                    )));
                }
                Ok(loss.backward()?)
            };
            let seeds: [u64; 2] = rng.random();
            let (a, b) = rayon::join(|| half(seeds[0]), || half(seeds[1]));
            optimiser
                .step(&[a?, b?], self.rate * (progress / 0.05).min((1.0 - progress) / 0.95))?;
            count_step();

            let due = (step + 1) * CHECKS / self.steps > step * CHECKS / self.steps;
            let Some(check) = check.filter(|_| due) else { continue };
            last = check()?;
            if best.as_ref().is_none_or(|best| last < best.loss) {
                let copies = weights.iter().map(|weights| weights.detach().copy());
                best = Some(Best { loss: last, weights: copies.collect::<Result<_, _>>()? });
                checks_since_best = 0;
            } else {
                checks_since_best += 1;
            }
            if checks_since_best >= PATIENCE
                && best.as_ref().is_some_and(|best| clearly_worse(last, best.loss))
            {
                break;
            }
        }
        match best {
            Some(best) if clearly_worse(last, best.loss) => {
                weights
                    .iter()
                    .zip(&best.weights)
                    .try_for_each(|(weights, copy)| weights.set(copy))?;
                Ok(best.loss)
            }
            _ => Ok(last),
        }
    }
}

fn clearly_worse(loss: f64, least: f64) -> bool {
    loss > least + CLEARLY * least.abs()
}
