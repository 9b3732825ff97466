//! The edge and the cloud, as separate processes on real sockets.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[path = "../support/mod.rs"]
mod support;

mod compatibility;
mod connections;
mod copies;
mod deploy;
mod drift;
mod exports;
mod faults;
mod following;
mod frames;
mod frugal;
mod grpc;
mod labels;
mod limits;
mod manual;
mod mosquitto;
mod mqtt;
mod numbers;
mod pcm;
mod postgres;
mod radio;
mod redis;
mod refit;
mod relay;
mod rollouts;
mod security;
mod sensors;
mod serving;
mod side_windows;
mod spool;
mod status;
mod stopping;
mod stores;
