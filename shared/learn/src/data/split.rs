//! Which rows are held out to choose settings, stop training and calibrate.

use rand::SeedableRng;
use sidewire_data::{KeyColumns, Record, Tally};
use sidewire_model::TrainingObjective;

use super::{
    encoding::EncodedRows,
    neighbours::neighbours_are_alike,
    rows::{Partition, Rows},
    sensors::SensorData,
    stretches::Timeline,
    task::Task,
};
use crate::{
    error::{Error, Result},
    layers::Rng,
    settings::Recipe,
};

/// `train` and `held_out` are apart, except that a row's count can be divided between them.
pub(crate) struct Split {
    pub(crate) train: Rows,
    pub(crate) held_out: Rows,
    /// Both, and any gap between them, if the last steps may train on the held-out rows.
    pub(crate) all: Option<Rows>,
    /// What was held out, in words that can follow "held out:".
    pub(crate) description: String,
}

impl Split {
    /// The held-out rows are those of the file `name`, and are never trained on.
    pub(super) fn given(train: Rows, held_out: Rows, name: &str) -> Self {
        Self { train, held_out, all: None, description: format!("the rows of {name}") }
    }

    /// Holds out a share of the task's own `records`, which `rows` encode: whole groups, or else
    /// stretches of time, or else rows at random.
    pub(super) fn within(
        task: &Task,
        recipe: &Recipe,
        fraction: Option<f64>,
        records: &[&Record],
        rows: &EncodedRows,
        sensors: &[SensorData],
    ) -> Result<Self> {
        let in_time = task.group.is_none() && (recipe.time.is_some() || task.window.is_some());
        // Rows close in time say less than as many at random, and so do the paper's noisy modes.
        let usual = if in_time || recipe.objective == TrainingObjective::Paper { 0.2 } else { 0.1 };
        let fraction = fraction.unwrap_or(usual);
        if !(fraction > 0.0 && fraction < 1.0) {
            let cause = format!("--validation is {fraction}, but must be between 0 and 1");
            return Err(Error::Setting(cause));
        }
        let all: Rows = rows.truth.weights.iter().copied().enumerate().collect();
        let rng = &mut Rng::seed_from_u64(recipe.settings.seed);
        // A split keeps every class on both sides. A number has none, and may well drift.
        let one_class = vec![0; rows.count()];
        let classes = if recipe.is_numeric { &one_class } else { &rows.truth.labels };

        if let Some(column) = &task.group {
            return Self::by_group(&all, records, column, fraction, &task.table.name, rng);
        }
        if in_time {
            let columns = KeyColumns { key: recipe.key.clone(), time: recipe.time.clone() };
            let timeline =
                Timeline::new(records, &columns, task.window, recipe.side_window.as_ref())?;
            let (Partition { kept, held }, description) =
                timeline.hold_out(&all, classes, fraction, rng);
            return Ok(Self { train: kept, held_out: held, all: Some(all), description });
        }
        if task.weight.is_some() {
            let description = format!("{:.0}% of each row's count, at random", 100.0 * fraction);
            return Ok(Self::of(all.split_counts(fraction, rng), description));
        }
        if sensors
            .iter()
            .zip(&rows.x)
            .any(|(sensor, x)| neighbours_are_alike(&sensor.x.condensed, x, classes))
        {
            tracing::warn!(
                "{}: neighbouring rows are far more alike than random ones, as in a log, so \
                 validation on random rows will flatter the model. Pass --time COL to hold out \
                 stretches of time, or --group COL",
                task.table.name
            );
        }
        let whole = if recipe.is_numeric { "the rows" } else { "each class" };
        let description = format!("{:.0}% of {whole}, at random", 100.0 * fraction);
        Ok(Self::of(all.split_classes(classes, fraction, rng), description))
    }

    fn of(Partition { kept, held }: Partition, description: String) -> Self {
        let all = kept.iter().chain(held.iter()).collect();
        Self { train: kept, held_out: held, all: Some(all), description }
    }

    fn by_group(
        all: &Rows,
        records: &[&Record],
        column: &str,
        fraction: f64,
        place: &str,
        rng: &mut Rng,
    ) -> Result<Self> {
        let names = records.iter().map(|record| record.cell(column)?.category());
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let mut tally = Tally::default();
        names.iter().for_each(|name| tally.add(name));
        let known = tally.vocabulary(true, 1);
        let count = known.values().len();
        if count < 2 {
            let cause = format!("--group {column} has one value, and a split needs two");
            return Err(Error::data(place, cause));
        }

        let groups: Vec<usize> = names.iter().filter_map(|name| known.position(name)).collect();
        let partition = all.split_groups(&groups, fraction, rng);
        let held: std::collections::HashSet<usize> =
            partition.held.indices.iter().map(|&row| groups[row]).collect();
        Ok(Self::of(partition, format!("{} of the {count} groups in {column:?}", held.len())))
    }
}
