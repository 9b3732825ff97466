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
mod id;
mod line;
mod manifest;
mod numeric;
mod runtime;
mod schema;

pub use bundle::{Bundle, Graphs, Half};
pub use code::{Bits, Code, Quantiser, Rung, RungChoice, RungOptions};
pub use decoder::{CodeHead, Decoder, Posterior, SideTable};
pub use encoder::Encoder;
pub use error::{Error, Result};
pub use expected::Expected;
pub use id::{BundleId, EncoderId};
pub use line::{Basis, Probabilities, Remarks, ResultLine, Suspect};
pub use manifest::{
    Description, Details, Manifest, Objective, RungScore, Scores, TrainingObjective,
};
pub use numeric::{Errors, Estimate, Knot, Knots, Numeric, RungError, Tails};
pub use runtime::{Graph, Runtime, RuntimeKind, RuntimeOptions};
pub use schema::{Field, Kind, Schema};
