//! Trained networks as plain numbers, and their ONNX and C forms.

mod backbone;
mod builder;
mod c;
mod correction;
mod heads;
mod joint_head;
mod listener;
mod log_mel;
mod network;
mod onnx;
mod trend;
mod weights;
mod window;

pub(crate) use backbone::Backbone;
pub(crate) use builder::Builder;
pub use c::{CLibrary, COptions};
pub(crate) use correction::{CorrectedHead, FLOOR};
pub(crate) use heads::{FactoredTable, LinearHead, RefinedHead, RungWeights};
pub(crate) use joint_head::{JointHead, SensorHead};
pub(crate) use listener::{Listener, TimeConvolution};
pub(crate) use log_mel::LogMel;
pub(crate) use network::{Activation, Convolution, Layer, Network, Standardise};
pub(crate) use onnx::Port;
pub(crate) use trend::Trend;
pub(crate) use weights::{Entries, Weights};
pub(crate) use window::Window;
