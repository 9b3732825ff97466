//! The Open Inference Protocol, version 2, over gRPC and REST.
//!
//! The model `sidewire` is the current bundle. A bundle's id is both a model and a version.

mod grpc;
mod rest;
mod tensors;

pub(super) use grpc::InferenceService;
#[cfg(fuzzing)]
pub use rest::fuzz_tensors;
pub(super) use rest::{inference_routes, probe_routes};
