//! The ways in. Each turns a request into the core's own types, and `guard` gives its right.

mod body;
mod failure;
mod frames;
mod grpc;
mod guard;
mod infer;
mod listener;
mod mqtt;
mod oip;
mod plots;
mod policy;
mod query;
mod routes;
mod status;
mod tls;

pub(crate) use frames::{FrameRoutes, Ports};
pub(crate) use grpc::{FeedbackService, SidewireService, Streams};
pub(crate) use guard::Guard;
pub(crate) use infer::{Answering, Readiness};
pub(crate) use listener::{ConnectionLimits, Listener};
pub(crate) use mqtt::{MqttLink, MqttSettings};
#[cfg(fuzzing)]
pub use oip::fuzz_tensors;
pub(crate) use routes::{HealthReport, Routers};
pub(crate) use status::Status;
pub(crate) use tls::{Tls, TlsFiles};
