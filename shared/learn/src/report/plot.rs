//! Plots, as SVG with a legend underneath.

use std::ops::Range;

use plotters::{coord::Shift, prelude::*};

use crate::{Error, Result};

const WIDTH: u32 = 520;
const HEIGHT: u32 = 360;
const FONT: (&str, u32) = ("sans-serif", 17);
/// About the width of a letter, and the height of a line.
const LETTER: (i32, i32) = (7, 16);
const LONGEST_LABEL: usize = 22;
const COLOURS: [u32; 12] = [
    0x0b62b0, 0xd55e00, 0x009e73, 0xb8549a, 0xc79400, 0x3fa7dc, 0x444444, 0x8c564b, 0x6f4bc0,
    0x7f9a12, 0xd11141, 0x8a94a0,
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    /// A line through dots.
    Path,
    Curve,
    Dots,
    /// Many faint dots.
    Cloud,
    /// A dashed line across the plot, at the height of the first point.
    Level,
}

pub(crate) struct Series {
    /// An empty name stays out of the legend.
    pub(crate) name: String,
    pub(crate) mark: Mark,
    pub(crate) points: Vec<(f64, f64)>,
    /// For the first points. One that would cover an earlier one is left out.
    pub(crate) labels: Vec<String>,
    /// Its place in the palette, if that is not its place among the series.
    pub(crate) colour_of: Option<usize>,
}

impl Series {
    pub(crate) fn new(
        name: impl ToString,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self {
            name: name.to_string(),
            mark,
            points: points.into_iter().collect(),
            labels: Vec::new(),
            colour_of: None,
        }
    }
}

pub(crate) struct Plot {
    pub(crate) axes: [String; 2],
    pub(crate) series: Vec<Series>,
    /// Each x is the base-2 logarithm of the figure that the axis shows.
    pub(crate) doubling: bool,
}

fn span(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (least, most) = values
        .fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    let margin = if most > least { 0.06 * (most - least) } else { 0.5 };
    if least > most { 0.0..1.0 } else { least - margin..most + margin }
}

fn short(label: &str) -> String {
    let mut letters = label.chars().filter(|letter| !letter.is_control());
    let start: String = letters.by_ref().take(LONGEST_LABEL).collect();
    if letters.next().is_some() { start + "…" } else { start }
}

fn width(label: &str) -> i32 {
    LETTER.0 * label.chars().count() as i32 + 6
}

impl Plot {
    pub(crate) fn new(x: impl ToString, y: impl ToString, series: Vec<Series>) -> Self {
        Self { axes: [x.to_string(), y.to_string()], series, doubling: false }
    }

    fn colour(&self, position: usize) -> RGBColor {
        let [_, red, green, blue] = COLOURS
            [self.series[position].colour_of.unwrap_or(position) % COLOURS.len()]
        .to_be_bytes();
        RGBColor(red, green, blue)
    }

    /// Where each named series stands in the legend.
    fn legend(&self) -> Vec<(usize, (i32, i32))> {
        let mut next = (20, HEIGHT as i32 + 8);
        let named = self.series.iter().enumerate().filter(|(_, series)| !series.name.is_empty());
        let place = |(position, series): (usize, &Series)| {
            let length = 36 + width(&short(&series.name));
            let at =
                if next.0 + length > WIDTH as i32 { (20, next.1 + LETTER.1 + 4) } else { next };
            next = (at.0 + length, at.1);
            (position, at)
        };
        named.map(place).collect()
    }

    pub(crate) fn svg(&self) -> Result<String> {
        let (mut svg, legend) = (String::new(), self.legend());
        let height = legend.last().map_or(HEIGHT, |(_, at)| (at.1 + LETTER.1 + 4) as u32);
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        self.draw(&area, &legend).and_then(|()| Ok(area.present()?)).map_err(Error::output)?;
        drop(area);
        Ok(svg)
    }

    fn draw(
        &self,
        area: &DrawingArea<SVGBackend<'_>, Shift>,
        legend: &[(usize, (i32, i32))],
    ) -> Result<(), Box<dyn std::error::Error>> {
        area.fill(&WHITE)?;
        let spread = self
            .series
            .iter()
            .filter(|series| series.mark != Mark::Level)
            .flat_map(|series| &series.points);
        let (xs, ys) = (
            span(spread.map(|point| point.0)),
            span(self.series.iter().flat_map(|series| &series.points).map(|point| point.1)),
        );
        let top = area.split_vertically(HEIGHT).0;
        let mut chart = ChartBuilder::on(&top)
            .margin(8)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(xs.clone(), ys)?;
        let counted = self
            .series
            .iter()
            .filter(|series| series.mark != Mark::Level)
            .all(|series| series.points.iter().all(|point| point.0.fract() == 0.0));
        let plain = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
        let x_label = |x: &f64| match (self.doubling, (x - x.round()).abs() < 1e-6) {
            (true, true) => x.round().exp2().to_string(),
            (_, false) if self.doubling || counted => String::new(),
            _ => plain(x),
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(short(&self.axes[0]))
            .y_desc(short(&self.axes[1]))
            .x_labels(9)
            .y_labels(8)
            .x_label_formatter(&x_label)
            .y_label_formatter(&plain);
        mesh.label_style(FONT)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.08))
            .axis_style(BLACK.mix(0.4))
            .draw()?;
        // The first series is drawn last, on top.
        for (position, Series { mark, points, .. }) in self.series.iter().enumerate().rev() {
            let colour = self.colour(position);
            let dots = |size, colour: RGBAColor| {
                points.iter().map(move |&point| Circle::new(point, size, colour.filled()))
            };
            if matches!(mark, Mark::Path | Mark::Curve) {
                chart
                    .draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))?;
            }
            match (mark, points.first()) {
                (Mark::Path | Mark::Dots, _) => drop(chart.draw_series(dots(3, colour.into()))?),
                (Mark::Cloud, _) => drop(chart.draw_series(dots(2, colour.mix(0.35)))?),
                (Mark::Level, Some(&(_, y))) => drop(chart.draw_series(DashedLineSeries::new(
                    [(xs.start, y), (xs.end, y)],
                    6,
                    4,
                    colour.stroke_width(2),
                ))?),
                _ => {}
            }
        }
        let mut taken: Vec<(i32, i32, i32)> = Vec::new();
        for (position, series) in self.series.iter().enumerate() {
            for (label, point) in series.labels.iter().map(|label| short(label)).zip(&series.points)
            {
                let ((x, y), length) = (chart.backend_coord(point), width(&label));
                let free = |&(left, top): &(i32, i32)| {
                    let apart = |&(x, y, other): &(i32, i32, i32)| {
                        left >= x + other || x >= left + length || (top - y).abs() >= LETTER.1 - 2
                    };
                    left >= 64 && left + length <= WIDTH as i32 && taken.iter().all(apart)
                };
                let around = [
                    (x + 5, y - 6),
                    (x - length, y - 6),
                    (x - length / 2, y - 18),
                    (x - length / 2, y + 6),
                ];
                if let Some((left, top)) = around.into_iter().find(free) {
                    let colour = if series.name.is_empty() { BLACK } else { self.colour(position) };
                    area.draw_text(&label, &FONT.into_font().color(&colour), (left, top))?;
                    taken.push((left, top, length));
                }
            }
        }
        for &(position, (x, y)) in legend {
            let (series, colour) = (&self.series[position], self.colour(position).filled());
            let keys: &[_] =
                if series.mark == Mark::Level { &[0..7, 11..18] } else { &[0..9, 9..18] };
            keys.iter().try_for_each(|key| {
                area.draw(&Rectangle::new([(x + key.start, y + 4), (x + key.end, y + 8)], colour))
            })?;
            area.draw_text(&short(&series.name), &FONT.into(), (x + 23, y))?;
        }
        Ok(())
    }
}
