//! What Sidewire's programs share: connections, logs, signals and exit status.
//!
//! This crate is a part of the `sidewire` programs; its items are not a stable interface.

mod backoff;
mod client;
mod counted;
mod metrics;
mod program;

pub use backoff::Backoff;
pub use client::{Client, CloudOptions, Connector, Failure, basis, files};
pub use counted::{Counted, Traffic};
pub use metrics::{Latency, metrics_page};
pub use program::{
    BadInput, LogOptions, allow_many_sockets, read_toml, run, shutdown_signal, threads,
};

/// Clocks that differ by more than this many milliseconds are reported.
pub const CLOCK_TOLERANCE: u64 = 60_000;
