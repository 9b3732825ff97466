//! Everything that is known about a task before any network is trained.

use std::{collections::BTreeSet, time::Duration};

use sidewire_data::{Columns, Record, Table, WindowShape};
use sidewire_model::Schema;

use super::{
    columns::Hints,
    encoding::{EncodedRows, Encoding, with_labels},
    expected::learn_expected,
    rows::Rows,
    split::Split,
    task::{Task, Validation},
};
use crate::{
    error::{Error, Result},
    export::Backbone,
    settings::Recipe,
    target::{Calibrator, Outcome, Target},
};

/// A class with fewer rows draws a warning.
const RARE: f64 = 10.0;

pub(crate) struct Dataset {
    pub(crate) x: Schema,
    pub(crate) side: Schema,
    pub(crate) target: Target,
    pub(crate) window: Option<WindowShape>,
    pub(crate) max_gap: Option<Duration>,
    /// The task's rows, then those of a validation file, then the test rows.
    pub(crate) rows: EncodedRows,
    pub(crate) split: Split,
    /// A sweep's test rows. No stage trains or decides on them.
    pub(crate) test: Rows,
}

impl Dataset {
    pub(crate) fn new(
        task: &Task,
        test: Option<&Table>,
        recipe: &Recipe,
        backbone: Option<&Backbone>,
    ) -> Result<Self> {
        task.check_roles()?;
        let records = with_labels(&task.table, &task.label)?;
        let sides: Vec<&Record> = records.iter().map(|record| record.side()).collect();

        let named = task.x.iter().chain(&task.side).chain([&task.label]);
        let named = Columns::new(named.collect::<BTreeSet<_>>());
        let mut hints = Hints::new(&recipe.settings, |list| named.select(list, "--x and --side"))?;
        hints.time.clone_from(&recipe.time);
        let classes = hints.labels(&records, &task.label, &task.table.name)?;
        let target = Target { column: task.label.clone(), classes };
        let side = hints.schema(&sides, &task.side)?;
        let readings = if task.window.is_some() { task.x.clone() } else { Vec::new() };
        let image_shape = backbone.and_then(Backbone::image_shape);
        let mut x = Hints { readings, image_shape, ..hints }.schema(&records, &task.x)?;

        let encoding =
            Encoding { x: &x, side: &side, target: &target, weight: task.weight.as_deref() };
        let mut rows = encoding.encode_records(&records, &task.table.name)?;
        warn_of_rare_classes(&rows, &target);
        let own: Rows = rows.weights.iter().copied().enumerate().collect();
        let split = match &task.validation {
            Validation::Fraction(fraction) => {
                Split::within(task, recipe, *fraction, &records, &rows, &x)?
            }
            Validation::Table(table) => {
                let given = rows.append(encoding.encode(table)?);
                let known = given.partition(|row| target.is_known(rows.labels[row])).held;
                Split::given(own.clone(), known, &table.name)
            }
        };
        if split.train.indices.len() < 2 || split.held_out.indices.is_empty() {
            let cause = "there are too few rows to train on some and validate on others";
            return Err(Error::data(&task.table.name, cause));
        }
        let test = test.map(|table| encoding.encode(table)).transpose()?;
        let test = test.map(|test| rows.append(test)).unwrap_or_default();

        learn_expected(&mut x, &rows.x, &own);
        Ok(Self {
            x,
            side,
            target,
            window: task.window,
            max_gap: recipe.max_gap,
            rows,
            split,
            test,
        })
    }

    /// What a network should give for `rows`.
    pub(crate) fn truth(&self, rows: &[usize]) -> Vec<f32> {
        self.target.distributions(&self.rows.labels_of(rows))
    }

    pub(crate) fn calibrator(&self, rows: &Rows) -> Calibrator {
        // Weights that sum to less than the rows are shares, not counts.
        let scale = rows.samples() / rows.total();
        let weights = rows.weights.iter().map(|weight| weight * scale).collect();
        self.target.calibrator(self.rows.labels_of(&rows.indices), weights)
    }

    /// How a network's `logits` for `rows` compare with their labels.
    pub(crate) fn outcome(&self, logits: Vec<f32>, rows: &Rows) -> Outcome {
        self.target.outcome(logits, &self.rows.labels_of(&rows.indices), &rows.weights)
    }
}

fn warn_of_rare_classes(rows: &EncodedRows, target: &Target) {
    let mut counts = vec![0.0; target.outputs()];
    for (&label, weight) in rows.labels.iter().zip(&rows.weights) {
        counts[label as usize] += weight.max(1.0);
    }
    let mut rare = target.classes.values().iter().zip(counts).filter(|(_, count)| *count < RARE);
    if let Some((label, count)) = rare.next() {
        let others = rare.count();
        tracing::warn!(
            "the class {label:?} is very rare, with {count} rows ({others} others have under \
             {RARE}), and will be learnt badly"
        );
    }
}
