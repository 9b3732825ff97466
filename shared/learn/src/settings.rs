//! What a user can set about training.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;
use sidewire_data::{SideWindow, WindowShape, limits};
use sidewire_model::{Bits, Objective, Sensor, TrainingObjective};

use crate::error::{Error, Result};

/// Whether spellings that differ only in letter case are one category.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LetterCase {
    /// `Oak` and `oak` are one
    Ignore,
    /// `A` and `a` are two
    Keep,
}

/// Training settings. The defaults serve all data: what is `None` is chosen from the data's
/// shape, or on validation rows.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Features in the whole code.
    pub k: usize,
    /// Features that take up what X and S share, in the paper's H-score.
    pub k_bar: Option<usize>,
    /// Bits for each feature.
    pub bits: Bits,
    /// How the halves are trained, unless a [`Recipe`] says otherwise.
    pub objective: Objective,
    /// One seed gives one bundle.
    pub seed: u64,
    /// Scales the number of steps.
    pub effort: f64,
    /// Units in a hidden layer.
    pub width: usize,
    /// Hidden layers in f.
    pub depth: usize,
    /// Numbers that the head lifts a code to.
    pub lift: usize,
    /// Filters in a convolution.
    pub filters: usize,
    /// Rows in a step.
    pub batch: usize,
    /// The peak learning rate.
    pub learning_rate: f32,
    /// AdamW's weight decay.
    pub weight_decay: f32,
    /// The share of hidden units dropped in training.
    pub dropout: f32,
    /// The deviation of the noise added to standardised inputs in training.
    pub noise: Option<f32>,
    /// The size of the noise that is shaped like the differences within a class.
    pub variation: Option<f32>,
    /// Pieces in the piecewise-linear encoding of a number, or 0 for none.
    pub bins: Option<usize>,
    /// How far a synthetic row moves towards another row.
    pub mixing: f32,
    /// Columns of numbers that are categories.
    pub categorical: Option<String>,
    /// Columns of two-dimensional arrays that are grey images, not windows.
    pub image: Option<String>,
    /// Whether letter case tells categories apart.
    pub letter_case: Option<LetterCase>,
    /// A frozen ONNX network that X's image or array passes through first.
    pub backbone: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            k: 16,
            k_bar: None,
            bits: Bits::default(),
            objective: Objective::default(),
            seed: 0,
            effort: 1.0,
            width: 192,
            depth: 3,
            lift: 128,
            filters: 48,
            batch: 256,
            learning_rate: 5e-3,
            weight_decay: 0.1,
            dropout: 0.15,
            noise: None,
            variation: None,
            bins: None,
            mixing: 0.2,
            categorical: None,
            image: None,
            letter_case: None,
            backbone: None,
        }
    }
}

impl Settings {
    /// Fails, naming the limit, if a setting is out of its range.
    pub fn check(&self) -> Result<()> {
        let ranges = [
            ("k", self.k as f64, 1.0, limits::K as f64),
            ("k-bar", self.k_bar.unwrap_or(0) as f64, 0.0, limits::K as f64),
            ("effort", self.effort, 0.001, 1000.0),
            ("width", self.width as f64, 8.0, 4096.0),
            ("depth", self.depth as f64, 1.0, 16.0),
            ("lift", self.lift as f64, 2.0, 1024.0),
            ("filters", self.filters as f64, 3.0, 512.0),
            ("batch", self.batch as f64, 8.0, 65536.0),
            ("learning-rate", self.learning_rate.into(), 1e-6, 1.0),
            ("weight-decay", self.weight_decay.into(), 0.0, 10.0),
            ("dropout", self.dropout.into(), 0.0, 0.9),
            ("noise", self.noise.unwrap_or(0.0).into(), 0.0, 10.0),
            ("variation", self.variation.unwrap_or(0.0).into(), 0.0, 10.0),
            ("bins", self.bins.unwrap_or(0) as f64, 0.0, 256.0),
            ("mixing", self.mixing.into(), 0.0, 1.0),
        ];
        match ranges.into_iter().find(|&(_, value, least, most)| !(least..=most).contains(&value)) {
            Some((name, value, least, most)) => Err(Error::Setting(format!(
                "{name} is {value}, outside the limit of {least} to {most}"
            ))),
            None => Ok(()),
        }
    }
}

/// One of several sensors, each of which gets an encoder of its own.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SensorColumns {
    /// What `edge --sensor` calls it.
    pub name: String,
    /// Those of the task's X that it sees.
    pub columns: Vec<String>,
    /// How its readings were cut into windows, if they were.
    pub window: Option<WindowShape>,
    /// The longest pause that its windows could span.
    pub max_gap: Option<Duration>,
}

impl SensorColumns {
    /// A sensor without windows.
    pub fn new(name: impl Into<String>, columns: Vec<String>) -> Self {
        Self { name: name.into(), columns, window: None, max_gap: None }
    }
}

/// All that decides how a task is trained.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Recipe {
    /// The sizes and rates.
    pub settings: Settings,
    /// How the halves are trained.
    pub objective: TrainingObjective,
    /// The column of times. With it, stretches of time are held out.
    pub time: Option<String>,
    /// The column of keys that kept the task's windows apart.
    pub key: Option<String>,
    /// The longest pause that the task's windows could span. The bundle remembers it.
    pub max_gap: Option<Duration>,
    /// How the task's S was made from windows of side rows, if it was. The bundle remembers it.
    pub side_window: Option<SideWindow>,
    /// The task's label is a number to predict, and no class.
    pub is_numeric: bool,
    /// Long arrays are sound at this rate, and sound files are resampled to it.
    pub sample_rate: Option<u32>,
    /// How much of each sound is heard.
    pub clip: Option<Duration>,
    /// Columns of long arrays that are separate numbers, not sound.
    pub vector: Option<String>,
    /// The length of the rung that matters most, in bits.
    pub code_bits: Option<usize>,
    /// With `code_bits`, the settings' bits for each feature are kept, and not chosen.
    pub keeps_bits: bool,
    /// The most bytes that `edge.onnx` may take.
    pub edge_size: Option<usize>,
    /// The sensors that share the task's X, if there are several. Every size is then for each of them.
    pub sensors: Vec<SensorColumns>,
}

impl Recipe {
    /// Fails, naming the cause, if a setting is out of its range or contradicts another.
    pub fn check(&self) -> Result<()> {
        self.settings.check()?;
        let names: Vec<&str> = self.sensors.iter().map(|sensor| &*sensor.name).collect();
        Sensor::check_names(&names).map_err(Error::Setting)?;
        if !names.is_empty() && self.objective != TrainingObjective::Refined {
            return Err(Error::Setting("--sensor needs --objective refined".into()));
        }
        if self.code_bits == Some(0) {
            return Err(Error::Setting("--code-bits is 0, but a code has at least 1 bit".into()));
        }
        let is_compact = self.code_bits.is_some() || self.edge_size.is_some();
        if is_compact && self.objective != TrainingObjective::Refined {
            return Err(Error::Setting(
                "--code-bits and --edge-size need --objective refined".into(),
            ));
        }
        let Some(length) = self.code_bits.filter(|_| self.feature_bits().is_empty()) else {
            return Ok(());
        };
        let Settings { k, bits, .. } = self.settings;
        let advice = match self.keeps_bits {
            true => format!("of {bits} bits has that length. Change it, --bits or --k"),
            false => "has that length. Change it, or raise --k".to_owned(),
        };
        Err(Error::Setting(format!(
            "--code-bits is {length}, but no rung of 1 to {k} features {advice}"
        )))
    }

    /// The bits for each feature that training chooses from.
    pub(crate) fn feature_bits(&self) -> Vec<Bits> {
        /// More bits on one feature are seldom worth a trial.
        const MOST_TRIED: usize = 3;
        let Settings { k, bits, .. } = self.settings;
        let Some(length) = self.code_bits else { return vec![bits] };
        let has_rung = |bits: &Bits| {
            let bits = bits.code_bits(1);
            length.is_multiple_of(bits) && (1..=k).contains(&(length / bits))
        };
        let allowed = match self.keeps_bits {
            true => vec![bits],
            false => (1..=8).filter_map(|bits| Bits::try_from(bits).ok()).collect(),
        };
        allowed.into_iter().filter(has_rung).take(MOST_TRIED).collect()
    }
}

impl From<Settings> for Recipe {
    fn from(settings: Settings) -> Self {
        Self {
            objective: settings.objective.into(),
            settings,
            time: None,
            key: None,
            max_gap: None,
            side_window: None,
            is_numeric: false,
            sample_rate: None,
            clip: None,
            vector: None,
            code_bits: None,
            keeps_bits: false,
            edge_size: None,
            sensors: Vec::new(),
        }
    }
}
