//! The colours and shapes that tell series apart.

use plotters::{coord::Shift, prelude::*};

/// Neighbours differ strongly, and the first six suit colour-blind readers.
const COLOURS: [u32; 20] = [
    0x0b62b0, 0xd55e00, 0x009e73, 0xb8549a, 0xc79400, 0x3fa7dc, 0x444444, 0x8c564b, 0x6f4bc0,
    0x7f9a12, 0xd11141, 0x00767a, 0xff8c69, 0x1a237e, 0x4cc94c, 0xe060e0, 0x6b5b00, 0x9a8cf0,
    0x7a0f3c, 0x7d8fa3,
];
const SHAPES: [Shape; 6] =
    [Shape::Disc, Shape::Square, Shape::Up, Shape::Diamond, Shape::Down, Shape::Cross];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Disc,
    Square,
    Up,
    Diamond,
    Down,
    Cross,
}

/// How a series is drawn.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ink {
    /// By its place among the plot's series.
    InTurn,
    /// This place in the palette. The first 60 all differ, in colour or in shape.
    Nth(usize),
    Black,
    Grey,
}

/// A colour with a shape.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Pen {
    pub(super) colour: RGBColor,
    shape: Shape,
}

pub(super) type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(super) type Drawn = Result<(), Box<dyn std::error::Error>>;

impl Ink {
    /// For the series at `position` in its plot.
    pub(super) fn pen(self, position: usize) -> Pen {
        let place = match self {
            Self::InTurn => position,
            Self::Nth(place) => place,
            Self::Black => return Pen { colour: RGBColor(0, 0, 0), shape: Shape::Disc },
            Self::Grey => return Pen { colour: RGBColor(138, 148, 160), shape: Shape::Disc },
        };
        let [_, red, green, blue] = COLOURS[place % COLOURS.len()].to_be_bytes();
        Pen { colour: RGBColor(red, green, blue), shape: SHAPES[place % SHAPES.len()] }
    }
}

impl Pen {
    /// Draws one mark of about the radius `size`, centred on a pixel.
    pub(super) fn mark(
        self,
        canvas: &Canvas<'_>,
        (x, y): (i32, i32),
        size: i32,
        opacity: f64,
    ) -> Drawn {
        let colour = self.colour.mix(opacity);
        let reach = size + 1;
        let corners = match self.shape {
            Shape::Disc => return Ok(canvas.draw(&Circle::new((x, y), size, colour.filled()))?),
            Shape::Cross => {
                return Ok(canvas.draw(&Cross::new((x, y), size, colour.stroke_width(2)))?);
            }
            Shape::Square => vec![(-size, -size), (size, -size), (size, size), (-size, size)],
            Shape::Up => vec![(0, -reach), (reach, size), (-reach, size)],
            Shape::Down => vec![(0, reach), (reach, -size), (-reach, -size)],
            Shape::Diamond => vec![(0, -reach), (reach, 0), (0, reach), (-reach, 0)],
        };
        let corners: Vec<_> =
            corners.into_iter().map(|(across, down)| (x + across, y + down)).collect();
        Ok(canvas.draw(&Polygon::new(corners, colour.filled()))?)
    }
}
