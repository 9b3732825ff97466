//! `--objective paper`: the paper's nested H-score, and its inference rule.

pub(super) mod modes;
mod rule;

pub(crate) use modes::PaperModes;
