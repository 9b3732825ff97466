//! Plots, as SVG with a legend underneath.

use std::ops::Range;

use plotters::{coord::types::RangedCoordf64, prelude::*};

use super::{
    ink::{Canvas, Drawn, Ink},
    labels::{FONT, LINE, Placer, short, width},
};
use crate::error::{Error, Result};

const WIDTH: u32 = 520;
const HEIGHT: u32 = 360;
/// The legend's left margin, and the width of each of its keys.
const LEGEND_MARGIN: i32 = 20;
const KEY: i32 = 18;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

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
    pub(crate) ink: Ink,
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
            ink: Ink::InTurn,
        }
    }
}

pub(crate) struct Plot {
    pub(crate) x_title: String,
    pub(crate) y_title: String,
    pub(crate) series: Vec<Series>,
    /// Each x is the base-2 logarithm of the figure that the axis shows.
    pub(crate) doubling: bool,
}

/// Where a series stands in the legend.
struct LegendEntry {
    position: usize,
    left: i32,
    top: i32,
}

fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    let least = values.clone().fold(f64::MAX, f64::min);
    let most = values.fold(f64::MIN, f64::max);
    let margin = if most > least { 0.06 * (most - least) } else { 0.5 };
    if least > most { 0.0..1.0 } else { least - margin..most + margin }
}

impl Plot {
    pub(crate) fn new(x_title: impl ToString, y_title: impl ToString, series: Vec<Series>) -> Self {
        Self { x_title: x_title.to_string(), y_title: y_title.to_string(), series, doubling: false }
    }

    pub(crate) fn svg(&self) -> Result<String> {
        let legend = self.legend();
        let height = legend.last().map_or(HEIGHT, |entry| (entry.top + LINE + 2) as u32);
        let mut svg = String::new();
        let canvas = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        self.draw(&canvas, &legend).map_err(Error::output)?;
        drop(canvas);
        Ok(svg)
    }

    fn legend(&self) -> Vec<LegendEntry> {
        let mut entries = Vec::new();
        let mut left = LEGEND_MARGIN;
        let mut top = HEIGHT as i32 + 8;
        for (position, series) in self.series.iter().enumerate() {
            if series.name.is_empty() {
                continue;
            }
            let length = KEY + 12 + width(&short(&series.name));
            if left + length > WIDTH as i32 {
                left = LEGEND_MARGIN;
                top += LINE + 2;
            }
            entries.push(LegendEntry { position, left, top });
            left += length;
        }
        entries
    }

    /// Each x but those of level lines.
    fn xs(&self) -> impl Iterator<Item = f64> + Clone {
        let placed = self.series.iter().filter(|series| series.mark != Mark::Level);
        placed.flat_map(|series| &series.points).map(|point| point.0)
    }

    fn draw(&self, canvas: &Canvas<'_>, legend: &[LegendEntry]) -> Drawn {
        canvas.fill(&WHITE)?;
        let ys = self.series.iter().flat_map(|series| &series.points).map(|point| point.1);
        let (above_legend, _) = canvas.split_vertically(HEIGHT);
        let mut chart = ChartBuilder::on(&above_legend)
            .margin(8)
            .x_label_area_size(46)
            .y_label_area_size(70)
            .build_cartesian_2d(span(self.xs()), span(ys))?;
        self.draw_axes(&mut chart)?;
        self.draw_series(canvas, &mut chart)?;
        self.draw_labels(canvas, &chart)?;
        legend.iter().try_for_each(|entry| self.draw_key(canvas, entry))?;
        Ok(canvas.present()?)
    }

    fn draw_axes(&self, chart: &mut Chart<'_, '_>) -> Drawn {
        let counts = self.xs().all(|x| x.fract() == 0.0);
        let plain = |value: &f64| ((value * 1e6).round() / 1e6 + 0.0).to_string();
        let x_label = |x: &f64| match (x - x.round()).abs() < 1e-6 {
            true if self.doubling => x.round().exp2().to_string(),
            false if self.doubling || counts => String::new(),
            _ => plain(x),
        };
        chart
            .configure_mesh()
            .x_desc(short(&self.x_title))
            .y_desc(short(&self.y_title))
            .x_labels(8)
            .y_labels(8)
            .x_label_formatter(&x_label)
            .y_label_formatter(&plain)
            .label_style(FONT)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.08))
            .axis_style(BLACK.mix(0.4))
            .draw()?;
        Ok(())
    }

    /// The first series is drawn last, on top.
    fn draw_series(&self, canvas: &Canvas<'_>, chart: &mut Chart<'_, '_>) -> Drawn {
        for (position, Series { mark, points, ink, .. }) in self.series.iter().enumerate().rev() {
            let pen = ink.pen(position);
            let stroke = pen.colour.stroke_width(2);
            if matches!(mark, Mark::Path | Mark::Curve) {
                chart.draw_series(LineSeries::new(points.iter().copied(), stroke))?;
            }
            if let (Mark::Level, Some(&(_, y))) = (mark, points.first()) {
                let Range { start, end } = chart.x_range();
                chart.draw_series(DashedLineSeries::new([(start, y), (end, y)], 6, 4, stroke))?;
            }
            for pixel in points.iter().map(|point| chart.backend_coord(point)) {
                match mark {
                    Mark::Path | Mark::Dots => pen.mark(canvas, pixel, 3, 1.0)?,
                    Mark::Cloud => pen.mark(canvas, pixel, 2, 0.55)?,
                    Mark::Curve | Mark::Level => {}
                }
            }
        }
        Ok(())
    }

    fn draw_labels(&self, canvas: &Canvas<'_>, chart: &Chart<'_, '_>) -> Drawn {
        let (across, down) = chart.plotting_area().get_pixel_range();
        let mut placer = Placer::within(across.start..WIDTH as i32, down);
        for (position, series) in self.series.iter().enumerate() {
            let style = FONT.into_font().color(&series.ink.pen(position).colour);
            for (label, point) in series.labels.iter().map(|label| short(label)).zip(&series.points)
            {
                if let Some(corner) = placer.place(&label, chart.backend_coord(point)) {
                    canvas.draw_text(&label, &style, corner)?;
                }
            }
        }
        Ok(())
    }

    fn draw_key(
        &self,
        canvas: &Canvas<'_>,
        &LegendEntry { position, left, top }: &LegendEntry,
    ) -> Drawn {
        let series = &self.series[position];
        let pen = series.ink.pen(position);
        let middle = top + 6;
        let dash = |from: i32, to: i32| {
            let corners = [(left + from, middle - 1), (left + to, middle + 1)];
            canvas.draw(&Rectangle::new(corners, pen.colour.filled()))
        };
        match series.mark {
            Mark::Level => dash(0, 7).and(dash(11, KEY))?,
            Mark::Path | Mark::Curve => dash(0, KEY)?,
            Mark::Dots | Mark::Cloud => {}
        }
        if !matches!(series.mark, Mark::Level | Mark::Curve) {
            pen.mark(canvas, (left + KEY / 2, middle), 4, 1.0)?;
        }
        Ok(canvas.draw_text(&short(&series.name), &FONT.into(), (left + KEY + 5, top))?)
    }
}
