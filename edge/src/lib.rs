//! Sidewire's device agent: input, spool and uplink.
//!
//! Imports run one way: `startup` → `route` → `intake`, `uplink` → `output` → `decisions` → `spool`.

// The cloud's simulation drives these. They are no part of this crate's interface, and can change.
#[doc(hidden)]
pub mod decisions;
mod intake;
mod metrics;
mod model;
mod options;
mod output;
mod route;
mod spool;
mod startup;
mod uplink;

pub use options::Options;
pub use startup::run;
