//! Trained networks as plain numbers, and their ONNX form.

mod backbone;
mod builder;
mod heads;
mod network;
mod onnx;
mod window;

pub(crate) use backbone::Backbone;
pub(crate) use builder::Builder;
pub(crate) use heads::{FactoredTable, LinearHead, RefinedHead, RungWeights};
pub(crate) use network::{Activation, Convolution, Layer, Network, Weights};
pub(crate) use onnx::Port;
pub(crate) use window::Window;
