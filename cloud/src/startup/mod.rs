//! The service's start, what runs beside its requests, and its shutdown.

mod reload;
mod serve;
mod upkeep;

pub use serve::run;
