//! The fixed first part of a graph: from a schema's row to standardised inputs.
//!
//! It exists only as ONNX. Training runs that same graph once over its rows, so the deployed
//! preprocessing cannot differ from the trained one.

use rand::RngExt;
use sidewire_model::{Kind, Runtime, Schema};

use crate::{
    Error, Result,
    nn::Rng,
    onnx::{Builder, Wire},
    rows::Rows,
};

mod backbone;
mod scale;
mod spectrum;
mod variation;

pub(crate) use backbone::Backbone;
use scale::Scale;
pub(crate) use variation::Variation;

/// Rows of equal width, with the wire that carries them in the front graph.
#[derive(Clone, Default)]
pub(crate) struct Block<T> {
    pub(crate) wire: Wire,
    pub(crate) width: usize,
    pub(crate) values: Vec<T>,
}

impl<T: Copy> Block<T> {
    pub(crate) fn gather(&self, rows: &[usize]) -> Vec<T> {
        let mut out = Vec::with_capacity(rows.len() * self.width);
        rows.iter()
            .for_each(|row| out.extend_from_slice(&self.values[row * self.width..][..self.width]));
        out
    }
}

/// X or S, for every row, as networks read it.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) graph: Builder,
    pub(crate) dense: Block<f32>,
    /// How many of the first dense columns are a table's numbers.
    pub(crate) numbers: usize,
    /// Of the dense columns. It is empty until they are complete.
    pub(crate) variation: Variation,
    pub(crate) tokens: Block<u32>,
    pub(crate) vocabulary: usize,
    pub(crate) images: Vec<([usize; 3], Block<f32>)>,
}

/// Some rows of a view.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) rows: usize,
    pub(crate) dense: Vec<f32>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) images: Vec<Vec<f32>>,
}

/// What a front is fitted on.
pub(crate) struct Source<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) values: &'a [f32],
    pub(crate) train: &'a Rows,
    /// Labels tell which parts of a window's time course are worth keeping.
    pub(crate) labels: Option<&'a [u32]>,
    pub(crate) backbone: Option<(&'a Backbone, &'a Runtime)>,
}

/// The positions in a schema's row, by what they hold.
#[derive(Default)]
struct Parts {
    numbers: Vec<usize>,
    optional: Vec<usize>,
    vectors: Vec<usize>,
    tokens: Vec<usize>,
    /// Each channel's positions, in time order.
    windows: Vec<Vec<Vec<usize>>>,
    images: Vec<([usize; 3], std::ops::Range<usize>)>,
    backbone: Option<(Vec<usize>, std::ops::Range<usize>)>,
}

impl Parts {
    fn of(schema: &Schema, has_backbone: bool) -> Self {
        let (mut parts, mut readings, mut end) = (Self::default(), Vec::new(), 0);
        for field in &schema.fields {
            let span = end..end + field.width();
            end = span.end;
            let wanted = has_backbone && parts.backbone.is_none();
            match &field.kind {
                Kind::Number => {
                    parts.numbers.push(span.start);
                    parts.optional.extend(field.optional.then_some(span.start));
                }
                Kind::Category { .. } | Kind::Set { .. } => parts.tokens.extend(span),
                Kind::Readings { .. } => readings.push(span.collect()),
                Kind::Image { shape } if wanted => parts.backbone = Some((shape.to_vec(), span)),
                Kind::Array { shape } if wanted => parts.backbone = Some((shape.clone(), span)),
                Kind::Image { shape } => parts.images.push((*shape, span)),
                Kind::Array { shape } => match shape[..] {
                    [length, channels] if length >= spectrum::SHORTEST => {
                        let channel =
                            |channel| span.clone().skip(channel).step_by(channels).collect();
                        parts.windows.push((0..channels).map(channel).collect());
                    }
                    _ => parts.vectors.extend(span),
                },
            }
        }
        match readings.first().map(Vec::len) {
            Some(spectrum::SHORTEST..) => parts.windows.push(readings),
            _ => parts.vectors.extend(readings.concat()),
        }
        if schema.fields.is_empty() {
            parts.vectors.push(0);
        }
        parts
    }
}

impl Source<'_> {
    /// The values at `positions` of every row.
    fn take(&self, positions: &[usize]) -> Vec<f32> {
        let rows = self.values.chunks(self.schema.width());
        rows.flat_map(|row| positions.iter().map(|&at| row[at])).collect()
    }

    /// Runs `graph` as far as `wire`. tract is always there, so a seed's bundle does not depend
    /// on which runtime is installed.
    fn run(&self, graph: &Builder, wire: Wire, width: usize) -> Result<Block<f32>> {
        let tract = Runtime::TRACT;
        let runtime = self.backbone.map_or(&tract, |(_, runtime)| runtime);
        let onnx = graph.clone().finish(&wire, "front", width);
        let loaded = runtime.load("the extractor", &onnx, &[self.schema.width()], width)?;
        Ok(Block { wire, width, values: loaded.run(&[self.values])? })
    }
}

impl View {
    /// Builds the front for `source`, whose graph input is called `input`.
    pub(crate) fn new(input: &str, source: &Source<'_>) -> Result<Self> {
        let parts = Parts::of(source.schema, source.backbone.is_some());
        let mut view = Self { numbers: parts.numbers.len(), ..Self::default() };
        view.graph.opset = source.backbone.map_or(0, |(backbone, _)| backbone.opset());
        let row = view.graph.input(input, source.schema.width());
        let pick = |graph: &mut Builder, positions: &[usize]| Block {
            wire: graph.columns(&row, positions.iter().copied()),
            width: positions.len(),
            values: source.take(positions),
        };
        let mut blocks = Vec::new();
        for positions in [&parts.numbers, &parts.vectors].into_iter().filter(|p| !p.is_empty()) {
            blocks.push(pick(&mut view.graph, positions));
        }
        if !parts.optional.is_empty() {
            let Block { wire, width, values } = pick(&mut view.graph, &parts.optional);
            let (missing, [yes, no]) = (
                view.graph.op("IsNaN", &[&wire]),
                [1.0, 0.0].map(|n| view.graph.numbers(&[], &[n])),
            );
            let wire = view.graph.op("Where", &[&missing, &yes, &no]);
            blocks.push(Block {
                wire,
                width,
                values: values.iter().map(|v| f32::from(v.is_nan())).collect(),
            });
        }
        for channels in &parts.windows {
            blocks.extend(spectrum::describe(&mut view.graph, &row, channels, source)?);
        }
        if let Some((backbone, _)) = source.backbone {
            let (shape, span) = parts.backbone.ok_or_else(|| {
                Error::Setting("--backbone expects an image or an array among the columns of --x, and found none".into())
            })?;
            let flat = view.graph.columns(&row, span);
            let wire = backbone.merge(&mut view.graph, &flat, &shape)?;
            blocks.push(
                source
                    .run(&view.graph, wire, backbone.width())
                    .map_err(|error| backbone.unsuitable(error))?,
            );
        }
        blocks.into_iter().for_each(|block| view.append(block, source.train));
        if !parts.tokens.is_empty() {
            let Block { wire, width, values } = pick(&mut view.graph, &parts.tokens);
            view.tokens = Block {
                wire,
                width,
                values: values.into_iter().map(|token| token as u32).collect(),
            };
            view.vocabulary = source.schema.fields.iter().map(|field| field.tokens().len()).sum();
        }
        for (shape, span) in parts.images {
            let mut pixels = pick(&mut view.graph, &span.collect::<Vec<_>>());
            Scale::shared(&pixels, source.train, |at| at % shape[2], shape[2])
                .apply(&mut view.graph, &mut pixels);
            view.images.push((shape, pixels));
        }
        Ok(view)
    }

    /// Standardises `block` and adds it to the dense columns.
    pub(crate) fn append(&mut self, mut block: Block<f32>, train: &Rows) {
        Scale::of_columns(&block, train).apply(&mut self.graph, &mut block);
        if self.dense.width == 0 {
            self.dense = block;
            return;
        }
        let rows = self.dense.values.chunks(self.dense.width).zip(block.values.chunks(block.width));
        self.dense = Block {
            values: rows.flat_map(|(old, new)| old.iter().chain(new)).copied().collect(),
            wire: self.graph.concat(&[self.dense.wire.clone(), block.wire]),
            width: self.dense.width + block.width,
        };
    }

    pub(crate) fn batch(&self, rows: &[usize]) -> Batch {
        let images = self.images.iter().map(|(_, pixels)| pixels.gather(rows)).collect();
        Batch {
            rows: rows.len(),
            dense: self.dense.gather(rows),
            tokens: self.tokens.gather(rows),
            images,
        }
    }
}

impl Batch {
    /// Adds noise of this deviation, and makes a few tokens unknown.
    pub(crate) fn noisy(mut self, noise: f32, rng: &mut Rng) -> Self {
        if noise > 0.0 {
            // The sum of two uniform draws is near enough to normal, and much cheaper.
            let scale = noise * 6f32.sqrt() / 65536.0;
            for value in &mut self.dense {
                let draw: u32 = rng.random();
                *value += scale * ((draw >> 16) as f32 - (draw & 0xffff) as f32);
            }
        }
        self.without_tokens(noise / 3.0, rng)
    }

    /// Makes this share of the tokens unknown.
    pub(crate) fn without_tokens(mut self, share: f32, rng: &mut Rng) -> Self {
        let known = self.tokens.iter_mut().filter(|token| **token != 0);
        known.for_each(|token| *token *= u32::from(rng.random::<f32>() >= share));
        self
    }

    /// Moves each row's numbers its share of the way towards the same row of `other`.
    pub(crate) fn towards(mut self, other: &Self, shares: &[f32]) -> Self {
        let width = (self.dense.len() / self.rows).max(1);
        for ((row, other), share) in
            self.dense.chunks_mut(width).zip(other.dense.chunks(width)).zip(shares)
        {
            row.iter_mut().zip(other).for_each(|(value, other)| *value += share * (other - *value));
        }
        self
    }
}
