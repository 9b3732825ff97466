//! Sidewire's gRPC protocol, and the Open Inference Protocol.

mod codec;
mod samples;

pub use samples::{BATCH_SAMPLES, Samples};

/// The package `sidewire.v1`.
#[allow(missing_docs)]
pub mod v1 {
    tonic::include_proto!("sidewire.v1");
}

/// The Open Inference Protocol, version 2.
#[allow(missing_docs)]
pub mod inference {
    tonic::include_proto!("inference");
}

/// Both packages as an encoded `FileDescriptorSet`.
pub const DESCRIPTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptor.bin"));
