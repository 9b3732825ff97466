//! From a table and column names to encoded rows, split for training.

use rand::SeedableRng;
use sidewire_data::{Record, Table, Tally, Vocabulary, WindowShape};
use sidewire_model::{Objective, Schema};

use crate::{Error, Result, Settings, columns::Hints, front::Backbone, nn::Rng, rows::Rows};

/// The rows that choose settings, stop training and calibrate.
#[derive(Debug, Clone)]
pub enum Validation {
    /// A share of the training rows, by default 0.1 for `refined` and 0.2 for `paper`.
    Fraction(Option<f64>),
    /// Rows of their own, which are never trained on.
    Table(Table),
}

/// Labelled rows, and the part that each column plays.
#[derive(Debug, Clone)]
pub struct Task {
    /// The rows. S is read from a record's joined side row, if it has one.
    pub table: Table,
    /// The columns of X.
    pub x: Vec<String>,
    /// The columns of S. Without any, training uses the plain H-score.
    pub side: Vec<String>,
    /// The column of labels.
    pub label: String,
    /// A column whose values are each kept on one side of the split.
    pub group: Option<String>,
    /// A column of counts.
    pub weight: Option<String>,
    /// How the table's rows were cut from readings, if they were.
    pub window: Option<WindowShape>,
    /// The held-out rows.
    pub validation: Validation,
}

/// Encoded rows of X and S with their labels.
#[derive(Debug, Clone, Default)]
pub(crate) struct Labelled {
    pub(crate) x: Vec<f32>,
    pub(crate) side: Vec<f32>,
    /// A label that training never saw has the position past the last.
    pub(crate) labels: Vec<u32>,
    pub(crate) weights: Vec<f64>,
}

impl Labelled {
    /// Adds `more` at the end, and returns where its rows now are.
    pub(crate) fn append(&mut self, more: Self) -> Rows {
        let added = (self.labels.len()..).zip(more.weights.iter().copied()).collect();
        self.x.extend(more.x);
        self.side.extend(more.side);
        self.labels.extend(more.labels);
        self.weights.extend(more.weights);
        added
    }

    pub(crate) fn select(&self, rows: &Rows) -> Self {
        let take = |values: &[f32]| {
            let width = values.len() / self.labels.len();
            rows.indices.iter().flat_map(|row| &values[row * width..][..width]).copied().collect()
        };
        let labels = rows.indices.iter().map(|&row| self.labels[row]).collect();
        Self { x: take(&self.x), side: take(&self.side), labels, weights: rows.weights.clone() }
    }
}

/// The records that have a label. The others are left out, with a warning.
fn with_labels<'a>(table: &'a Table, label: &str) -> Result<Vec<&'a Record>> {
    let label = table.column(label)?;
    let mut kept = Vec::with_capacity(table.records.len());
    for record in &table.records {
        kept.extend(record.optional_cell(&label)?.text()?.map(|_| record));
    }
    match table.records.len() - kept.len() {
        0 => {}
        _ if kept.is_empty() => {
            return Err(Error::data(&table.name, format!("no row has a label in {label:?}")));
        }
        some => tracing::warn!("{}: {some} rows have no label, and are left out", table.name),
    }
    Ok(kept)
}

/// How to read a table's rows.
pub(crate) struct Layout<'a> {
    pub(crate) x: &'a Schema,
    pub(crate) side: &'a Schema,
    pub(crate) label: &'a str,
    pub(crate) labels: &'a Vocabulary,
    pub(crate) weight: Option<&'a str>,
}

impl Layout<'_> {
    pub(crate) fn encode(&self, table: &Table) -> Result<Labelled> {
        self.encode_records(&with_labels(table, self.label)?, &table.name)
    }

    fn encode_records(&self, records: &[&Record], place: &str) -> Result<Labelled> {
        let mut rows = Labelled {
            x: self.x.encode_all(records.iter().copied())?,
            side: self.side.encode_all(records.iter().map(|record| record.side()))?,
            ..Labelled::default()
        };
        let mut unseen = Vec::new();
        for record in records {
            let label = record.cell(self.label)?.text()?.unwrap_or_default();
            let position = self.labels.position(&label);
            unseen.extend(position.is_none().then_some(label));
            rows.labels.push(position.unwrap_or(self.labels.values().len()) as u32);
            rows.weights.push(self.weight.map_or(Ok(1.0), |column| record.cell(column)?.count())?);
        }
        if let Some(example) = unseen.first() {
            let count = unseen.len();
            tracing::warn!(
                "{place}: {count} rows have a label never seen in training, such as {example:?}. They count as wrong"
            );
        }
        if rows.weights.iter().all(|&weight| weight == 0.0) {
            return Err(Error::data(place, "every count is 0"));
        }
        Ok(rows)
    }
}

/// A task's rows as numbers.
pub(crate) struct Encoded {
    pub(crate) x: Schema,
    pub(crate) side: Schema,
    pub(crate) labels: Vocabulary,
    pub(crate) rows: Labelled,
    pub(crate) train: Rows,
    pub(crate) held_out: Rows,
    /// The held-out rows came from the training table, so the last steps may train on them.
    pub(crate) may_finish: bool,
}

impl Task {
    pub(crate) fn encode(
        &self,
        settings: &Settings,
        backbone: Option<&Backbone>,
    ) -> Result<Encoded> {
        self.check_roles()?;
        let records = with_labels(&self.table, &self.label)?;
        let sides: Vec<&Record> = records.iter().map(|record| record.side()).collect();
        let inputs = sidewire_data::Columns::new(
            self.x.iter().chain(self.side.iter().filter(|name| !self.x.contains(name))),
        );
        let hints = Hints::new(settings, |list| inputs.select(list, "--x and --side"))?;
        let labels = hints.labels(&records, &self.label, &self.table.name)?;
        let side = hints.schema(&sides, &self.side)?;
        let readings = if self.window.is_some() { self.x.clone() } else { Vec::new() };
        let image_shape = backbone.and_then(Backbone::image_shape);
        let x = Hints { readings, image_shape, ..hints }.schema(&records, &self.x)?;

        let layout = Layout {
            x: &x,
            side: &side,
            label: &self.label,
            labels: &labels,
            weight: self.weight.as_deref(),
        };
        let mut rows = layout.encode_records(&records, &self.table.name)?;
        warn_of_rare_classes(&rows, &labels);
        let all: Rows = rows.weights.iter().copied().enumerate().collect();
        let (train, held_out) = match &self.validation {
            Validation::Fraction(fraction) => {
                let usual = if settings.objective == Objective::Paper { 0.2 } else { 0.1 };
                self.split(&all, &records, &rows.labels, fraction.unwrap_or(usual), settings.seed)?
            }
            Validation::Table(table) => {
                let own = rows.append(layout.encode(table)?);
                let (held, _) =
                    own.partition(|row| rows.labels[row] as usize == labels.values().len());
                (all, held)
            }
        };
        if train.indices.len() < 2 || held_out.indices.is_empty() {
            return Err(Error::data(
                &self.table.name,
                "there are too few rows to train on some and validate on others",
            ));
        }
        let may_finish = matches!(self.validation, Validation::Fraction(_));
        Ok(Encoded { x, side, labels, rows, train, held_out, may_finish })
    }

    fn check_roles(&self) -> Result<()> {
        let inputs = || self.x.iter().chain(&self.side);
        if inputs().any(|column| *column == self.label) {
            tracing::warn!(
                "the label {:?} is among the inputs, so the accuracy will mean nothing. Leave it out of --x and --side",
                self.label
            );
        }
        for (flag, column) in [("--group", &self.group), ("--weight", &self.weight)] {
            if let Some(column) = column
                && inputs().any(|input| input == column)
            {
                tracing::warn!("the {flag} column {column:?} is also among the inputs");
            }
        }
        if self.x.is_empty() {
            return Err(Error::Setting("--x names no column".into()));
        }
        Ok(())
    }

    fn split(
        &self,
        all: &Rows,
        records: &[&Record],
        labels: &[u32],
        fraction: f64,
        seed: u64,
    ) -> Result<(Rows, Rows)> {
        if !(fraction > 0.0 && fraction < 1.0) {
            return Err(Error::Setting(format!(
                "--validation is {fraction}, but must be between 0 and 1"
            )));
        }
        let rng = &mut Rng::seed_from_u64(seed);
        let Some(column) = &self.group else {
            return Ok(match self.weight {
                Some(_) => all.split_counts(fraction, rng),
                None => all.split_classes(labels, fraction, rng),
            });
        };
        let names = records.iter().map(|record| record.cell(column)?.category());
        let names = names.collect::<Result<Vec<_>, _>>()?;
        let mut tally = Tally::default();
        names.iter().for_each(|name| tally.add(name));
        let known = tally.vocabulary(true, 1);
        if known.values().len() < 2 {
            return Err(Error::data(
                &self.table.name,
                format!("--group {column} has one value, and a split needs two"),
            ));
        }
        let groups: Vec<usize> = names.iter().filter_map(|name| known.position(name)).collect();
        Ok(all.split_groups(&groups, fraction, rng))
    }
}

fn warn_of_rare_classes(rows: &Labelled, labels: &Vocabulary) {
    let mut counts = vec![0.0; labels.values().len()];
    rows.labels
        .iter()
        .zip(&rows.weights)
        .for_each(|(&label, weight)| counts[label as usize] += weight.max(1.0));
    let rare: Vec<_> =
        labels.values().iter().zip(counts).filter(|(_, count)| *count < 10.0).collect();
    if let Some((label, count)) = rare.first() {
        let others = rare.len() - 1;
        tracing::warn!(
            "the class {label:?} is very rare, with {count} rows ({others} others have under 10), and will be learnt badly"
        );
    }
}
