//! A piecewise-linear encoding of a table's numbers. Each piece rises between two quantiles,
//! which lets a network draw sharp thresholds.

use super::view::View;
use crate::{
    data::Rows,
    export::{Layer, Network},
};

/// Keeps the pieces of a column, together, from outweighing the other inputs.
const HEIGHT: f32 = 0.5;

/// Each list has one entry for each piece.
#[derive(Clone, Default)]
pub(super) struct Pieces {
    columns: Vec<usize>,
    centres: Vec<f32>,
    slopes: Vec<f32>,
}

impl Pieces {
    pub(super) fn new(view: &View, train: &Rows, bins: usize) -> Self {
        let mut pieces = Self::default();
        let rows = train.thinned(20_000).indices;
        for column in (0..view.numbers).filter(|_| bins > 1) {
            let mut sorted: Vec<f32> =
                rows.iter().map(|&row| view.dense.row(row)[column]).collect();
            sorted.sort_unstable_by(f32::total_cmp);
            let mut edges: Vec<f32> =
                (0..=bins).map(|bin| sorted[bin * (sorted.len() - 1) / bins]).collect();
            edges.dedup_by(|next, last| *next - *last < 1e-2);
            for pair in edges.windows(2) {
                pieces.columns.push(column);
                pieces.centres.push((pair[0] + pair[1]) / 2.0);
                pieces.slopes.push(2.0 * HEIGHT / (pair[1] - pair[0]));
            }
        }
        pieces
    }

    pub(super) fn count(&self) -> usize {
        self.columns.len()
    }

    /// Adds the pieces of one row of dense columns to `out`.
    pub(super) fn extend(&self, row: &[f32], out: &mut Vec<f32>) {
        let pieces = self.columns.iter().zip(&self.centres).zip(&self.slopes);
        out.extend(
            pieces
                .map(|((&at, centre), slope)| ((row[at] - centre) * slope).clamp(-HEIGHT, HEIGHT)),
        );
    }

    pub(super) fn export(&self) -> Network {
        Network::columns(self.columns.iter().copied()).then(Layer::Ramps {
            centres: self.centres.clone(),
            slopes: self.slopes.clone(),
            height: HEIGHT,
        })
    }
}
