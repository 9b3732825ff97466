//! What Sidewire's programs share: connections, logs, signals and exit status.

mod backoff;
mod client;
mod counted;
mod credentials;
mod metrics;
mod packed;
mod pipe;
mod program;
mod tls_advice;

pub use backoff::Backoff;
pub use client::{Client, CloudOptions, Connector, Failure, basis, files};
pub use counted::{Counted, Traffic};
pub use metrics::{Latency, metrics_page};
pub use program::{
    BadInput, LogOptions, allow_many_sockets, read_toml, run, shutdown_signal, threads,
};

// The programs share what follows. It is no part of this crate's interface, and can change.
#[doc(hidden)]
pub mod delivery;
#[doc(hidden)]
pub mod mqtt;
#[doc(hidden)]
pub mod wire;
#[doc(hidden)]
pub use {
    client::{Clients, Feedback},
    credentials::{TlsPaths, client_tls},
    pipe::{open_input, open_pcm},
    program::{Unfinished, lock, shutdown_or_hang_up},
    tls_advice::tls_advice,
};

/// Clocks that differ by more than this many milliseconds are reported.
pub const CLOCK_TOLERANCE: u64 = 60_000;
