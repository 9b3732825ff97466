//! `--objective paper`: the paper's nested H-score, and its inference rule.

mod modes;
mod rule;

pub(crate) use modes::PaperModes;
