//! A network as a typed list of layers. Each layer turns one row of numbers into another.
//!
//! A bundle stores f's list as `layers.json`, so a name here is part of the bundle's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    backbone::Backbone, listener::Listener, log_mel::LogMel, trend::Trend, weights::Weights,
    window::Window,
};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activation {
    Linear,
    Relu,
    /// Slower, but its functions are smooth.
    Silu,
}

/// (x - centre) gain, kept within `reach` of 0. NaN becomes 0.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Standardise {
    /// The numbers in a row.
    pub(crate) width: usize,
    /// So many consecutive numbers share a centre and a gain. After the last, the first comes again.
    pub(crate) run: usize,
    pub(crate) centres: Vec<f32>,
    pub(crate) gains: Vec<f32>,
    pub(crate) reach: f32,
}

/// A padded 3 x 3 convolution and ReLU.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Convolution {
    /// Taps (row, column, channel) x filters.
    pub(crate) weights: Weights,
    pub(crate) bias: Vec<f32>,
    /// Whether the maximum over 2 x 2 cells follows. An odd edge is kept.
    pub(crate) pool: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layer {
    /// The numbers at these positions.
    Columns(Vec<usize>),
    /// Reads the row as a matrix of this shape, and gives it column after column.
    Transpose {
        rows: usize,
        columns: usize,
    },
    /// 1 for NaN, and 0 for a number.
    IsMissing,
    Standardise(Standardise),
    /// (x - centre) slope, kept within `height` of 0.
    Ramps {
        centres: Vec<f32>,
        slopes: Vec<f32>,
        height: f32,
    },
    /// The statistics and spectrum of a sensor window.
    Window(Window),
    /// The level, slope and latest readings of a sensor window.
    Trend(Trend),
    /// From a clip to its spectrogram.
    LogMel(LogMel),
    /// From a spectrogram to a summary of it.
    Listener(Listener),
    /// A user's frozen network.
    #[serde(skip)]
    Backbone(Arc<Backbone>),
    /// Each number is a token. The sum of their rows of the table.
    Embed(Weights),
    /// From an image of this height, width and channels to another, laid out alike.
    Convolutions {
        shape: [usize; 3],
        steps: Vec<Convolution>,
    },
    /// x `weights` + `bias`, then the activation.
    Dense {
        weights: Weights,
        bias: Vec<f32>,
        activation: Activation,
    },
    /// Multiplies by one number, or by one for each column.
    Scale(Vec<f32>),
    /// Adds one number, or one for each column.
    Shift(Vec<f32>),
    Square,
    Exp,
    Tanh,
    Softmax,
    /// Reads a score for each symbol of so many bits, and spells the first that has the highest.
    Symbol {
        bits: usize,
    },
    /// Each network reads the row, and their outputs stand side by side.
    Branches(Vec<Network>),
    /// Each network reads the row, and their outputs are added.
    Sum(Vec<Network>),
}

impl Layer {
    /// The bits of `symbol`, the most significant first, each as the centre of its cell.
    pub(crate) fn spell(symbol: usize, bits: usize) -> Vec<f32> {
        (0..bits).rev().map(|bit| (symbol >> bit & 1) as f32 - 0.5).collect()
    }

    fn round_to_bytes(&mut self) {
        match self {
            Self::Dense { weights, .. } | Self::Embed(weights) => weights.round_to_bytes(),
            Self::Listener(Listener { steps, .. }) => {
                steps.iter_mut().for_each(|step| step.weights.round_to_bytes());
            }
            Self::Convolutions { steps, .. } => {
                steps.iter_mut().for_each(|step| step.weights.round_to_bytes());
            }
            Self::Branches(parts) | Self::Sum(parts) => {
                parts.iter_mut().flat_map(|part| &mut part.layers).for_each(Self::round_to_bytes);
            }
            _ => {}
        }
    }
}

/// Layers, one after another. With none, the output is the input.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Network {
    pub(super) layers: Vec<Layer>,
}

impl From<Layer> for Network {
    fn from(layer: Layer) -> Self {
        Self { layers: vec![layer] }
    }
}

impl FromIterator<Layer> for Network {
    fn from_iter<I: IntoIterator<Item = Layer>>(layers: I) -> Self {
        Self { layers: layers.into_iter().collect() }
    }
}

impl Network {
    pub(crate) fn columns(positions: impl IntoIterator<Item = usize>) -> Self {
        Layer::Columns(positions.into_iter().collect()).into()
    }

    /// This network, followed by `next`.
    pub(crate) fn then(mut self, next: impl Into<Self>) -> Self {
        self.layers.extend(next.into().layers);
        self
    }

    /// This network with every trained matrix in 8 bits.
    pub(crate) fn with_byte_weights(mut self) -> Self {
        self.layers.iter_mut().for_each(Layer::round_to_bytes);
        self
    }

    /// The contents of `layers.json`. A backbone or a picture cannot be exported, and has none.
    pub(crate) fn stored(&self) -> Result<Option<Vec<u8>>> {
        let is_opaque =
            |layer: &Layer| matches!(layer, Layer::Backbone(_) | Layer::Convolutions { .. });
        let is_stored = !self.every_layer().into_iter().any(is_opaque);
        is_stored.then(|| serde_json::to_vec(self).map_err(Error::output)).transpose()
    }

    /// Those within branches too.
    pub(super) fn every_layer(&self) -> Vec<&Layer> {
        let mut layers = Vec::new();
        for layer in &self.layers {
            layers.push(layer);
            if let Layer::Branches(parts) | Layer::Sum(parts) = layer {
                layers.extend(parts.iter().flat_map(Self::every_layer));
            }
        }
        layers
    }

    /// The backbone among the layers, if there is one.
    pub(super) fn backbone(&self) -> Option<&Backbone> {
        self.every_layer().into_iter().find_map(|layer| match layer {
            Layer::Backbone(backbone) => Some(&**backbone),
            _ => None,
        })
    }
}
