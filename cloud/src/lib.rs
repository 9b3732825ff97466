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

/// Reads `body` as each kind of inference request. JSON ends at the first zero byte.
#[cfg(fuzzing)]
pub fn fuzz_tensors(body: &[u8]) {
    let rest = rest::read_request(body, body.iter().position(|&byte| byte == 0));
    for mut request in rest.into_iter().chain(prost::Message::decode(body)) {
        assert!(
            oip::read_call(&mut request).ok().is_none_or(|call| call.codes.len() % call.count == 0)
        );
    }
}

/// No lock here guards a state that a panic could leave half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
