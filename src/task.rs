//! The flags that `train` and `sweep` share, and the task that they describe.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;
use sidewire_data::{Join, KeyColumns, SideWindow, Table, WindowShape};
use sidewire_learn::{LetterCase, Recipe, SensorColumns, Settings, Task, Validation};
use sidewire_model::{Sensor, TrainingObjective};
use sidewire_service::BadInput;

use crate::{
    samples::{Cutting, SampleArgs, SampleReader},
    sensor_flags::{Named, by_position, named},
    sensor_logs::{Joining, SensorLogs},
    side_advice::suggest_side_window,
};

/// The columns of a task, and how to train on it.
#[derive(Debug, clap::Args)]
pub(crate) struct TaskArgs {
    /// The labelled rows: CSV, JSON Lines, .npz or Parquet, or - for standard input
    data: PathBuf,
    /// Columns that the device sees: names or globs, separated by commas
    #[arg(long, value_name = "COLS", required_unless_present = "sensor")]
    x: Option<String>,
    /// In place of --x, the columns that one of 2 to 8 devices sees. Repeat it for each
    #[arg(long, value_name = "NAME=COLS", conflicts_with = "x", value_parser = named::<String>)]
    sensor: Vec<Named<String>>,
    /// Cut this sensor's readings into windows of so many, or with 0 into none [default: --window]
    #[arg(long, value_name = "NAME=N", requires = "sensor", value_parser = named::<usize>)]
    sensor_window: Vec<Named<usize>>,
    /// Columns that the cloud already knows
    #[arg(long, value_name = "COLS")]
    side: Option<String>,
    /// Column of labels
    #[arg(long, value_name = "COL", required_unless_present = "target", conflicts_with = "target")]
    label: Option<String>,
    /// Column of numbers to predict, in place of --label
    #[arg(long, value_name = "COL")]
    target: Option<String>,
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
    /// S is the key's last so many side rows as of the sample's time
    #[arg(long, value_name = "N", requires_all = ["side", "time"])]
    side_window: Option<usize>,
    /// Long arrays are sound or vibration at this rate, and sound files are resampled to it [default: the files' usual rate, up to 16000]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// How much of each sound is heard, such as 2s: its loudest stretch [default: enough for most, up to 10s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    clip: Option<Duration>,
    /// Columns of long arrays that are separate numbers, not sound
    #[arg(long, value_name = "COLS")]
    vector: Option<String>,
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

/// Reads `--config`. It can say more than [`Settings`] holds.
fn read_recipe(path: &Path) -> Result<Recipe> {
    let bad = |error: toml::de::Error| BadInput(format!("{}: {error}", path.display()));
    let mut keys: toml::Table = sidewire_service::read_toml(path)?;
    let objective = keys.remove("objective").map(toml::Value::try_into::<TrainingObjective>);
    let code_bits = keys.remove("code-bits").map(toml::Value::try_into::<usize>);
    let edge_size = keys.remove("edge-size").map(|size| {
        let text = size.as_str().map_or_else(|| size.to_string(), str::to_owned);
        text.parse::<ByteSize>()
            .map_err(|error| BadInput(format!("{}: edge-size: {error}", path.display())))
    });
    let keeps_bits = keys.contains_key("bits");

    let mut recipe = Recipe::from(keys.try_into::<Settings>().map_err(bad)?);
    recipe.objective = objective.transpose().map_err(bad)?.unwrap_or_default();
    recipe.code_bits = code_bits.transpose().map_err(bad)?;
    recipe.edge_size = edge_size.transpose()?.map(|size| size.as_u64() as usize);
    recipe.keeps_bits = keeps_bits;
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
        KeyColumns { key: recipe.key, time: recipe.time } = self.samples.key_columns();
        recipe.is_numeric = self.target.is_some();
        recipe.sample_rate = self.sample_rate;
        recipe.clip = self.clip;
        recipe.vector.clone_from(&self.vector);
        // Their columns are known once the files have been read.
        recipe.sensors =
            self.sensor.iter().map(|sensor| SensorColumns::new(&sensor.name, Vec::new())).collect();
        let names: Vec<&str> = self.sensor.iter().map(|sensor| &*sensor.name).collect();
        Sensor::check_names(&names).map_err(BadInput)?;

        let settings = &mut recipe.settings;
        settings.k = self.k.unwrap_or(settings.k.max(least_k.unwrap_or(0)));
        settings.backbone = self.backbone.clone().or(settings.backbone.take());
        settings.check()?;
        Ok(recipe)
    }

    /// How the rows of `side_rows` become windows of `side`, if they do.
    fn side_window(
        &self,
        side_rows: &Table,
        side: &[String],
        recipe: &Recipe,
    ) -> Result<Option<SideWindow>> {
        let Some(length) = self.side_window else { return Ok(None) };
        let columns = self.samples.key_columns();
        let categorical = recipe.settings.categorical.iter().flat_map(|list| list.split(','));
        let mut others: Vec<String> =
            categorical.filter_map(|name| side_rows.select(name).ok()).flatten().collect();
        others.extend(columns.names().filter_map(|name| side_rows.column(name).ok()));
        let wanted: Vec<String> =
            side.iter().filter(|&column| !others.contains(column)).cloned().collect();

        let window = Join::plan_windows(side_rows, &columns, &wanted, length)?;
        Ok(Some(window.with_limits(self.samples.read.max_gap, self.samples.side_max_age)))
    }

    fn window(&self) -> Option<WindowShape> {
        self.window.map(|length| WindowShape {
            length: length.get(),
            hop: self.hop.unwrap_or(length).get(),
        })
    }

    /// Where the sensors' columns are, if there are several. `table` holds the samples.
    fn sensor_logs(&self, table: &Table, group: Option<String>) -> Result<Option<SensorLogs>> {
        let names: Vec<String> = self.sensor.iter().map(|sensor| sensor.name.clone()).collect();
        let logs = self.samples.logs.read(&names, &self.samples.read)?;
        let lengths = by_position("--sensor-window", &self.sensor_window, &names)?;
        let mut sensors = Vec::new();
        for ((Named { name, value: list }, log), length) in
            self.sensor.iter().zip(&logs).zip(lengths)
        {
            let mut sensor = SensorColumns::new(name, log.as_ref().unwrap_or(table).select(list)?);
            sensor.window = match length {
                None => self.window(),
                Some(0) => None,
                Some(&length) => {
                    Some(WindowShape { length, hop: self.hop.map_or(length, usize::from) })
                }
            };
            sensor.max_gap = self.samples.read.max_gap;
            sensors.push(sensor);
        }
        let joining = Joining {
            columns: self.samples.key_columns(),
            group,
            max_age: self.samples.side_max_age,
        };
        (!sensors.is_empty()).then(|| SensorLogs::for_training(&sensors, logs, joining)).transpose()
    }

    /// The task, and the way to read more tables like its own. `recipe` gains what the rows show.
    pub(crate) fn task(&self, recipe: &mut Recipe) -> Result<(Task, SampleReader<'_>)> {
        let mut samples = self.samples.samples()?;
        let table = Table::read_with(&self.data, &self.samples.read)?;
        let column =
            |name: &Option<String>| name.as_deref().map(|name| table.column(name)).transpose();
        let label = column(&self.label)?.or(column(&self.target)?).unwrap_or_default();
        let group = column(&self.group)?;
        let weight = column(&self.samples.weight)?;
        samples.sensors = self.sensor_logs(&table, group.clone())?;
        let x = match &samples.sensors {
            Some(logs) => logs.sensors().into_iter().flat_map(|sensor| sensor.columns).collect(),
            None => table.select(self.x.as_deref().unwrap_or_default())?,
        };
        let side_rows = samples.side_rows.as_ref().unwrap_or(&table);
        let side = match &self.side {
            Some(list) => side_rows.select(list)?,
            None if samples.side_rows.is_some() => {
                return Err(BadInput("--side-data needs --side, to name its columns".into()).into());
            }
            None => Vec::new(),
        };
        samples.side_window = self.side_window(side_rows, &side, recipe)?;
        if let (Some(length), None) = (self.window, self.side_window) {
            let join = samples.join(&table)?;
            suggest_side_window(
                &table,
                join.as_ref(),
                &self.samples.key_columns(),
                &side,
                length.get(),
            );
        }

        let mut window = self.window();
        let max_gap = self.samples.read.max_gap;
        samples.cutting = window.filter(|_| samples.sensors.is_none()).map(|shape| Cutting::Anew {
            shape,
            columns: x.clone(),
            group: group.clone(),
            max_gap,
        });
        let table = samples.prepare(table)?;
        recipe.max_gap = samples.max_gap();
        if let Some(logs) = &samples.sensors {
            recipe.sensors = logs.sensors();
            // The split keeps the longest windows apart.
            window = recipe
                .sensors
                .iter()
                .filter_map(|sensor| sensor.window)
                .max_by_key(|shape| shape.length.div_ceil(shape.hop));
        }
        recipe.side_window.clone_from(&samples.side_window);
        let validation = match self.validation.as_deref().map(|text| (text, text.parse())) {
            None => Validation::Fraction(None),
            Some((_, Ok(fraction))) => Validation::Fraction(Some(fraction)),
            Some((path, Err(_))) => Validation::Table(samples.read(Path::new(path))?),
        };
        Ok((Task { table, x, side, label, group, weight, window, validation }, samples))
    }
}
