//! Sidewire's cloud service: side rows, inference and results.
//!
//! This crate is a part of the `sidewire` programs; its items are not a stable interface.

mod access;
mod cloud;
mod engine;
mod error;
mod fleet;
mod grpc;
mod listener;
mod metrics;
mod oip;
mod options;
mod registry;
mod rest;
mod routes;
mod sides;
mod status;
mod store;
mod stream;
mod tls;
mod tokens;
mod unary;
mod upkeep;
mod writer;

pub use cloud::run;
pub use options::Options;
pub use tokens::{Right, issue_token};

use error::{Error, Result};

/// No lock here guards a state that a panic could leave half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
