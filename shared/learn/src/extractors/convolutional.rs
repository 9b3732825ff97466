//! The trained network that first reads a picture or a spectrogram.

use candle_core::{Result, Tensor, Var};

use super::{disturb::disturb, view::Grid};
use crate::{
    export::{LogMel, Network},
    layers::{ConvNet, Pass, Rng, SoundNet},
};

pub(crate) enum Convolutional {
    Picture(ConvNet),
    Sound(SoundNet, LogMel),
}

impl Convolutional {
    pub(super) fn new(rng: &mut Rng, grid: Grid, filters: usize, outputs: usize) -> Result<Self> {
        Ok(match grid {
            Grid::Picture(shape) => Self::Picture(ConvNet::new(rng, shape, filters, outputs)?),
            Grid::Spectrogram(log_mel) => {
                Self::Sound(SoundNet::new(rng, log_mel.frames(), filters, outputs)?, log_mel)
            }
        })
    }

    pub(crate) fn outputs(&self) -> usize {
        match self {
            Self::Picture(net) => net.outputs(),
            Self::Sound(net, _) => net.outputs(),
        }
    }

    pub(super) fn inputs(&self) -> usize {
        match self {
            Self::Picture(net) => net.inputs(),
            Self::Sound(net, _) => net.inputs(),
        }
    }

    /// `rows` stand one after another. In training, each is disturbed first.
    pub(crate) fn forward(&self, mut rows: Vec<f32>, pass: &mut Pass<'_>) -> Result<Tensor> {
        match self {
            Self::Picture(net) => net.forward(rows, pass),
            Self::Sound(net, log_mel) => {
                if let Pass::Train { rng, .. } = pass {
                    rows.chunks_mut(net.inputs()).for_each(|clip| disturb(*log_mel, clip, rng));
                }
                net.forward(rows, pass)
            }
        }
    }

    pub(super) fn weights(&self) -> Vec<Var> {
        match self {
            Self::Picture(net) => net.weights(),
            Self::Sound(net, _) => net.weights(),
        }
    }

    pub(crate) fn export(&self) -> Result<Network> {
        match self {
            Self::Picture(net) => net.export(),
            Self::Sound(net, _) => net.export(),
        }
    }
}
