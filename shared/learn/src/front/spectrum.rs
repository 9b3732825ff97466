//! The spectral front end for sensor windows.
//!
//! Each channel gives its level, spread, extremes, skew and power in geometric bands,
//! and each pair of channels its correlation. None depends on where in a cycle the window
//! starts. The coarse time course is added where it differs between classes, as for gestures.

use std::f32::consts::TAU;

use super::{Block, Source, scale::Scale};
use crate::{
    Result,
    onnx::{Builder, Wire},
};

/// A shorter window is read as a vector.
pub(super) const SHORTEST: usize = 8;
/// The spectrum of a longer window is the mean over frames of this length.
const FRAME: usize = 128;
const BANDS: usize = 10;
const SEGMENTS: usize = 16;
const MOST_CORRELATED_CHANNELS: usize = 16;
/// Keeps the logarithm of a silent channel finite.
const FLOOR: f32 = 1e-4;

/// `channels` holds each channel's positions in `row`.
pub(super) fn describe(
    graph: &mut Builder,
    row: &Wire,
    channels: &[Vec<usize>],
    source: &Source<'_>,
) -> Result<Vec<Block<f32>>> {
    let (count, length, positions) = (channels.len(), channels[0].len(), channels.concat());
    let mut series =
        Block { wire: row.clone(), width: positions.len(), values: source.take(&positions) };
    series.wire = if positions.windows(2).all(|pair| pair[0] < pair[1]) {
        graph.columns(row, positions)
    } else {
        // Time x channels. A transpose is several times faster than gathering each number.
        let stored = graph.columns(row, positions[0]..positions[0] + series.width);
        let stored = graph.reshape(&stored, &[length, count]);
        let turned = graph.transpose(&stored, &[0, 2, 1]);
        graph.reshape(&turned, &[series.width])
    };
    Scale::shared(&series, source.train, |at| at / length, count).apply(graph, &mut series);
    let x = graph.reshape(&series.wire, &[count, length]);

    let mean = graph.reduce("ReduceMean", &x, 2, true);
    let centred = graph.op("Sub", &[&x, &mean]);
    let squares = graph.op("Mul", &[&centred, &centred]);
    let variance = graph.reduce("ReduceMean", &squares, 2, true);
    let variance = graph.by("Add", &variance, &[FLOOR]);
    let spread = graph.op("Sqrt", &[&variance]);
    let unit = graph.op("Div", &[&centred, &spread]);
    let third = graph.op("Mul", &[&squares, &unit]);
    let third = graph.reduce("ReduceMean", &third, 2, true);
    let (power, bands) = band_powers(graph, &centred, count, length);
    let parts = [
        mean,
        graph.op("Log", &[&variance]),
        graph.reduce("ReduceMin", &x, 2, true),
        graph.reduce("ReduceMax", &x, 2, true),
        graph.op("Div", &[&third, &variance]),
    ];
    let mut width = count * (parts.len() + bands);
    let mut parts: Vec<Wire> =
        parts.iter().chain([&power]).map(|part| graph.op("Flatten", &[part])).collect();
    if (2..=MOST_CORRELATED_CHANNELS).contains(&count) {
        let turned = graph.transpose(&unit, &[0, 2, 1]);
        let products = graph.op("MatMul", &[&unit, &turned]);
        let products = graph.op("Flatten", &[&products]);
        parts.push(
            graph.columns(&products, (0..count * count).filter(|at| at / count < at % count)),
        );
        width += count * (count - 1) / 2;
    }
    let joined = graph.concat(&parts);
    let mut blocks = vec![source.run(graph, joined, width)?];

    let segments = SEGMENTS.min(length);
    let averaging = matrix(graph, length, segments, |time, segment| {
        f32::from(time * segments / length == segment)
    });
    let mut with_course = graph.clone();
    let course = with_course.op("MatMul", &[&centred, &averaging]);
    let course = with_course.op("Flatten", &[&course]);
    let course = source.run(&with_course, course, count * segments)?;
    if source.labels.is_none_or(|labels| tells_classes_apart(&course, labels, source)) {
        *graph = with_course;
        blocks.push(course);
    } else {
        graph.graph.initializer.pop();
    }
    Ok(blocks)
}

fn matrix(
    graph: &mut Builder,
    rows: usize,
    columns: usize,
    entry: impl Fn(usize, usize) -> f32,
) -> Wire {
    let entries: Vec<f32> =
        (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect();
    graph.numbers(&[rows, columns], &entries)
}

/// The log power of each channel in each band, and the number of bands.
fn band_powers(graph: &mut Builder, centred: &Wire, count: usize, length: usize) -> (Wire, usize) {
    let (frame, frames) = (length.min(FRAME), length.div_ceil(FRAME));
    let mut framed = centred.clone();
    if frames > 1 {
        let start = |number: usize| number * (length - frame) / (frames - 1);
        let times = (0..count * frames * frame)
            .map(|at| at / (frames * frame) * length + start(at / frame % frames) + at % frame);
        let flat = graph.op("Flatten", &[centred]);
        let flat = graph.columns(&flat, times);
        framed = graph.reshape(&flat, &[count * frames, frame]);
    }
    // Columns alternate between the cosine and the sine of frequencies 1 to `bins`, tapered.
    let bins = frame / 2;
    let transform = matrix(graph, frame, 2 * bins, |time, column| {
        let angle = TAU * ((column / 2 + 1) * time % frame) as f32 / frame as f32;
        let taper = (TAU / 2.0 * (time as f32 + 0.5) / frame as f32).sin().sqrt();
        taper * if column % 2 == 0 { angle.cos() } else { angle.sin() } / frame as f32
    });
    let edge = |band: usize| (bins as f32 + 1.0).powf(band as f32 / BANDS as f32).round() as usize;
    let mut edges: Vec<usize> = (0..=BANDS).map(edge).collect();
    edges.dedup();
    let bands = edges.len() - 1;
    let pooling = matrix(graph, 2 * bins, bands, |row, band| {
        f32::from((edges[band]..edges[band + 1]).contains(&(row / 2 + 1)))
    });
    let amplitudes = graph.op("MatMul", &[&framed, &transform]);
    let powers = graph.op("Mul", &[&amplitudes, &amplitudes]);
    let mut pooled = graph.op("MatMul", &[&powers, &pooling]);
    if frames > 1 {
        pooled = graph.reshape(&pooled, &[count, frames, bands]);
        pooled = graph.reduce("ReduceMean", &pooled, 2, false);
    }
    let floored = graph.by("Add", &pooled, &[FLOOR / 10.0]);
    (graph.op("Log", &[&floored]), bands)
}

/// Whether the classes explain more of some column's variance than chance would, by 5 points.
fn tells_classes_apart(block: &Block<f32>, labels: &[u32], source: &Source<'_>) -> bool {
    let rows = &source.train.indices;
    let classes = rows.iter().map(|&row| labels[row] as usize + 1).max().unwrap_or(1);
    (0..block.width).any(|column| {
        let (mut sums, mut squares) = (vec![(0.0, 0.0); classes], 0.0);
        for &row in rows {
            let (value, class) = (
                f64::from(block.values[row * block.width + column]),
                &mut sums[labels[row] as usize],
            );
            *class = (class.0 + value, class.1 + 1.0);
            squares += value * value;
        }
        let common = sums.iter().map(|class| class.0).sum::<f64>().powi(2) / rows.len() as f64;
        let between: f64 = sums.iter().map(|(sum, count)| sum * sum / f64::max(*count, 1.0)).sum();
        (between - common) / (squares - common) > 0.05 + 4.0 * classes as f64 / rows.len() as f64
    })
}
