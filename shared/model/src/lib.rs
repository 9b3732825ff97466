//! The bundle: schema, ONNX runtimes, encoder, code packing and decoder.
//!
//! `eval`, `predict`, the edge and the cloud all run a bundle through [`Encoder`] and
//! [`Decoder`], so the accuracy that a user measures is the accuracy that they deploy.

mod bundle;
mod code;
mod decoder;
mod encoder;
mod error;
mod expected;
mod files;
mod id;
mod line;
mod manifest;
mod numeric;
mod runtime;
mod schema;
mod sensors;

// The programs share these. They are no part of this crate's interface, and can change.
#[doc(hidden)]
pub mod drift;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
pub mod packing;

pub use bundle::{Bundle, Graphs, Half};
#[doc(hidden)]
pub use bundle::{CloudGraphs, SensorFiles};
pub use code::{Bits, Code, Quantiser, Rung, RungChoice, RungOptions};
pub use decoder::{CodeHead, Decoder, Posterior, SideTable};
pub use encoder::Encoder;
pub use error::{Error, Result};
pub use expected::Expected;
pub use frame::FrameOptions;
pub use id::{BundleId, EncoderId};
pub use line::{Basis, Probabilities, Remarks, ResultLine, Suspect};
pub use manifest::{
    Description, Details, Manifest, Objective, Refitted, RungScore, Scores, TrainingObjective,
};
pub use numeric::{Errors, Estimate, Knot, Knots, Numeric, RungError, Tails};
pub use runtime::{Graph, Runtime, RuntimeKind, RuntimeOptions};
pub use schema::{Field, Kind, Schema};
pub use sensors::{Sensor, SensorSet};
