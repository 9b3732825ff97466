//! The networks that fit in `--edge-size`. A size is that of one sensor's whole `edge.onnx`.

use super::{
    link::Coding,
    study::{Stream, Study},
};
use crate::{
    data::SensorData,
    error::{Error, Result},
    extractors::{Shape, Tower},
};

/// The C export multiplies four weights at a time.
const WIDTH_STEP: usize = 4;
const NARROWEST: usize = 8;
/// At one size, so many wide layers do better than more and narrower ones.
const SHALLOW: usize = 2;
const FEWEST_FILTERS: usize = 3;
/// Convolutions leave this share of the size to the layers that follow them.
const LEFT_BY_CONVOLUTIONS: f64 = 0.25;
/// The bytes that standardise one output of frozen convolutions, and the operators that do it.
const FREEZING_AN_OUTPUT: usize = 8;
const FREEZING: usize = 512;

/// The size does not depend on the values of the weights.
fn size(study: &Study, sensor: usize, shape: Shape, coding: Coding) -> Result<usize> {
    let rng = &mut study.rng(Stream::Design);
    let f = Tower::new(rng, &[&study.sensors[sensor]], study.train(), shape, coding.outputs())?;
    let network = study.edge_network(sensor, f.export()?.then(coding.export())).with_byte_weights();
    let unfrozen =
        study.sensors[sensor].images.len() * (FREEZING + FREEZING_AN_OUTPUT * shape.summary);
    Ok(study.edge_graph(sensor, &network).len() + unfrozen)
}

/// The last of `shapes`, which grow, that takes at most `most` bytes.
fn largest(
    study: &Study,
    sensor: usize,
    shapes: &[Shape],
    coding: Coding,
    most: usize,
) -> Result<Option<Shape>> {
    let mut failure = None;
    let fitting = shapes.partition_point(|&shape| {
        size(study, sensor, shape, coding)
            .map_err(|error| failure = Some(error))
            .is_ok_and(|size| size <= most)
    });
    failure.map_or(Ok(shapes[..fitting].last().copied()), Err)
}

fn with_width(shape: Shape, width: usize) -> Shape {
    Shape { width, embedding: shape.embedding.min(width / 2), ..shape }
}

fn with_filters(shape: Shape, filters: usize) -> Shape {
    let smallest = with_width(Shape { depth: 1, bins: 0, ..shape }, NARROWEST);
    Shape { filters, summary: shape.summary.min(2 * filters), ..smallest }
}

fn too_small(most: usize, why: &str) -> Error {
    Error::Setting(format!(
        "--edge-size is {most} bytes, but {why}, with the front end of these columns. Raise it, or \
         leave columns out"
    ))
}

/// Fails, before anything is trained, if no f fits. `coding` is the one with the most outputs.
pub(crate) fn check(study: &Study, coding: Coding) -> Result<()> {
    let Some(most) = study.edge_size else { return Ok(()) };
    let smallest = with_filters(study.regularisation.shape, FEWEST_FILTERS);
    for (sensor, SensorData { name, .. }) in study.data.sensors.iter().enumerate() {
        let least = size(study, sensor, smallest, coding)?;
        if least > most {
            let whose = name.as_ref().map(|name| format!(" of {name:?}")).unwrap_or_default();
            return Err(too_small(most, &format!("the smallest f{whose} takes {least}")));
        }
    }
    Ok(())
}

/// The shape of X's convolutions, if those of full size do not fit.
pub(super) fn smaller_convolutions(
    study: &Study,
    sensor: usize,
    coding: Coding,
) -> Result<Option<Shape>> {
    let Some(most) = study.edge_size.filter(|_| !study.sensors[sensor].images.is_empty()) else {
        return Ok(None);
    };
    let full = study.regularisation.shape;
    let shapes: Vec<Shape> =
        (FEWEST_FILTERS..=full.filters).map(|filters| with_filters(full, filters)).collect();
    let share = ((1.0 - LEFT_BY_CONVOLUTIONS) * most as f64) as usize;
    let shape = largest(study, sensor, &shapes, coding, share)?.unwrap_or(shapes[0]);
    Ok((shape.filters < full.filters).then_some(shape))
}

/// The shapes of f that are worth a trial: the widest that fits with each number of bins, and a
/// deeper one where there is room left. There is at least one.
pub(super) fn shapes(study: &Study, sensor: usize, coding: Coding) -> Result<Vec<Shape>> {
    let full = study.regularisation.shape;
    let Some(most) = study.edge_size else { return Ok(vec![full]) };
    if size(study, sensor, full, coding)? <= most {
        return Ok(vec![full]);
    }

    let mut encodings = vec![full.bins, full.bins / 2, 0];
    encodings.dedup();
    let widest = |depth: usize, bins: usize| {
        let widths = (NARROWEST..=full.width).step_by(WIDTH_STEP);
        let shapes = widths.map(|width| with_width(Shape { depth, bins, ..full }, width));
        largest(study, sensor, &shapes.collect::<Vec<_>>(), coding, most)
    };
    let mut shapes = Vec::new();
    for bins in encodings {
        let shallow = widest(full.depth.min(SHALLOW), bins)?;
        shapes.extend(shallow);
        if full.depth > SHALLOW
            && shallow.is_some_and(|shape| shape.width + WIDTH_STEP > full.width)
        {
            shapes.extend(widest(full.depth, bins)?);
        }
    }
    if shapes.is_empty() {
        shapes.push(widest(1, 0)?.ok_or_else(|| too_small(most, "the smallest f takes more"))?);
    }
    Ok(shapes)
}
