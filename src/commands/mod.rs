//! One file for each subcommand.

pub(crate) mod analyze;
pub(crate) mod bench;
pub(crate) mod demo;
pub(crate) mod eval;
pub(crate) mod export;
pub(crate) mod inspect;
pub(crate) mod label;
pub(crate) mod monitor;
pub(crate) mod predict;
pub(crate) mod project;
pub(crate) mod refit;
pub(crate) mod results;
pub(crate) mod side;
pub(crate) mod sweep;
pub(crate) mod token;
pub(crate) mod train;
