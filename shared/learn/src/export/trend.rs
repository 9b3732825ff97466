//! The front end for a window of slow readings, such as those of wear or weather.

use serde::{Deserialize, Serialize};

use super::builder::{Builder, Wire};

/// A layer that reads standardised channels, one after another. For each it gives the mean, the
/// slope, the mean of the last quarter, and the last reading.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Trend {
    pub(crate) channels: usize,
    /// At least 4.
    pub(crate) length: usize,
}

impl Trend {
    const FEATURES: usize = 4;

    pub(crate) fn outputs(self) -> usize {
        self.channels * Self::FEATURES
    }

    /// What the reading at `time` adds to each feature.
    fn weights(self, time: usize) -> [f32; Self::FEATURES] {
        let length = self.length as f32;
        let recent = self.length / 4;
        [
            1.0 / length,
            (2.0 * time as f32 + 1.0 - length) / (length * length),
            f32::from(time >= self.length - recent) / recent as f32,
            f32::from(time == self.length - 1),
        ]
    }

    pub(super) fn write(self, graph: &mut Builder, series: &Wire) -> Wire {
        let readings = graph.reshape(series, &[self.channels, self.length]);
        let weights: Vec<f32> = (0..self.length).flat_map(|time| self.weights(time)).collect();
        let weights = graph.numbers(&[self.length, Self::FEATURES], &weights);
        let features = graph.op("MatMul", &[&readings, &weights]);
        graph.op("Flatten", &[&features])
    }
}
