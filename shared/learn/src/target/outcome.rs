//! How answers of either kind compare with the truth, as one score.

use serde::{Deserialize, Serialize};

use super::{
    class_outcome::{ClassOutcome, half_width},
    number_outcome::NumberOutcome,
};

/// What a score is. A higher one is always better.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Accuracy,
    /// The score is minus the RMSE.
    Rmse,
}

/// Four significant digits.
pub(crate) fn amount(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size @ 1e-4..1e9 => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{value:.3e}"),
    }
}

pub(crate) fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

impl Measure {
    /// The score as a table or a plot shows it: in percent, or as the RMSE.
    pub(crate) fn figure(self, score: f64) -> f64 {
        match self {
            Self::Accuracy => 100.0 * score,
            Self::Rmse => -score,
        }
    }

    /// A score or its margin, for a table.
    pub(crate) fn cell(self, score: f64) -> String {
        match self {
            Self::Accuracy => format!("{:.1}", 100.0 * score),
            Self::Rmse => amount(score.abs()),
        }
    }

    /// The score in words that can follow "reaches".
    pub(crate) fn text(self, score: f64) -> String {
        match self {
            Self::Accuracy => percent(score),
            Self::Rmse => format!("an RMSE of {}", amount(-score)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Classes(ClassOutcome),
    Number(NumberOutcome),
}

impl Outcome {
    pub(crate) fn measure(&self) -> Measure {
        match self {
            Self::Classes(_) => Measure::Accuracy,
            Self::Number(_) => Measure::Rmse,
        }
    }

    pub(crate) fn score(&self) -> f64 {
        match self {
            Self::Classes(outcome) => outcome.accuracy,
            Self::Number(outcome) => -outcome.rmse,
        }
    }

    /// Half the width of the score's 95% interval.
    pub(crate) fn margin(&self) -> f64 {
        match self {
            Self::Classes(outcome) => half_width(outcome.accuracy, outcome.samples),
            Self::Number(outcome) => outcome.rmse_margin,
        }
    }
}
