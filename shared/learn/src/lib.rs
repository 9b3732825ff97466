//! Objectives, networks, training, export, sweeps and analysis.
//!
//! [`train`] turns a [`Task`] into a bundle. [`Nesting`] is the H-score family itself.

mod analysis;
mod blend;
mod classifier;
mod columns;
mod error;
mod evaluate;
mod fit;
mod front;
mod hscore;
mod linear;
mod modes;
mod nn;
mod onnx;
mod paper;
mod refined;
mod report;
mod rows;
mod settings;
mod study;
mod sweep;
mod task;
mod teacher;
mod tower;

pub use analysis::{
    Analysis, Category, ChiSquared, Coordinates, Estimator, Exact, Function, Information, Question,
};
pub use error::{Error, Result};
pub use evaluate::evaluate;
pub use hscore::Nesting;
pub use report::TextTable;
pub use settings::{LetterCase, Settings};
pub use study::{train, train_beside_x_alone};
pub use sweep::{Meter, Method, Plan, Summary, sweep};
pub use task::{Task, Validation};
