//! Sidewire's cloud service: side rows, inference and results.
//!
//! Imports run one way: `startup` → `transport` → `ingest` → `sides`, `bundles`, `access` → `store`.

mod access;
mod bundles;
mod error;
mod ingest;
mod metrics;
mod options;
mod sides;
#[cfg(test)]
mod simulation;
mod startup;
mod store;
mod transport;
mod watched;

pub use access::{Right, Scope, TokenRight, add_token, issue_token};
pub use options::Options;
pub use startup::run;
#[cfg(fuzzing)]
pub use store::fuzz_stored;
#[cfg(fuzzing)]
pub use transport::fuzz_tensors;
