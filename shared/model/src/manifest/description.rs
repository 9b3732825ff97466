//! What training says about a bundle.

use serde::{Deserialize, Serialize};
use sidewire_data::{SideWindow, Vocabulary, WindowShape};

use super::objective::{Objective, TrainingObjective};
use crate::{BundleId, Numeric, Quantiser, Schema, Sensor};

/// What a manifest says besides its [`Description`]. A bundle from the first release has none of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Details {
    /// How the halves were trained.
    pub objective: Option<TrainingObjective>,
    /// What each feature of the H-score stage adds on held-out rows: the fall in the Brier score,
    /// times the number of classes.
    pub gains: Vec<f64>,
    /// Which rows were held out, in words.
    pub held_out: Option<String>,
    /// The share of the commonest label among the held-out rows.
    pub chance: Option<f64>,
    /// The longest pause between two readings that a training window could span, in milliseconds.
    pub max_gap_ms: Option<u64>,
    /// What first reads each column of X.
    pub x_extractors: Vec<String>,
    /// What first reads each column of S.
    pub side_extractors: Vec<String>,
    /// The target, if it is a number. The description's scores then have no rungs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub numeric: Option<Numeric>,
    /// How side rows become windows, if they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side_window: Option<SideWindow>,
    /// The column that kept training's windows apart, of X or of S.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_key: Option<String>,
    /// The length of the rung that training was told matters most, in bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_bits: Option<usize>,
    /// How its cloud half was last trained again, if it has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refit: Option<Refitted>,
    /// The sensors, if there are several. The description's X then has no columns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sensors: Vec<Sensor>,
    /// For each total of features from 1, each sensor's share in the split that did best on the
    /// held-out rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<Vec<usize>>,
}

/// How a refit compared with the bundle that it started from, on the latest labels.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refitted {
    /// That bundle.
    pub from: BundleId,
    /// All the late labels that were used.
    pub labels: u64,
    /// That bundle's accuracy, or for a number its RMSE.
    pub old: f64,
    /// This one's.
    pub new: f64,
    /// Whether this one is better by more than chance.
    pub is_better: bool,
}

impl Refitted {
    /// With no figures yet.
    pub fn new(from: BundleId) -> Self {
        Self { from, labels: 0, old: 0.0, new: 0.0, is_better: false }
    }
}

/// How well one rung does on labelled rows.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RungScore {
    /// Features sent.
    pub k: usize,
    /// Payload bytes.
    pub bytes: usize,
    /// The fraction of labels that are right.
    pub accuracy: f64,
    /// The mean of -ln q(label).
    pub log_loss: f64,
    /// Expected calibration error.
    pub ece: f64,
}

/// How well a bundle does on labelled rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Scores {
    /// The number of rows.
    pub samples: u64,
    /// The accuracy of P(Y|S).
    pub side_only: f64,
    /// Each rung, shortest first.
    pub rungs: Vec<RungScore>,
}

/// What training says about its graphs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    /// The objective.
    pub objective: Objective,
    /// The columns of X.
    pub x: Schema,
    /// The columns of S.
    pub side: Schema,
    /// How readings of X are cut into windows, if they are.
    pub window: Option<WindowShape>,
    /// The label's column.
    pub label: String,
    /// The labels, in the order of the probabilities.
    pub labels: Vocabulary,
    /// The shape of the code.
    pub quantiser: Quantiser,
    /// The numbers that the side graph makes from one side row.
    pub side_table_width: usize,
    /// corr(f, g) for each feature of the H-score stage, on held-out rows.
    pub correlations: Vec<f64>,
    /// std(f) std(g) for each feature of the H-score stage, on training rows.
    pub training_sigmas: Vec<f64>,
    /// Scores on the held-out rows.
    pub validation: Scores,
}
