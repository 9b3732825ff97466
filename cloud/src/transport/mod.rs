//! The ways in. Each turns a request into the core's own types, and `guard` gives its right.

mod body;
mod failure;
mod grpc;
mod guard;
mod infer;
mod listener;
mod oip;
mod routes;
mod status;
mod tls;

pub(crate) use grpc::{SidewireService, Streams};
pub(crate) use guard::Guard;
pub(crate) use infer::{Answering, Readiness};
pub(crate) use listener::{ConnectionLimits, Listener};
#[cfg(fuzzing)]
pub use oip::fuzz_tensors;
pub(crate) use routes::{HealthReport, Routers};
pub(crate) use status::Status;
pub(crate) use tls::{Tls, TlsFiles};
