//! How well a bundle of either kind does at each rung.

use serde::Serialize;
use sidewire_model::{Errors, Manifest, Scores};

use crate::target::{Measure, amount, half_width, percent};

/// How well a bundle does on labelled rows, at every rung.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Figures {
    /// Of a bundle that classifies.
    Classes {
        /// The accuracies.
        #[serde(flatten)]
        scores: Scores,
        /// The share of the commonest label, if it is known.
        chance: Option<f64>,
    },
    /// Of a bundle that predicts a number.
    Number(Errors),
}

/// One rung's figures, whichever the target.
pub(crate) struct RungFigures {
    pub(crate) k: usize,
    pub(crate) bytes: usize,
    pub(crate) score: f64,
    /// Half the width of the score's 95% interval.
    pub(crate) margin: f64,
    /// Under [`Figures::header`].
    pub(super) cells: Vec<String>,
}

impl Figures {
    /// Those that training took.
    pub fn on_held_out_rows(manifest: &Manifest) -> Self {
        match &manifest.details.numeric {
            Some(numeric) => Self::Number(numeric.validation.clone()),
            None => Self::Classes {
                scores: manifest.validation.clone(),
                chance: manifest.details.chance,
            },
        }
    }

    /// The number of rows.
    pub fn samples(&self) -> u64 {
        match self {
            Self::Classes { scores, .. } => scores.samples,
            Self::Number(errors) => errors.samples,
        }
    }

    pub(super) fn measure(&self) -> Measure {
        match self {
            Self::Classes { .. } => Measure::Accuracy,
            Self::Number(_) => Measure::Rmse,
        }
    }

    /// The score of S alone.
    pub(super) fn side_only(&self) -> f64 {
        match self {
            Self::Classes { scores, .. } => scores.side_only,
            Self::Number(errors) => -errors.side_only,
        }
    }

    /// The score of the best constant answer.
    pub(super) fn chance(&self) -> Option<f64> {
        match self {
            Self::Classes { chance, .. } => *chance,
            Self::Number(errors) => Some(-errors.spread),
        }
    }

    pub(super) fn header(&self) -> &'static [&'static str] {
        match self {
            Self::Classes { .. } => &["accuracy", "log loss", "ECE"],
            Self::Number(_) => &["RMSE", "MAE", "coverage", "interval width"],
        }
    }

    /// The margins are as if only this share of the samples were independent.
    pub(crate) fn rungs(&self, independent: f64) -> Vec<RungFigures> {
        let samples = (self.samples() as f64 * independent).max(1.0);
        match self {
            Self::Classes { scores, .. } => {
                Vec::from_iter(scores.rungs.iter().map(|rung| RungFigures {
                    k: rung.k,
                    bytes: rung.bytes,
                    score: rung.accuracy,
                    margin: half_width(rung.accuracy, samples),
                    cells: vec![
                        percent(rung.accuracy),
                        format!("{:.3}", rung.log_loss),
                        format!("{:.3}", rung.ece),
                    ],
                }))
            }
            Self::Number(errors) => Vec::from_iter(errors.rungs.iter().map(|rung| RungFigures {
                k: rung.k,
                bytes: rung.bytes,
                score: -rung.rmse,
                margin: rung.rmse_margin / independent.sqrt(),
                cells: vec![
                    amount(rung.rmse),
                    amount(rung.mae),
                    percent(rung.coverage),
                    amount(rung.width),
                ],
            })),
        }
    }
}
