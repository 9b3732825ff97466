//! The ways to the cloud. Each does the I/O that `decisions` asks for.

mod grpc;

pub(crate) use grpc::GrpcUplink;
