//! What every stage reads.

use rand::SeedableRng;
use sidewire_model::Runtime;

use super::{
    descent::{Length, Stage},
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
    pub(crate) x: View,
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
    pub(crate) has_backbone: bool,
    /// A backbone can be slow under tract. Without one, tract keeps a seed's bundle the same
    /// everywhere.
    pub(crate) runtime: Runtime,
}

impl Study {
    /// Fits the fronts of X and S. Only X passes through `pretrained`.
    pub(crate) fn new(
        data: Dataset,
        settings: &Settings,
        pretrained: Option<Pretrained<'_>>,
    ) -> Result<Self> {
        let of_x = Front {
            schema: &data.x.condensed,
            values: &data.rows.x,
            train: &data.split.train,
            labels: Some(&data.rows.truth.labels),
            trends: if data.target.number.is_some() { Trends::MayReplace } else { Trends::Unused },
            pretrained,
        };
        let of_side = Front {
            schema: &data.side.condensed,
            values: &data.rows.side,
            trends: match of_x.trends {
                Trends::Unused if data.side_window.is_some() => Trends::MayJoin,
                trends => trends,
            },
            pretrained: None,
            ..of_x
        };
        let most_checked = CHECKED_ROWS.min(CHECKED_PROBABILITIES / data.target.outputs());
        let checked = data.split.held_out.thinned(most_checked);
        Ok(Self {
            settings: settings.clone(),
            x: of_x.view()?,
            side: of_side.view()?,
            regularisation: Regularisation::plain(settings),
            calibrator: data.calibrator(&checked),
            checked,
            code_bits: None,
            edge_size: None,
            has_backbone: pretrained.is_some(),
            runtime: pretrained.map_or(Runtime::TRACT, |pretrained| pretrained.runtime.clone()),
            data,
        })
    }

    pub(crate) fn train(&self) -> &Rows {
        &self.data.split.train
    }

    /// The numbers that a classifier gives for a row.
    pub(crate) fn outputs(&self) -> usize {
        self.data.target.outputs()
    }

    pub(crate) fn rng(&self, stream: Stream) -> Rng {
        Rng::seed_from_u64(self.settings.seed ^ (stream as u64) << 48)
    }

    pub(crate) fn stage(&self, name: &'static str, length: Length) -> Stage {
        Stage::new(name, length, self.train(), &self.settings)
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
