//! A network as a typed list of layers. Each layer turns one row of numbers into another.

use std::sync::Arc;

use super::{
    backbone::Backbone, listener::Listener, log_mel::LogMel, trend::Trend, weights::Weights,
    window::Window,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Activation {
    Linear,
    Relu,
    /// Slower, but its functions are smooth.
    Silu,
}

/// A padded 3 x 3 convolution and ReLU.
#[derive(Clone)]
pub(crate) struct Convolution {
    /// Taps (row, column, channel) x filters.
    pub(crate) weights: Weights,
    pub(crate) bias: Vec<f32>,
    /// Whether the maximum over 2 x 2 cells follows. An odd edge is kept.
    pub(crate) pool: bool,
}

#[derive(Clone)]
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
    /// (x - centre) gain, kept within `reach` of 0. NaN becomes 0.
    Standardise {
        centres: Vec<f32>,
        gains: Vec<f32>,
        reach: f32,
    },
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
    /// Each network reads the row, and their outputs stand side by side.
    Branches(Vec<Network>),
    /// Each network reads the row, and their outputs are added.
    Sum(Vec<Network>),
}

/// Layers, one after another. With none, the output is the input.
#[derive(Clone, Default)]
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

    /// The backbone among the layers, if there is one.
    pub(super) fn backbone(&self) -> Option<&Backbone> {
        self.layers.iter().find_map(|layer| match layer {
            Layer::Backbone(backbone) => Some(&**backbone),
            Layer::Branches(parts) | Layer::Sum(parts) => parts.iter().find_map(Self::backbone),
            _ => None,
        })
    }
}
