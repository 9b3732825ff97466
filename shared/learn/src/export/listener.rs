//! The layer that sums up a spectrogram, whenever in the clip a sound comes.

use serde::{Deserialize, Serialize};

use super::{
    builder::{Attribute, Builder, Wire},
    weights::Weights,
};

/// A padded convolution over time, with ReLU, that halves the frames.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TimeConvolution {
    /// Taps (frame, channel) x filters.
    pub(crate) weights: Weights,
    pub(crate) bias: Vec<f32>,
}

/// It reads frames x bands. It gives the mean and the maximum over time of the last convolution's
/// filters, and then each band's mean, deviation, maximum and mean absolute change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listener {
    pub(crate) frames: usize,
    pub(crate) bands: usize,
    pub(crate) steps: Vec<TimeConvolution>,
}

impl Listener {
    pub(crate) const TAPS: usize = 5;
    pub(crate) const STRIDE: usize = 2;
    /// Of each band.
    pub(crate) const STATISTICS: usize = 4;
    /// Bring the deviation and the change to the size of the other statistics.
    pub(crate) const DEVIATION_GAIN: f32 = 3.0;
    pub(crate) const CHANGE_GAIN: f32 = 6.0;

    pub(super) fn write(&self, graph: &mut Builder, flat: &Wire) -> Wire {
        let by_frame = graph.reshape(flat, &[self.frames, self.bands]);
        let by_band = graph.transpose(&by_frame, &[0, 2, 1]);
        let filtered = self.steps.iter().fold(by_band.clone(), |x, step| step.write(graph, &x));

        let mean = graph.reduce("ReduceMean", &by_band, 2, true);
        let centred = graph.op("Sub", &[&by_band, &mean]);
        let squares = graph.op("Mul", &[&centred, &centred]);
        let variance = graph.reduce("ReduceMean", &squares, 2, true);
        let deviation = graph.op("Sqrt", &[&variance]);
        let [earlier, later] =
            [0, 1].map(|first| graph.slice(&by_band, 2, first..first + self.frames - 1));
        let changes = graph.op("Sub", &[&later, &earlier]);
        let changes = graph.op("Abs", &[&changes]);
        let change = graph.reduce("ReduceMean", &changes, 2, true);

        let parts = [
            graph.reduce("ReduceMean", &filtered, 2, true),
            graph.reduce("ReduceMax", &filtered, 2, true),
            mean,
            graph.by("Mul", &deviation, &[Self::DEVIATION_GAIN]),
            graph.reduce("ReduceMax", &by_band, 2, true),
            graph.by("Mul", &change, &[Self::CHANGE_GAIN]),
        ];
        let parts = parts.map(|part| graph.op("Flatten", &[&part]));
        graph.concat(&parts)
    }
}

impl TimeConvolution {
    fn write(&self, graph: &mut Builder, x: &Wire) -> Wire {
        let kernel = self.weights.write_kernel(graph, &[Listener::TAPS]);
        let bias = graph.numbers(&[self.bias.len()], &self.bias);
        let list =
            |name, value: usize, count| (name, Attribute::Integers(vec![value as i64; count]));
        let attributes = [
            list("kernel_shape", Listener::TAPS, 1),
            list("strides", Listener::STRIDE, 1),
            list("pads", Listener::TAPS / 2, 2),
        ];
        let sums = graph.op_with("Conv", &[x, &kernel, &bias], attributes);
        graph.op("Relu", &[&sums])
    }
}
