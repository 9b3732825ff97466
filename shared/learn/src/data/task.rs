//! What to learn, from which table.

use sidewire_data::{Table, WindowShape};

use crate::error::{Error, Result};

/// The rows that choose settings, stop training and calibrate.
#[derive(Debug, Clone)]
pub enum Validation {
    /// A share of the training rows, by default 0.1. It is 0.2 for `paper`, and for
    /// stretches of time.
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

impl Task {
    pub(super) fn check_roles(&self) -> Result<()> {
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
}
