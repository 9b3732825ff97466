//! The flags that `train`, `eval` and `sweep` share, and the tables that they describe.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use sidewire_data::{InputOptions, Join, KeyColumns, Table, WindowShape, Windows};
use sidewire_learn::{LetterCase, Recipe, Settings, Task, Validation};
use sidewire_model::{Manifest, TrainingObjective};
use sidewire_service::BadInput;

/// How a file's rows become samples.
#[derive(Debug, clap::Args)]
pub(crate) struct SampleArgs {
    /// Take S from this file: each sample gets its key's latest row at or before its time
    #[arg(long, value_name = "FILE", requires = "key")]
    side_data: Option<PathBuf>,
    /// Column of keys, which joins --side-data and keeps windows apart
    #[arg(long, value_name = "COL")]
    key: Option<String>,
    /// Column of times, or DATE,TIME for two. Training then holds out stretches of time
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// Leave out samples whose side row is older than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, requires = "side_data")]
    side_max_age: Option<Duration>,
    /// Column of counts: a row stands for that many samples
    #[arg(long, value_name = "COL")]
    pub(crate) weight: Option<String>,
    #[command(flatten)]
    pub(crate) read: InputOptions,
}

/// Reads tables of samples in one way.
pub(crate) struct SampleReader<'a> {
    args: &'a SampleArgs,
    side: Option<(Table, Join)>,
    cutting: Option<Cutting<'a>>,
}

/// How readings become windows.
enum Cutting<'a> {
    AsTrained(&'a Manifest, WindowShape),
    Anew {
        shape: WindowShape,
        columns: Vec<String>,
        /// A column besides the key that ends a series.
        group: Option<String>,
        /// Once the training rows have shown it, it holds for the other files too.
        max_gap: Option<Duration>,
    },
}

impl SampleArgs {
    pub(crate) fn samples(&self) -> Result<SampleReader<'_>> {
        let side = self.side_data.as_ref().map(|path| -> Result<_> {
            let table = Table::read_with(path, &self.read)?;
            let columns = KeyColumns { key: self.key.clone(), time: self.time.clone() };
            let join = Join::new(&table, columns, self.side_max_age)?;
            Ok((table, join))
        });
        Ok(SampleReader { args: self, side: side.transpose()?, cutting: None })
    }
}

impl<'a> SampleReader<'a> {
    /// Cuts windows as the bundle's training did, if it did.
    pub(crate) fn for_bundle(self, manifest: &'a Manifest) -> Self {
        Self { cutting: manifest.window.map(|shape| Cutting::AsTrained(manifest, shape)), ..self }
    }

    pub(crate) fn read(&mut self, path: &Path) -> Result<Table> {
        self.prepare(Table::read_with(path, &self.args.read)?)
    }

    /// The longest pause that the windows cut so far could span.
    pub(crate) fn max_gap(&self) -> Option<Duration> {
        match self.cutting {
            Some(Cutting::Anew { max_gap, .. }) => max_gap,
            _ => None,
        }
    }

    fn prepare(&mut self, mut table: Table) -> Result<Table> {
        let SampleArgs { key, time, read, .. } = self.args;
        let mut by: Vec<String> = key.iter().cloned().collect();
        match &mut self.cutting {
            None => {}
            Some(Cutting::AsTrained(manifest, shape)) => {
                manifest.windows(*shape, by, time.clone(), read.max_gap).cut(&mut table)?;
            }
            Some(Cutting::Anew { shape, columns, group, max_gap }) => {
                by.extend(group.clone().filter(|group| table.columns.contains(group)));
                let windows =
                    Windows::new(*shape, columns.clone(), by).in_time(time.clone(), *max_gap);
                *max_gap = windows.cut_and_measure(&mut table)?;
            }
        }
        if let Some((_, join)) = &self.side {
            join.apply(&mut table)?;
        }
        Ok(table)
    }
}

/// The columns of a task, and how to train on it.
#[derive(Debug, clap::Args)]
pub(crate) struct TaskArgs {
    /// The labelled rows: CSV, JSON Lines, .npz or Parquet, or - for standard input
    data: PathBuf,
    /// Columns that the device sees: names or globs, separated by commas
    #[arg(long, value_name = "COLS")]
    x: String,
    /// Columns that the cloud already knows
    #[arg(long, value_name = "COLS")]
    side: Option<String>,
    /// Column of labels
    #[arg(long, value_name = "COL")]
    label: String,
    /// Rows to hold out: a fraction, or a file [default: 0.1, or 0.2 for stretches of time and for `paper`]
    #[arg(long, value_name = "FRACTION|FILE")]
    validation: Option<String>,
    /// Hold out whole groups of this column, such as people or sites
    #[arg(long, value_name = "COL")]
    group: Option<String>,
    /// Rows are readings: cut windows of this many from the --x columns
    #[arg(long, value_name = "N")]
    window: Option<NonZeroUsize>,
    /// Readings from one window to the next [default: --window]
    #[arg(long, value_name = "N", requires = "window")]
    hop: Option<NonZeroUsize>,
    /// Features in the whole code [default: 16]
    #[arg(long, value_name = "N")]
    k: Option<usize>,
    /// A frozen ONNX network that X's image or array passes through first
    #[arg(long, value_name = "FILE")]
    backbone: Option<PathBuf>,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    samples: SampleArgs,
}

/// The settings that have flags wherever a network is trained.
#[derive(Debug, clap::Args)]
pub(crate) struct SettingsArgs {
    /// Features that take up what X and S share, for `paper` and `analyze` [default: from S]
    #[arg(long, value_name = "N")]
    k_bar: Option<usize>,
    /// Scales the training steps: 0.2 is a quick look [default: 1]
    #[arg(long, value_name = "FACTOR")]
    effort: Option<f64>,
    /// Columns of numbers that are categories
    #[arg(long, value_name = "COLS")]
    categorical: Option<String>,
    /// Columns of two-dimensional arrays that are grey images, not windows
    #[arg(long, value_name = "COLS")]
    image: Option<String>,
    /// Whether spellings that differ only in letter case are one category
    #[arg(long)]
    letter_case: Option<LetterCase>,
    /// A TOML file of settings. Flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Reads `--config`. Its `objective` can name more than [`Settings`] holds.
fn read_recipe(path: &Path) -> Result<Recipe> {
    let bad = |error: toml::de::Error| BadInput(format!("{}: {error}", path.display()));
    let mut keys: toml::Table = sidewire_service::read_toml(path)?;
    let objective = keys.remove("objective").map(toml::Value::try_into::<TrainingObjective>);
    let mut recipe = Recipe::from(keys.try_into::<Settings>().map_err(bad)?);
    recipe.objective = objective.transpose().map_err(bad)?.unwrap_or_default();
    Ok(recipe)
}

impl SettingsArgs {
    pub(crate) fn recipe(&self) -> Result<Recipe> {
        let mut recipe = match &self.config {
            Some(path) => read_recipe(path)?,
            None => Settings::default().into(),
        };
        let file = recipe.settings;
        recipe.settings = Settings {
            k_bar: self.k_bar.or(file.k_bar),
            effort: self.effort.unwrap_or(file.effort),
            categorical: self.categorical.clone().or(file.categorical),
            image: self.image.clone().or(file.image),
            letter_case: self.letter_case.or(file.letter_case),
            ..file
        };
        Ok(recipe)
    }
}

impl TaskArgs {
    /// Without `--k`, the code has at least `least_k` features.
    pub(crate) fn recipe(&self, least_k: Option<usize>) -> Result<Recipe> {
        let mut recipe = self.settings.recipe()?;
        recipe.key.clone_from(&self.samples.key);
        recipe.time.clone_from(&self.samples.time);

        let settings = &mut recipe.settings;
        settings.k = self.k.unwrap_or(settings.k.max(least_k.unwrap_or(0)));
        settings.backbone = self.backbone.clone().or(settings.backbone.take());
        settings.check()?;
        Ok(recipe)
    }

    /// The task, and the way to read more tables like its own.
    pub(crate) fn task(&self) -> Result<(Task, SampleReader<'_>)> {
        let mut samples = self.samples.samples()?;
        let table = Table::read_with(&self.data, &self.samples.read)?;
        let column =
            |name: &Option<String>| name.as_deref().map(|name| table.column(name)).transpose();
        let x = table.select(&self.x)?;
        let label = table.column(&self.label)?;
        let group = column(&self.group)?;
        let weight = column(&self.samples.weight)?;
        let side = match (&self.side, &samples.side) {
            (None, Some(_)) => {
                return Err(BadInput("--side-data needs --side, to name its columns".into()).into());
            }
            (None, None) => Vec::new(),
            (Some(list), joined) => {
                joined.as_ref().map_or(&table, |(side, _)| side).select(list)?
            }
        };
        let window = self.window.map(|length| WindowShape {
            length: length.get(),
            hop: self.hop.unwrap_or(length).get(),
        });
        let max_gap = self.samples.read.max_gap;
        samples.cutting = window.map(|shape| Cutting::Anew {
            shape,
            columns: x.clone(),
            group: group.clone(),
            max_gap,
        });
        let table = samples.prepare(table)?;
        let validation = match self.validation.as_deref().map(|text| (text, text.parse())) {
            None => Validation::Fraction(None),
            Some((_, Ok(fraction))) => Validation::Fraction(Some(fraction)),
            Some((path, Err(_))) => Validation::Table(samples.read(Path::new(path))?),
        };
        Ok((Task { table, x, side, label, group, weight, window, validation }, samples))
    }
}
