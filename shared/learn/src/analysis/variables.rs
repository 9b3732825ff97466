//! Rows for the fitted methods: encoded, and split three ways.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use rand::SeedableRng;
use sidewire_data::{Record, Table, limits};
use sidewire_model::{Kind, Schema};

use super::{PEEK, Question, Roles, Technique, holds_categories};
use crate::{
    Error, Result, Settings,
    data::{Hints, Partition, Rows},
    extractors::{Front, Trends, View},
    layers::Rng,
};

const HELD_OUT: f64 = 0.2;
const VALIDATION: f64 = 0.1;
const FEWEST: f64 = 20.0;

/// X, S, or Y with S.
pub(super) struct Variable {
    pub(super) schema: Schema,
    pub(super) values: Vec<f32>,
    pub(super) view: View,
}

impl Variable {
    pub(super) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.schema.width()..][..self.schema.width()]
    }

    /// The distinct values, counted up to one more than the most dimensions.
    pub(super) fn states(&self, rows: &Rows) -> usize {
        let mut seen = HashSet::new();
        for &row in &rows.indices {
            if seen.insert(bits(self.row(row))) && seen.len() > limits::K {
                break;
            }
        }
        seen.len()
    }
}

pub(super) fn bits(row: &[f32]) -> Vec<u32> {
    row.iter().map(|value| value.to_bits()).collect()
}

pub(super) struct Variables {
    pub(super) x: Variable,
    pub(super) side: Option<Variable>,
    /// The columns of Y, then those of S.
    pub(super) y: Variable,
    pub(super) train: Rows,
    /// Stops the training.
    pub(super) validation: Rows,
    /// Used only for the figures.
    pub(super) test: Rows,
}

/// Holds out a share. Where few rows repeat, the repeats are copies and stay on one side. Where
/// most do, the variables are discrete, and repeats are separate samples.
fn split(rows: &Rows, copies: Option<&[usize]>, share: f64, rng: &mut Rng) -> Partition {
    match copies {
        Some(groups) => rows.split_groups(groups, share, rng),
        None => rows.split_counts(share, rng),
    }
}

fn copies(values: &[Vec<f32>; 3], count: usize) -> Option<Vec<usize>> {
    let mut first_seen = HashMap::new();
    let group = |row: usize| {
        let hash = |values: &Vec<f32>| {
            BuildHasherDefault::<DefaultHasher>::new()
                .hash_one(bits(&values[row * (values.len() / count)..][..values.len() / count]))
        };
        *first_seen.entry(values.each_ref().map(hash)).or_insert(row)
    };
    let groups: Vec<usize> = (0..count).map(group).collect();
    if (count / 2 + 1..count).contains(&first_seen.len()) {
        tracing::info!(
            "{} rows repeat another, and stay on its side of the split",
            count - first_seen.len()
        );
    }
    (2 * first_seen.len() > count).then_some(groups)
}

impl Variables {
    pub(super) fn new(
        question: &Question,
        method: Technique,
        table: Table,
        test: Option<Table>,
        [x, side, y]: Roles,
        settings: &Settings,
    ) -> Result<Self> {
        let records: Vec<&Record> = table.records.iter().collect();
        let mut hints = Hints::new(settings, |list| table.select(list))?;
        // A network can give each of a few whole numbers its own value, and so can a category.
        for columns in [&x, &side, &y]
            .into_iter()
            .filter(|columns| columns.len() == 1 && method != Technique::Cca)
        {
            hints.categorical.extend(
                holds_categories(&table.records[..records.len().min(10 * PEEK)], &columns[0])
                    .then(|| columns[0].clone()),
            );
        }
        let y_and_side: Vec<String> =
            y.iter().chain(side.iter().filter(|column| !y.contains(column))).cloned().collect();
        let schemas = [
            hints.schema(&records, &x)?,
            hints.schema(&records, &side)?,
            hints.schema(&records, &y_and_side)?,
        ];
        let every = || table.records.iter().chain(test.iter().flat_map(|test| &test.records));
        let values = [
            schemas[0].encode_all(every())?,
            schemas[1].encode_all(every())?,
            schemas[2].encode_all(every())?,
        ];
        let weight = |record: &Record| {
            question.weight.as_deref().map_or(Ok(1.0), |column| record.cell(column)?.count())
        };
        let weights = every().map(weight).collect::<Result<Vec<f64>, _>>()?;
        let place = table.name.clone();
        let own = records.len();
        let has_test = test.is_some();
        drop((table, test));

        let all: Rows = weights.iter().copied().enumerate().collect();
        let rng = &mut Rng::seed_from_u64(settings.seed);
        let copies = question.weight.is_none().then(|| copies(&values, weights.len())).flatten();
        let Partition { kept: rest, held: test } = if has_test {
            all.partition(|row| row >= own)
        } else {
            split(&all, copies.as_deref(), HELD_OUT, rng)
        };
        let Partition { kept: train, held: validation } =
            split(&rest, copies.as_deref(), VALIDATION, rng);
        if train.samples() < FEWEST || validation.samples() < 2.0 || test.samples() < 2.0 {
            return Err(Error::data(
                place,
                "there are too few rows to fit on some and test on others",
            ));
        }
        let variable = |schema: Schema, values: Vec<f32>| -> Result<Variable> {
            let front = Front {
                schema: &schema,
                values: &values,
                train: &train,
                labels: None,
                trends: Trends::Unused,
                pretrained: None,
            };
            let mut view = front.view()?;
            if matches!(method, Technique::Cca | Technique::Kcca) {
                for image in std::mem::take(&mut view.images) {
                    view.append(image.pixels, &train);
                }
            }
            Ok(Variable { schema, values, view })
        };
        let [x, side, y] = schemas;
        let [x_values, side_values, y_values] = values;
        let x = variable(x, x_values)?;
        let side = variable(side, side_values)?;
        let y = variable(y, y_values)?;
        for (variable, flag) in [(&x, "X"), (&y, "Y")] {
            if variable.states(&train) < 2 {
                let columns = variable.schema.columns().collect::<Vec<_>>().join(",");
                return Err(Error::data(
                    place,
                    format!("{flag} {columns:?} is constant, so there is nothing to analyse"),
                ));
            }
        }
        Ok(Self { x, side: question.side.is_some().then_some(side), y, train, validation, test })
    }

    /// Y's categories, if Y is one column of categories.
    pub(super) fn classes(&self) -> Option<&[String]> {
        let first = &self.y.schema.fields[0];
        let alone = self.y.schema.fields.len()
            == 1 + self.side.as_ref().map_or(0, |side| side.schema.fields.len());
        (alone && matches!(first.kind, Kind::Category { .. })).then(|| first.tokens())
    }

    /// The position of the row's class. One that training never saw is past the last.
    pub(super) fn class(&self, row: usize) -> usize {
        (self.y.row(row)[0] as usize).wrapping_sub(1)
    }
}
