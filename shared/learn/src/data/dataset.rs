//! Everything that is known about a task before any network is trained.

use std::collections::BTreeSet;

use sidewire_data::{Columns, Record, SideWindow, Table};
use sidewire_model::Schema;

use super::{
    columns::Hints,
    condenser::Condenser,
    encoding::{EncodedRows, Labelled},
    expected::learn_expected,
    labels::numeric_target,
    measured::{advice_for_a_measurement, x_follows_the_numbers},
    rows::Rows,
    sensors::{SensorData, complete_records},
    sounds::SoundHints,
    split::Split,
    task::{Task, Validation},
};
use crate::{
    error::{Error, Result},
    export::Backbone,
    settings::Recipe,
    target::{Calibrator, Target, Truth},
};

/// A class with fewer rows draws a warning.
const RARE: f64 = 10.0;
/// The manifest's figures are taken on at most this many held-out rows.
const SCORED_ROWS: usize = 20_000;

pub(crate) struct Dataset {
    /// There is at least one.
    pub(crate) sensors: Vec<SensorData>,
    pub(crate) side: Condenser,
    pub(crate) target: Target,
    pub(crate) side_window: Option<SideWindow>,
    /// The column that keeps the windows of X or of S apart, if there are windows.
    pub(crate) window_key: Option<String>,
    /// The task's rows, then those of a validation file, then the test rows.
    pub(crate) rows: EncodedRows,
    pub(crate) split: Split,
    /// A sweep's test rows. No stage trains or decides on them.
    pub(crate) test: Rows,
    /// The held-out rows and the test rows as they were read, since a bundle is measured on those.
    pub(crate) held_out_records: Kept,
    pub(crate) test_records: Kept,
}

/// A copy of some records, with their answers.
pub(crate) struct Kept {
    records: Vec<Record>,
    truth: Truth,
}

impl Kept {
    pub(crate) fn labelled(&self) -> Labelled<'_> {
        Labelled { records: self.records.iter().collect(), truth: self.truth.clone() }
    }
}

fn hints(task: &Task, recipe: &Recipe) -> Result<Hints> {
    let named = task.x.iter().chain(&task.side).chain([&task.label]);
    let named = Columns::new(named.collect::<BTreeSet<_>>());
    let select = |list: &str| named.select(list, "--x and --side");
    let vectors = recipe.vector.as_deref().map_or(Ok(Vec::new()), select)?;
    Ok(Hints {
        time: recipe.time.clone(),
        sounds: Some(SoundHints { rate: recipe.sample_rate, clip: recipe.clip, vectors }),
        ..Hints::new(&recipe.settings, select)?
    })
}

fn side_schema(
    task: &Task,
    own: &Labelled<'_>,
    mut hints: Hints,
    recipe: &Recipe,
) -> Result<Schema> {
    let channels = recipe.side_window.iter().flat_map(SideWindow::channels);
    hints.readings = channels.map(|channel| channel.column.clone()).collect();
    hints.schema(&own.sides(), &task.side)
}

impl Dataset {
    pub(crate) fn new(
        task: &Task,
        test: Option<&Table>,
        recipe: &Recipe,
        backbone: Option<&Backbone>,
    ) -> Result<Self> {
        task.check_roles()?;
        let hints = hints(task, recipe)?;
        let column = task.table.column(&task.label)?;
        let all = complete_records(&task.table, &recipe.sensors)?;
        let target = if recipe.is_numeric {
            numeric_target(&all, &column, &task.table.name)?
        } else {
            hints.class_target(&all, &column, &task.table.name)?
        };
        let weight = task.weight.as_deref();
        let labelled = |table| {
            Labelled::among(&complete_records(table, &recipe.sensors)?, table, &target, weight)
        };
        let own = Labelled::among(&all, &task.table, &target, weight)?;
        let may_be_measured = !recipe.is_numeric && !hints.names_as_categorical(&column);
        let side = Condenser::new(side_schema(task, &own, hints.clone(), recipe)?)?;
        let mut sensors = SensorData::learn(task, recipe, &own.records, hints, backbone)?;

        let mut rows = EncodedRows::default();
        let own_rows = rows.append(&own, &sensors, &side)?;
        let classes = target.labels.values();
        let follows = |x: &Vec<f32>| x_follows_the_numbers(classes, &rows.truth.labels, x);
        if may_be_measured && rows.x.iter().any(follows) {
            let place = format!("{}, column {column:?}", task.table.name);
            return Err(Error::data(place, advice_for_a_measurement(&column, classes.len())));
        }
        warn_of_rare_classes(&own.truth, &target);

        let mut records = own.records;
        let split = match &task.validation {
            Validation::Fraction(fraction) => {
                Split::within(task, recipe, *fraction, &records, &rows, &sensors)?
            }
            Validation::Table(table) => {
                let given = labelled(table)?;
                let added = rows.append(&given, &sensors, &side)?;
                records.extend(given.records);
                let known = added.partition(|row| target.is_known(rows.truth.labels[row])).held;
                Split::given(own_rows.clone(), known, &table.name)
            }
        };
        if split.train.indices.len() < 2 || split.held_out.indices.is_empty() {
            let cause = "there are too few rows to train on some and validate on others";
            return Err(Error::data(&task.table.name, cause));
        }
        let mut test_rows = Rows::default();
        if let Some(test) = test.map(labelled).transpose()? {
            test_rows = rows.append(&test, &sensors, &side)?;
            records.extend(test.records);
        }

        for (sensor, x) in sensors.iter_mut().zip(&rows.x) {
            learn_expected(&mut sensor.x, x, &own_rows);
        }
        let keep = |chosen: &Rows| Kept {
            records: chosen.indices.iter().map(|&row| records[row].clone()).collect(),
            truth: rows.truth_of(chosen),
        };
        Ok(Self {
            held_out_records: keep(&split.held_out.thinned(SCORED_ROWS)),
            test_records: keep(&test_rows),
            sensors,
            side,
            target,
            side_window: recipe.side_window.clone(),
            window_key: recipe
                .key
                .clone()
                .filter(|_| task.window.is_some() || recipe.side_window.is_some()),
            rows,
            split,
            test: test_rows,
        })
    }

    /// What a network should give for `rows`.
    pub(crate) fn truth(&self, rows: &[usize]) -> Vec<f32> {
        self.target.distributions(&self.rows.truth, rows)
    }

    pub(crate) fn calibrator(&self, rows: &Rows) -> Calibrator {
        // Weights that sum to less than the rows are shares, not counts.
        let scale = rows.samples() / rows.total();
        Calibrator {
            truth: self.truth(&rows.indices),
            weights: rows.weights.iter().map(|weight| weight * scale).collect(),
            classes: self.target.outputs(),
        }
    }
}

fn warn_of_rare_classes(truth: &Truth, target: &Target) {
    if target.number.is_some() {
        return;
    }
    let mut counts = vec![0.0; target.outputs()];
    for (&label, weight) in truth.labels.iter().zip(&truth.weights) {
        counts[label as usize] += weight.max(1.0);
    }
    let mut rare = target.labels.values().iter().zip(counts).filter(|(_, count)| *count < RARE);
    if let Some((label, count)) = rare.next() {
        let others = rare.count();
        tracing::warn!(
            "the class {label:?} is very rare, with {count} rows ({others} others have under \
             {RARE}), and will be learnt badly"
        );
    }
}
