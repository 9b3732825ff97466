//! A window's readings, and which of its features say something of the target.

use std::ops::Range;

use super::view::Block;
use crate::{
    data::Rows,
    export::{Layer, Network},
};

/// Where a window's readings are in a schema's row.
pub(super) struct Series {
    /// Gives them channel by channel.
    pub(super) pick: Network,
    pub(super) channels: usize,
    /// Their positions, in that order.
    pub(super) positions: Vec<usize>,
}

impl Series {
    /// An array of time x channels. A transpose is several times faster than gathering each number.
    pub(super) fn of_array(span: Range<usize>, channels: usize) -> Self {
        let transpose = Layer::Transpose { rows: span.len() / channels, columns: channels };
        let channel = |channel| span.clone().skip(channel).step_by(channels);
        let positions = (0..channels).flat_map(channel).collect();
        Self { pick: Network::columns(span).then(transpose), channels, positions }
    }

    /// One column of readings for each channel.
    pub(super) fn of_columns(spans: Vec<Range<usize>>) -> Self {
        let channels = spans.len();
        let positions: Vec<usize> = spans.into_iter().flatten().collect();
        Self { pick: Network::columns(positions.clone()), channels, positions }
    }
}

/// Whether the classes explain more of the column's variance than chance would, by 5 points. A
/// number's classes are its knots.
pub(super) fn tells_classes_apart(
    block: &Block<f32>,
    column: usize,
    labels: &[u32],
    train: &Rows,
) -> bool {
    let rows = &train.indices;
    let classes = rows.iter().map(|&row| labels[row] as usize + 1).max().unwrap_or(1);
    let mut sums = vec![0.0; classes];
    let mut counts = vec![0.0f64; classes];
    let mut squares = 0.0;
    for &row in rows {
        let value = f64::from(block.row(row)[column]);
        sums[labels[row] as usize] += value;
        counts[labels[row] as usize] += 1.0;
        squares += value * value;
    }

    let common = sums.iter().sum::<f64>().powi(2) / rows.len() as f64;
    let between: f64 = sums.iter().zip(counts).map(|(sum, count)| sum * sum / count.max(1.0)).sum();
    (between - common) / (squares - common) > 0.05 + 4.0 * classes as f64 / rows.len() as f64
}
