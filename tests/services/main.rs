//! The edge and the cloud, as separate processes on real sockets.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[path = "../support/mod.rs"]
mod support;

mod compatibility;
mod connections;
mod copies;
mod deploy;
mod faults;
mod following;
mod grpc;
mod limits;
mod manual;
mod numbers;
mod pcm;
mod redis;
mod relay;
mod rollouts;
mod security;
mod serving;
mod side_windows;
mod spool;
mod status;
mod stopping;
mod stores;
