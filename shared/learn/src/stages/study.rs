//! What every stage reads.

use std::sync::Arc;

use rand::SeedableRng;
use sidewire_model::Runtime;

use super::{
    descent::{Length, Stage},
    progress::Progress,
    regularisation::Regularisation,
};
use crate::{
    data::{Dataset, Rows},
    error::Result,
    extractors::{Front, Pretrained, Trends, View},
    layers::Rng,
    settings::Settings,
    target::Calibrator,
};

/// Stages look at no more held-out rows than this, nor at more probabilities than the next.
const CHECKED_ROWS: usize = 10_000;
const CHECKED_PROBABILITIES: usize = 4_000_000;

/// Each stage has its own generator, so it gives the same result whichever others run.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Groundwork,
    HScore,
    Teacher,
    CodeHead,
    Link,
    RandomStart,
    SideBlind,
    Pca,
    HScoreLastSteps,
    DiscriminatorLastSteps,
    Baseline,
    Design,
}

/// A model before and after its last steps, which also use the held-out rows.
pub(crate) struct Trained<T> {
    /// It has never seen a held-out row, so every choice and calibration uses it.
    pub(crate) validated: T,
    /// There is none if the held-out rows are a file of their own.
    pub(crate) finished: Option<T>,
}

impl<T> Trained<T> {
    /// The one to deploy.
    pub(crate) fn best(&self) -> &T {
        self.finished.as_ref().unwrap_or(&self.validated)
    }
}

/// One task and seed.
pub(crate) struct Study {
    pub(crate) settings: Settings,
    pub(crate) data: Dataset,
    /// X, for each sensor. There is at least one.
    pub(crate) sensors: Vec<View>,
    pub(crate) side: View,
    pub(crate) regularisation: Regularisation,
    /// The held-out rows that stages look at.
    pub(crate) checked: Rows,
    /// Holds the truth of `checked`.
    pub(crate) calibrator: Calibrator,
    /// The length of the rung that matters most, if the user named one.
    pub(crate) code_bits: Option<usize>,
    /// The most bytes that `edge.onnx` may take.
    pub(crate) edge_size: Option<usize>,
    /// A backbone can be slow under tract. Without one, tract keeps a seed's bundle the same
    /// everywhere.
    pub(crate) runtime: Runtime,
    /// Whether stages take about half of their steps.
    pub(crate) is_short: bool,
    pub(crate) progress: Arc<Progress>,
}

impl Study {
    /// Fits the fronts of X and S. Only X passes through `pretrained`.
    pub(crate) fn new(
        data: Dataset,
        settings: &Settings,
        pretrained: Option<Pretrained<'_>>,
    ) -> Result<Self> {
        let trends = if data.target.number.is_some() { Trends::MayReplace } else { Trends::Unused };
        let of_side = Front {
            schema: &data.side.condensed,
            values: &data.rows.side,
            train: &data.split.train,
            labels: Some(&data.rows.truth.labels),
            trends: match trends {
                Trends::Unused if data.side_window.is_some() => Trends::MayJoin,
                trends => trends,
            },
            pretrained: None,
        };
        let sensors = data.sensors.iter().zip(&data.rows.x).map(|(sensor, values)| {
            let pretrained = pretrained.filter(|_| sensor.has_backbone);
            Front { schema: &sensor.x.condensed, values, trends, pretrained, ..of_side }.view()
        });
        let most_checked = CHECKED_ROWS.min(CHECKED_PROBABILITIES / data.target.outputs());
        let checked = data.split.held_out.thinned(most_checked);
        Ok(Self {
            settings: settings.clone(),
            sensors: sensors.collect::<Result<_>>()?,
            side: of_side.view()?,
            regularisation: Regularisation::plain(settings),
            calibrator: data.calibrator(&checked),
            checked,
            progress: Progress::new(),
            is_short: false,
            code_bits: None,
            edge_size: None,
            runtime: pretrained.map_or(Runtime::TRACT, |pretrained| pretrained.runtime.clone()),
            data,
        })
    }

    /// X, for the stages that know of one sensor only.
    pub(crate) fn x(&self) -> &View {
        &self.sensors[0]
    }

    /// Each sensor's X, and then S.
    pub(crate) fn views(&self) -> Vec<&View> {
        self.sensors.iter().chain([&self.side]).collect()
    }

    pub(crate) fn train(&self) -> &Rows {
        &self.data.split.train
    }

    /// ln P(y), which every classifier's logits hold once.
    pub(crate) fn log_shares(&self) -> Vec<f32> {
        let mut counts = vec![1.0; self.outputs()];
        for (row, weight) in self.train().iter() {
            counts[self.data.rows.truth.labels[row] as usize] += weight;
        }
        counts.into_iter().map(|count: f64| (count / self.train().total()).ln() as f32).collect()
    }

    /// The numbers that a classifier gives for a row.
    pub(crate) fn outputs(&self) -> usize {
        self.data.target.outputs()
    }

    pub(crate) fn rng(&self, stream: Stream) -> Rng {
        Rng::seed_from_u64(self.settings.seed ^ (stream as u64) << 48)
    }

    pub(crate) fn stage(&self, name: &'static str, length: Length) -> Stage {
        let new = if self.is_short { Stage::short } else { Stage::new };
        new(name, length, self.train(), &self.settings).within(&self.progress)
    }

    /// The stage on the long schedule, whichever the others take.
    pub(crate) fn long_stage(&self, name: &'static str, length: Length) -> Stage {
        Stage::new(name, length, self.train(), &self.settings).within(&self.progress)
    }

    /// `validated`, and what `last_steps` makes of it on all rows, if the split allows that.
    pub(crate) fn finish<T>(
        &self,
        validated: T,
        last_steps: impl FnOnce(&T, &Rows) -> Result<T>,
    ) -> Result<Trained<T>> {
        let finished = self.data.split.all.as_ref().map(|all| last_steps(&validated, all));
        Ok(Trained { finished: finished.transpose()?, validated })
    }
}
