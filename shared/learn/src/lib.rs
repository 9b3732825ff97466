//! Objectives, networks, training, export, sweeps and analysis.
//!
//! [`train`] turns a [`Task`] into a bundle. [`Nesting`] is the H-score family itself.
//! This crate is a part of the `sidewire` programs; its items are not a stable interface.

mod blend;
mod classifier;
mod columns;
mod error;
mod evaluate;
mod fit;
mod front;
mod hscore;
mod modes;
mod nn;
mod onnx;
mod paper;
mod refined;
mod rows;
mod settings;
mod study;
mod task;
mod teacher;
mod tower;

pub use error::{Error, Result};
pub use evaluate::evaluate;
pub use hscore::Nesting;
pub use settings::{LetterCase, Settings};
pub use study::train;
pub use task::{Task, Validation};
