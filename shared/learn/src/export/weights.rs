//! Trained matrices.

use serde::{Deserialize, Serialize};

use super::builder::{Builder, Wire};

/// A matrix, row after row.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Weights {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) entries: Entries,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entries {
    Floats(Vec<f32>),
    /// An entry is its byte, from -127 to 127, times the scale of its column.
    Bytes {
        bytes: Vec<i8>,
        scales: Vec<f32>,
    },
}

/// From (taps, channels) x filters to ONNX's filters x channels x taps.
fn kernel_order<T: Copy>(entries: &[T], taps: usize, filters: usize) -> Vec<T> {
    let channels = entries.len() / (taps * filters);
    let mut kernel = Vec::with_capacity(entries.len());
    for filter in 0..filters {
        for channel in 0..channels {
            kernel.extend(
                (0..taps).map(|tap| entries[(tap * channels + channel) * filters + filter]),
            );
        }
    }
    kernel
}

impl Weights {
    /// Each column's largest weight becomes 127 or -127.
    pub(super) fn round_to_bytes(&mut self) {
        let Entries::Floats(floats) = &self.entries else { return };
        let mut scales = vec![f32::MIN_POSITIVE; self.columns];
        for row in floats.chunks(self.columns) {
            for (scale, weight) in scales.iter_mut().zip(row) {
                *scale = scale.max(weight.abs() / 127.0);
            }
        }
        let scaled = floats.iter().zip(scales.iter().cycle());
        let bytes = scaled.map(|(weight, scale)| (weight / scale).round() as i8).collect();
        self.entries = Entries::Bytes { bytes, scales };
    }

    /// Bytes are restored by Cast and Mul, which a runtime does once, as it loads the graph.
    pub(super) fn write(&self, graph: &mut Builder) -> Wire {
        let shape = [self.rows, self.columns];
        match &self.entries {
            Entries::Floats(floats) => graph.numbers(&shape, floats),
            Entries::Bytes { bytes, scales } => {
                let whole = graph.small_numbers(&shape, bytes);
                graph.by("Mul", &whole, scales)
            }
        }
    }

    /// As the kernel of a convolution whose taps have the shape `window`.
    pub(super) fn write_kernel(&self, graph: &mut Builder, window: &[usize]) -> Wire {
        let taps: usize = window.iter().product();
        let filters = self.columns;
        let shape = [&[filters, self.rows / taps], window].concat();
        match &self.entries {
            Entries::Floats(floats) => graph.numbers(&shape, &kernel_order(floats, taps, filters)),
            Entries::Bytes { bytes, scales } => {
                let whole = graph.small_numbers(&shape, &kernel_order(bytes, taps, filters));
                let by_filter = [vec![filters], vec![1; 1 + window.len()]].concat();
                let scales = graph.numbers(&by_filter, scales);
                graph.op("Mul", &[&whole, &scales])
            }
        }
    }
}
