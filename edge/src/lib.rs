//! Sidewire's device agent: input, spool and uplink.
//!
//! This crate is a part of the `sidewire` programs; its items are not a stable interface.

mod agent;
mod budget;
mod input;
mod intake;
mod metrics;
mod model;
mod offline;
mod options;
mod output;
mod spool;
mod uplink;

pub use agent::run;
pub use options::Options;

/// No lock here guards a state that a panic could leave half-changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
