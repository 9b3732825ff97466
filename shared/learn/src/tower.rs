//! A trained network over one or two views, with the extractor that each one's shape needs.

use std::sync::Arc;

use candle_core::{Result, Tensor, Var};
use rayon::prelude::*;

use crate::{
    front::{Batch, View},
    nn::{Activation, Bag, ConvNet, Dense, Mlp, Pass, Rng, tensor, values},
    onnx::{Builder, Wire},
    rows::Rows,
};

pub(crate) const EMBEDDING: usize = 48;

/// A piecewise-linear encoding of a table's numbers. Each piece rises from -1 to 1 between two
/// quantiles, which lets a network draw sharp thresholds.
#[derive(Clone, Default)]
struct Pieces {
    columns: Vec<usize>,
    centres: Vec<f32>,
    slopes: Vec<f32>,
}

impl Pieces {
    /// Keeps the pieces of a column, together, from outweighing the other inputs.
    const HEIGHT: f32 = 0.5;

    fn new(view: &View, train: &Rows, bins: usize) -> Self {
        let (mut pieces, rows) = (Self::default(), train.thinned(20_000).indices);
        for column in (0..view.numbers).filter(|_| bins > 1) {
            let mut sorted: Vec<f32> =
                rows.iter().map(|row| view.dense.values[row * view.dense.width + column]).collect();
            sorted.sort_unstable_by(f32::total_cmp);
            let mut edges: Vec<f32> =
                (0..=bins).map(|bin| sorted[bin * (sorted.len() - 1) / bins]).collect();
            edges.dedup_by(|next, last| *next - *last < 1e-2);
            for pair in edges.windows(2) {
                pieces.columns.push(column);
                pieces.centres.push((pair[0] + pair[1]) / 2.0);
                pieces.slopes.push(2.0 * Self::HEIGHT / (pair[1] - pair[0]));
            }
        }
        pieces
    }

    fn extend(&self, row: &[f32], out: &mut Vec<f32>) {
        let pieces = self.columns.iter().zip(self.centres.iter().zip(&self.slopes));
        out.extend(pieces.map(|(&at, (centre, slope))| {
            ((row[at] - centre) * slope).clamp(-Self::HEIGHT, Self::HEIGHT)
        }));
    }

    fn export(&self, graph: &mut Builder, dense: &Wire) -> Wire {
        let picked = graph.columns(dense, self.columns.iter().copied());
        let centred = graph.by("Sub", &picked, &self.centres);
        let scaled = graph.by("Mul", &centred, &self.slopes);
        graph.clip(&scaled, -Self::HEIGHT, Self::HEIGHT)
    }
}

/// One view's extractors, side by side.
struct Stem {
    dense: usize,
    pieces: Pieces,
    bag: Option<(Bag, usize)>,
    images: Arc<[ConvNet]>,
}

impl Stem {
    fn new(rng: &mut Rng, view: &View, train: &Rows, shape: Shape) -> Result<Self> {
        let slots = view.tokens.width;
        let deviation = if slots > 8 { 0.05 } else { 0.3 };
        let bag = (slots > 0)
            .then(|| Bag::new(rng, view.vocabulary, EMBEDDING, deviation))
            .transpose()?;
        let images = view.images.iter().map(|(image, _)| ConvNet::new(rng, *image, shape.filters));
        Ok(Self {
            dense: view.dense.width,
            pieces: Pieces::new(view, train, shape.bins),
            bag: bag.map(|bag| (bag, slots)),
            images: images.collect::<Result<_>>()?,
        })
    }

    fn width(&self) -> usize {
        self.dense
            + self.pieces.columns.len()
            + self.bag.iter().len() * EMBEDDING
            + self.images.len() * ConvNet::WIDTH
    }

    fn forward(
        &self,
        batch: &Batch,
        pass: &mut Pass<'_>,
        parts: &mut Vec<(bool, Tensor)>,
    ) -> Result<()> {
        if self.dense > 0 {
            let width = self.dense + self.pieces.columns.len();
            let mut numbers = Vec::with_capacity(batch.rows * width);
            for row in batch.dense.chunks(self.dense) {
                numbers.extend_from_slice(row);
                self.pieces.extend(row, &mut numbers);
            }
            parts.push((false, tensor(numbers, (batch.rows, width))?));
        }
        if let Some((bag, slots)) = &self.bag {
            parts.push((false, bag.forward(batch.tokens.clone(), *slots)?));
        }
        for (net, images) in self.images.iter().zip(&batch.images) {
            parts.push((true, net.forward(images.clone(), pass)?));
        }
        Ok(())
    }

    fn export(&self, graph: &mut Builder, view: &View) -> Result<Wire> {
        let mut parts = Vec::from_iter((self.dense > 0).then(|| view.dense.wire.clone()));
        if !self.pieces.columns.is_empty() {
            parts.push(self.pieces.export(graph, &view.dense.wire));
        }
        if let Some((bag, _)) = &self.bag {
            parts.push(bag.export(graph, &view.tokens.wire)?);
        }
        for (net, (_, pixels)) in self.images.iter().zip(&view.images) {
            parts.push(net.export(graph, &pixels.wire)?);
        }
        Ok(graph.concat(&parts))
    }
}

/// The size and kind of a tower.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) width: usize,
    pub(crate) depth: usize,
    pub(crate) bins: usize,
    pub(crate) filters: usize,
    pub(crate) activation: Activation,
}

pub(crate) struct Tower {
    stems: Vec<Stem>,
    body: Mlp,
    pub(crate) out: Dense,
}

impl Tower {
    pub(crate) fn new(
        rng: &mut Rng,
        views: &[&View],
        train: &Rows,
        shape: Shape,
        outputs: usize,
    ) -> Result<Self> {
        let stems = views
            .iter()
            .map(|view| Stem::new(rng, view, train, shape))
            .collect::<Result<Vec<_>>>()?;
        let widths =
            [vec![stems.iter().map(Stem::width).sum()], vec![shape.width; shape.depth]].concat();
        let body = Mlp::new(rng, &widths, shape.activation)?;
        Ok(Self { stems, body, out: Dense::linear(rng, widths[shape.depth], outputs)? })
    }

    /// `batches` holds the same rows of each view.
    pub(crate) fn forward(&self, batches: &[&Batch], pass: &mut Pass<'_>) -> Result<Tensor> {
        self.combine(&self.extract(batches, pass)?, pass)
    }

    /// The output of each extractor, and whether it is an image's.
    pub(crate) fn extract(
        &self,
        batches: &[&Batch],
        pass: &mut Pass<'_>,
    ) -> Result<Vec<(bool, Tensor)>> {
        let mut parts = Vec::new();
        self.stems
            .iter()
            .zip(batches)
            .try_for_each(|(stem, batch)| stem.forward(batch, pass, &mut parts))?;
        Ok(parts)
    }

    pub(crate) fn combine(&self, parts: &[(bool, Tensor)], pass: &mut Pass<'_>) -> Result<Tensor> {
        let parts: Vec<&Tensor> = parts.iter().map(|(_, part)| part).collect();
        let hidden = self.body.forward(&Tensor::cat(&parts, 1)?, pass)?;
        self.out.forward(&hidden, pass)
    }

    /// The outputs for any number of rows, one after another.
    pub(crate) fn infer(&self, views: &[&View], rows: &[usize]) -> Result<Vec<f32>> {
        in_chunks(rows, |rows| {
            let batches: Vec<Batch> = views.iter().map(|view| view.batch(rows)).collect();
            self.forward(&batches.iter().collect::<Vec<_>>(), &mut Pass::Infer)
        })
    }

    /// What the output layer reads, for any number of rows.
    pub(crate) fn hidden(&self, view: &View, rows: &[usize]) -> Result<Vec<f32>> {
        in_chunks(rows, |rows| {
            let parts: Vec<Tensor> = self
                .extract(&[&view.batch(rows)], &mut Pass::Infer)?
                .into_iter()
                .map(|(_, part)| part)
                .collect();
            self.body.forward(&Tensor::cat(&parts, 1)?, &mut Pass::Infer)
        })
    }

    /// A tower with a copy of these hidden layers and the output layer `out`. Convolutions are
    /// shared, not copied.
    pub(crate) fn with_output(&self, out: Dense) -> Result<Self> {
        let stems = self.stems.iter().map(|stem| {
            let bag = stem
                .bag
                .as_ref()
                .map(|(bag, slots)| bag.duplicate().map(|bag| (bag, *slots)))
                .transpose()?;
            Ok(Stem {
                dense: stem.dense,
                pieces: stem.pieces.clone(),
                bag,
                images: Arc::clone(&stem.images),
            })
        });
        Ok(Self { stems: stems.collect::<Result<_>>()?, body: self.body.duplicate()?, out })
    }

    /// The convolutional networks of the view at `position`.
    pub(crate) fn images(&self, position: usize) -> &[ConvNet] {
        &self.stems[position].images
    }

    pub(crate) fn weights(&self) -> Vec<Var> {
        let bags = self.stems.iter().flat_map(|stem| &stem.bag).map(|(bag, _)| bag.table.clone());
        let images =
            self.stems.iter().flat_map(|stem| stem.images.iter()).flat_map(ConvNet::weights);
        bags.chain(images).chain(self.body.weights()).chain(self.out.weights()).collect()
    }

    /// Adds a tower over one view to `graph`, which holds that view's front.
    pub(crate) fn export(&self, graph: &mut Builder, view: &View) -> Result<Wire> {
        let inputs = self.stems[0].export(graph, view)?;
        let hidden = self.body.export(graph, &inputs)?;
        self.out.export(graph, &hidden)
    }
}

/// Runs `forward` on a few rows at a time, on all cores, and joins the outputs.
pub(crate) fn in_chunks(
    rows: &[usize],
    forward: impl Fn(&[usize]) -> Result<Tensor> + Sync,
) -> Result<Vec<f32>> {
    let parts = rows.par_chunks(128).map(|rows| values(&forward(rows)?));
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}
