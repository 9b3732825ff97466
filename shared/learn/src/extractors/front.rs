//! Chooses an extractor for each column by its shape, and fits the fixed ones.

use std::{ops::Range, sync::Arc};

use sidewire_model::{Field, Kind, Runtime, Schema};

use super::{
    series::{Series, tells_classes_apart},
    view::{Block, Grid, Image, View},
};
use crate::{
    data::Rows,
    error::{Error, Result},
    export::{Backbone, Layer, LogMel, Network, Port, Trend, Window},
};

/// A shorter window is read as a vector.
const SHORTEST_WINDOW: usize = 8;

/// What first reads a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extractor {
    Number,
    Vector,
    Clock,
    Embedding,
    Spectrum,
    Convolutions,
    LogMel,
    Backbone,
}

impl Extractor {
    /// One for each field. A backbone takes the first image or array.
    pub(crate) fn of_fields(schema: &Schema, mut has_backbone: bool) -> Vec<Self> {
        let mut choose = |field: &Field| match &field.kind {
            _ if field.clock.is_some() => Self::Clock,
            _ if field.sound.is_some() => Self::LogMel,
            Kind::Number => Self::Number,
            Kind::Category { .. } | Kind::Set { .. } => Self::Embedding,
            Kind::Image { .. } | Kind::Array { .. } if std::mem::take(&mut has_backbone) => {
                Self::Backbone
            }
            Kind::Image { .. } => Self::Convolutions,
            Kind::Readings { length: SHORTEST_WINDOW.. } => Self::Spectrum,
            Kind::Array { shape } if shape.len() == 2 && shape[0] >= SHORTEST_WINDOW => {
                Self::Spectrum
            }
            Kind::Readings { .. } | Kind::Array { .. } => Self::Vector,
        };
        schema.fields.iter().map(&mut choose).collect()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Number | Self::Vector => "scaling",
            Self::Clock => "hour and weekday",
            Self::Embedding => "embedding",
            Self::Spectrum => "spectrum",
            Self::Convolutions => "convolutions",
            Self::LogMel => "log-mel and convolutions",
            Self::Backbone => "backbone",
        }
    }
}

/// A backbone, and what runs it.
#[derive(Clone, Copy)]
pub(crate) struct Pretrained<'a> {
    pub(crate) backbone: &'a Arc<Backbone>,
    pub(crate) runtime: &'a Runtime,
}

/// An array's shape, and its place in a schema's row.
struct Placed<Shape> {
    shape: Shape,
    span: Range<usize>,
}

/// The positions in a schema's row, by their extractor.
#[derive(Default)]
struct Parts {
    numbers: Vec<usize>,
    optional: Vec<usize>,
    vectors: Vec<usize>,
    tokens: Vec<usize>,
    windows: Vec<Series>,
    images: Vec<Placed<[usize; 3]>>,
    spectrograms: Vec<Placed<LogMel>>,
    backbone: Option<Placed<Vec<usize>>>,
}

impl Parts {
    fn of(schema: &Schema, has_backbone: bool) -> Self {
        let mut parts = Self::default();
        let mut readings = Vec::new();
        let mut end = 0;
        for (field, extractor) in
            schema.fields.iter().zip(Extractor::of_fields(schema, has_backbone))
        {
            let span = end..end + field.width();
            end = span.end;
            if let Some(shape) = field.sound.map(LogMel::for_clips) {
                let peak = span.end - 1;
                parts.spectrograms.push(Placed { shape, span: span.start..peak });
                parts.vectors.push(peak);
                continue;
            }
            match (extractor, &field.kind) {
                (Extractor::Number, _) => {
                    parts.numbers.push(span.start);
                    parts.optional.extend(field.optional.then_some(span.start));
                }
                (Extractor::Embedding, _) => parts.tokens.extend(span),
                (Extractor::Spectrum, Kind::Array { shape }) => {
                    parts.windows.push(Series::of_array(span, shape[1]));
                }
                (Extractor::Spectrum, _) => readings.push(span),
                (Extractor::Backbone, Kind::Array { shape }) => {
                    parts.backbone = Some(Placed { shape: shape.clone(), span });
                }
                (Extractor::Backbone, Kind::Image { shape }) => {
                    parts.backbone = Some(Placed { shape: shape.to_vec(), span });
                }
                (_, Kind::Image { shape }) => parts.images.push(Placed { shape: *shape, span }),
                _ => parts.vectors.extend(span),
            }
        }
        if !readings.is_empty() {
            parts.windows.push(Series::of_columns(readings));
        }
        if schema.fields.is_empty() {
            parts.vectors.push(0);
        }
        parts
    }
}

/// The part that a window's trend plays. Where there is a choice, a trial makes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trends {
    /// A window shows a state, wherever it starts.
    Unused,
    /// The trend may join the spectrum. The window leads up to its sample, so its end may matter.
    MayJoin,
    /// The trend joins the spectrum, and may replace it: a slow signal's spectrum is only noise.
    MayReplace,
}

/// What a front is fitted on.
#[derive(Clone, Copy)]
pub(crate) struct Front<'a> {
    /// Its sounds are condensed already.
    pub(crate) schema: &'a Schema,
    /// Every row of the schema.
    pub(crate) values: &'a [f32],
    pub(crate) train: &'a Rows,
    /// Labels tell whether a window's time course is worth keeping.
    pub(crate) labels: Option<&'a [u32]>,
    pub(crate) trends: Trends,
    pub(crate) pretrained: Option<Pretrained<'a>>,
}

impl Front<'_> {
    /// Fits the front, and runs it on every row.
    pub(crate) fn view(&self) -> Result<View> {
        let parts = Parts::of(self.schema, self.pretrained.is_some());
        let mut view = View { numbers: parts.numbers.len(), ..View::default() };
        for positions in [&parts.numbers, &parts.vectors] {
            if !positions.is_empty() {
                view.append(self.pick(positions), self.train);
            }
        }
        if !parts.optional.is_empty() {
            let Block { network, width, values } = self.pick(&parts.optional);
            let values = values.iter().map(|value| f32::from(value.is_nan())).collect();
            view.append(
                Block { network: network.then(Layer::IsMissing), width, values },
                self.train,
            );
        }
        for series in parts.windows {
            self.append_window(&mut view, series)?;
        }
        if let Some(pretrained) = self.pretrained {
            view.append(self.through_backbone(pretrained.backbone, parts.backbone)?, self.train);
        }

        if !parts.tokens.is_empty() {
            let Block { network, width, values } = self.pick(&parts.tokens);
            let values = values.into_iter().map(|token| token as u32).collect();
            view.tokens = Block { network, width, values };
            view.vocabulary = self.schema.fields.iter().map(|field| field.tokens().len()).sum();
        }
        for Placed { shape, span } in parts.images {
            let [_, _, channels] = shape;
            let pixels = self.pick(&span.collect::<Vec<_>>());
            let pixels = pixels.standardised(self.train, channels, 1);
            view.images.push(Image { grid: Grid::Picture(shape), pixels });
        }
        for Placed { shape, span } in parts.spectrograms {
            let pixels = self.pick(&span.collect::<Vec<_>>());
            view.images.push(Image { grid: Grid::Spectrogram(shape), pixels });
        }
        Ok(view)
    }

    /// The values at `positions` of every row.
    fn pick(&self, positions: &[usize]) -> Block<f32> {
        let rows = self.values.chunks(self.schema.width());
        let mut values = Vec::with_capacity(rows.len() * positions.len());
        rows.for_each(|row| values.extend(positions.iter().map(|&at| row[at])));
        Block {
            network: Network::columns(positions.iter().copied()),
            width: positions.len(),
            values,
        }
    }

    /// Runs `network` on every row. tract is always there, so without a backbone a seed's bundle
    /// does not depend on which runtime is installed.
    fn run(&self, network: Network, width: usize) -> Result<Block<f32>> {
        let tract = Runtime::TRACT;
        let runtime = self.pretrained.map_or(&tract, |pretrained| pretrained.runtime);
        let input = Port { name: "row", width: self.schema.width() };
        let onnx = network.to_onnx(input, Port { name: "front", width });
        let graph = runtime.load("the extractor", &onnx, &[input.width], width)?;
        Ok(Block { network, width, values: graph.run(&[self.values])? })
    }

    fn append_window(&self, view: &mut View, series: Series) -> Result<()> {
        let Series { pick, channels, positions } = series;
        let length = positions.len() / channels;
        let readings = Block { network: pick, ..self.pick(&positions) };
        let scaled = readings.standardised(self.train, channels, length).network;

        let spectrum = self.spectrum(scaled.clone(), channels, length)?;
        if self.trends == Trends::Unused {
            view.append(spectrum, self.train);
            return Ok(());
        }
        let trend = Trend { channels, length };
        let trend = self.run(scaled.then(Layer::Trend(trend)), trend.outputs())?;
        let both = spectrum.clone().beside(trend.clone());
        if self.trends == Trends::MayJoin {
            view.append_either(spectrum, both, self.train);
        } else {
            view.append_either(both, trend, self.train);
        }
        Ok(())
    }

    /// With the time course, if any part of that says something of the target.
    fn spectrum(&self, scaled: Network, channels: usize, length: usize) -> Result<Block<f32>> {
        let plain = Window { channels, length, with_course: false };
        let full = Window { with_course: true, ..plain };
        let block = self.run(scaled.clone().then(Layer::Window(full)), full.outputs())?;
        let tells = |column: usize| {
            self.labels.is_none_or(|labels| tells_classes_apart(&block, column, labels, self.train))
        };
        if (plain.outputs()..full.outputs()).any(tells) {
            return Ok(block);
        }
        let rows = block.values.chunks(block.width);
        Ok(Block {
            network: scaled.then(Layer::Window(plain)),
            width: plain.outputs(),
            values: rows.flat_map(|row| &row[..plain.outputs()]).copied().collect(),
        })
    }

    fn through_backbone(
        &self,
        backbone: &Arc<Backbone>,
        input: Option<Placed<Vec<usize>>>,
    ) -> Result<Block<f32>> {
        let Some(Placed { shape, span }) = input else {
            return Err(Error::Setting(
                "--backbone expects an image or an array among the columns of --x, and found none"
                    .into(),
            ));
        };
        let expected = backbone.sample_shape();
        if shape != expected {
            let cause = format!("it expects samples of shape {expected:?}, and X has {shape:?}");
            return Err(backbone.unsuitable(cause));
        }
        let network = Network::columns(span).then(Layer::Backbone(Arc::clone(backbone)));
        self.run(network, backbone.width()).map_err(|error| backbone.unsuitable(error))
    }
}
