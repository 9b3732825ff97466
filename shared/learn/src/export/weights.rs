//! Trained matrices.

use super::builder::{Builder, Wire};

/// A matrix, row after row.
#[derive(Debug, Clone)]
pub(crate) struct Weights {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) values: Vec<f32>,
}

impl Weights {
    pub(super) fn write(&self, graph: &mut Builder) -> Wire {
        graph.numbers(&[self.rows, self.columns], &self.values)
    }

    /// From (taps, channels) x filters to ONNX's filters x channels x taps, where `shape` is that
    /// of the taps.
    pub(super) fn write_kernel(&self, graph: &mut Builder, shape: &[usize]) -> Wire {
        let taps: usize = shape.iter().product();
        let filters = self.columns;
        let channels = self.rows / taps;
        let mut kernel = Vec::with_capacity(self.values.len());
        for filter in 0..filters {
            for channel in 0..channels {
                let tap = |tap: usize| self.values[(tap * channels + channel) * filters + filter];
                kernel.extend((0..taps).map(tap));
            }
        }
        graph.numbers(&[&[filters, channels], shape].concat(), &kernel)
    }
}
