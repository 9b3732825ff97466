//! `manifest.json`: everything about a bundle but its weights.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sidewire_data::{SideWindow, Vocabulary, WindowShape, Windows, limits};

use crate::{
    Basis, BundleId, EncoderId, Error, Estimate, Field, Kind, Numeric, Posterior, Quantiser,
    Result, Schema, id::hash_of,
};

/// The newest bundle format that this program reads.
const FORMAT_VERSION: u32 = 2;

/// A bundle has the oldest format whose readers all read its columns right, so that devices which
/// have not been upgraded can take most new bundles.
fn format_version_of(description: &Description, details: &Details) -> u32 {
    let mut fields = description.x.fields.iter().chain(&description.side.fields);
    let has_newer_field = fields.any(|field: &Field| {
        !field.missing.is_empty()
            || field.unit.is_some()
            || field.clock.is_some()
            || field.sound.is_some()
    });
    if has_newer_field || details.numeric.is_some() || details.side_window.is_some() {
        2
    } else {
        1
    }
}

/// Which rule the head applies. [`TrainingObjective`] says how the halves were trained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Objective {
    /// The nested H-score, then likelihood through the quantiser
    #[default]
    Refined,
    /// The nested H-score alone, with the rule P(y|s) (1 + f.g)
    Paper,
}

/// How the two halves are trained.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TrainingObjective {
    /// The conditional H-score, then likelihood through the quantiser. The most accurate
    #[default]
    Refined,
    /// The nested H-score in the conditional metric, with a linear rule and ordered features
    Conditional,
    /// The paper's nested H-score alone, with the rule P(y|s) (1 + f.g)
    Paper,
}

impl From<Objective> for TrainingObjective {
    fn from(objective: Objective) -> Self {
        match objective {
            Objective::Refined => Self::Refined,
            Objective::Paper => Self::Paper,
        }
    }
}

impl TrainingObjective {
    /// The rule that the head applies. `conditional` keeps the paper's linear one.
    pub fn rule(self) -> Objective {
        match self {
            Self::Refined => Objective::Refined,
            Self::Conditional | Self::Paper => Objective::Paper,
        }
    }
}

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

/// A bundle's manifest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    /// The bundle's id.
    pub id: BundleId,
    /// What the graphs read and mean.
    #[serde(flatten)]
    pub description: Description,
    /// More about its training.
    #[serde(default)]
    pub details: Details,
    files: BTreeMap<String, String>,
}

impl std::ops::Deref for Manifest {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The id of a manifest whose own id is written as `written`. That is hashed as zeros, and line
/// endings do not count, so a checkout on Windows changes nothing.
fn id_of(text: &str, written: BundleId) -> BundleId {
    let blank = text.replacen(&written.to_string(), &BundleId(0).to_string(), 1).replace('\r', "");
    BundleId(hash_of(&blank))
}

impl Manifest {
    /// The text of the manifest for these files.
    pub(crate) fn write(
        description: Description,
        details: Details,
        files: &BTreeMap<String, Vec<u8>>,
    ) -> Result<String> {
        let files = files.iter().map(|(name, bytes)| (name.clone(), digest(bytes))).collect();
        let manifest = Self {
            format_version: format_version_of(&description, &details),
            id: BundleId(0),
            description,
            details,
            files,
        };
        let text =
            serde_json::to_string_pretty(&manifest).map_err(|e| Error::bundle("manifest", e))?;
        let text = text + "\n";
        Ok(text.replacen(&manifest.id.to_string(), &id_of(&text, manifest.id).to_string(), 1))
    }

    /// Reads and verifies a manifest. `place` names it in errors.
    pub fn read(bytes: &[u8], place: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        let damaged =
            |cause: &dyn fmt::Display| Error::bundle(place, format!("it is damaged: {cause}"));
        let text = str::from_utf8(bytes).map_err(|error| damaged(&error))?;
        let Version { format_version } = serde_json::from_str(text).map_err(|e| damaged(&e))?;
        if format_version > FORMAT_VERSION {
            let cause = format!(
                "its format version {format_version} is newer than this program's {FORMAT_VERSION}. Upgrade Sidewire"
            );
            return Err(Error::bundle(place, cause));
        }
        let manifest: Self = serde_json::from_str(text).map_err(|error| damaged(&error))?;
        if id_of(text, manifest.id) != manifest.id {
            return Err(damaged(&"its content does not match its id"));
        }
        if !(1..=limits::K).contains(&manifest.quantiser.k)
            || !(2..=limits::CLASSES).contains(&manifest.labels.values().len())
            || manifest.window.is_some_and(|window| window.length == 0 || window.hop == 0)
            || !manifest.details_fit()
        {
            return Err(damaged(&"its k, labels, windows or clips are outside the limits"));
        }
        Ok(manifest)
    }

    fn details_fit(&self) -> bool {
        let Details { numeric, side_window, .. } = &self.details;
        let labels = self.labels.values().len();
        let mut clips =
            self.x.fields.iter().chain(&self.side.fields).filter_map(|field| field.sound);
        numeric.as_ref().is_none_or(|numeric| numeric.knots.each().len() == labels)
            && side_window
                .as_ref()
                .is_none_or(|window| (2..=limits::SIDE_WINDOW).contains(&window.length()))
            && clips.all(|clip| {
                limits::SAMPLE_RATES.contains(&clip.rate)
                    && limits::CLIP_SAMPLES.contains(&clip.length)
            })
    }

    /// The answer that `posterior` gives, if the bundle predicts a number. It came from `k` features.
    pub fn estimate(&self, posterior: &Posterior, k: usize, basis: Basis) -> Option<Estimate> {
        Some(self.details.numeric.as_ref()?.estimate(posterior, k, basis == Basis::Both))
    }

    /// The columns of one side row. Where S is a window of them, each has one reading of it.
    pub fn side_row(&self) -> Schema {
        let mut row = self.side.clone();
        for channel in self.details.side_window.iter().flat_map(SideWindow::channels) {
            for field in row.fields.iter_mut().filter(|field| field.column == channel.column) {
                field.kind = Kind::Number;
                field.unit.clone_from(&channel.unit);
                field.optional = channel.optional;
            }
        }
        row
    }

    /// How the halves were trained.
    pub fn training_objective(&self) -> TrainingObjective {
        self.details.objective.unwrap_or(self.objective.into())
    }

    /// Cuts windows of `shape` as training did, keeping apart the readings that differ in a column
    /// of `by`. `time` is the column of times, and `max_gap` replaces training's.
    pub fn windows(
        &self,
        shape: WindowShape,
        by: Vec<String>,
        time: Option<String>,
        max_gap: Option<Duration>,
    ) -> Windows {
        let max_gap = max_gap.or(self.details.max_gap_ms.map(Duration::from_millis));
        // Training gives every column of one file the same list.
        let missing = self.x.fields.first().map(|field| field.missing.clone()).unwrap_or_default();
        Windows::new(shape, self.x.readings(), by).in_time(time, max_gap).with_missing(missing)
    }

    /// Names everything that turns a record into a code: the columns of X, f and the quantiser.
    /// Any bundle with the same encoder can decode this one's codes.
    pub fn encoder(&self) -> EncoderId {
        // Spools and stores hold encoder ids, so this text never changes for an existing bundle.
        let columns: Vec<_> =
            self.x.fields.iter().map(|field| (&field.column, &field.kind)).collect();
        let mut parts = serde_json::json!({
            "graph": self.files.get("edge.onnx"),
            "columns": columns,
            "k": self.quantiser.k,
            "bits": self.quantiser.bits,
        });
        let clips: Vec<_> = self.x.fields.iter().filter_map(|field| field.sound).collect();
        if !clips.is_empty() {
            parts["clips"] = serde_json::json!(clips);
        }
        EncoderId(hash_of(&parts.to_string()))
    }

    pub(crate) fn lists(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub(crate) fn vouches_for(&self, name: &str, bytes: &[u8]) -> bool {
        self.files.get(name) == Some(&digest(bytes))
    }
}
