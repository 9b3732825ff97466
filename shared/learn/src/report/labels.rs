//! Places text so that none covers another, without knowing the reader's font.

use std::ops::Range;

/// The size that plotters is given. It writes 1 / 1.24 of that as the font's.
pub(super) const FONT: (&str, u32) = ("sans-serif", 17);
const EM: f64 = FONT.1 as f64 / 1.24;
pub(super) const LINE: i32 = 18;
const LONGEST_LABEL: usize = 22;

pub(super) fn short(label: &str) -> String {
    let mut letters = label.chars().filter(|letter| !letter.is_control());
    let start: String = letters.by_ref().take(LONGEST_LABEL).collect();
    if letters.next().is_some() { start + "…" } else { start }
}

/// At least the text's width in pixels, even in a font as wide as DejaVu Sans.
pub(super) fn width(text: &str) -> i32 {
    let ems = |letter: char| match letter {
        'm' | 'w' | 'M' | 'W' | '@' | '%' => 1.0,
        'i' | 'j' | 'l' | 'f' | 't' | 'r' | ' ' | '.' | ',' | '\'' | '|' => 0.42,
        'a'..='z' | '0'..='9' => 0.64,
        ..='\u{52f}' => 0.85,
        _ => 1.25,
    };
    (EM * text.chars().map(ems).sum::<f64>()).ceil() as i32 + 4
}

struct Taken {
    across: Range<i32>,
    top: i32,
}

/// The labels placed so far, within a frame.
pub(super) struct Placer {
    across: Range<i32>,
    down: Range<i32>,
    taken: Vec<Taken>,
}

impl Placer {
    pub(super) fn within(across: Range<i32>, down: Range<i32>) -> Self {
        Self { across, down, taken: Vec::new() }
    }

    /// The top left corner for a label beside the pixel (x, y), or `None` if there is no room.
    pub(super) fn place(&mut self, label: &str, (x, y): (i32, i32)) -> Option<(i32, i32)> {
        let width = width(label);
        let lefts = [x + 6, x - width - 2, x - width / 2];
        let tops = [y - LINE / 3, y - LINE - 1, y + 6];
        let corners = tops.into_iter().flat_map(|top| lefts.map(|left| (left, top)));
        // The middle of both would cover the point itself.
        let mut corners = corners.filter(|&corner| corner != (lefts[2], tops[0]));
        let (left, top) = corners.find(|&(left, top)| self.is_free(&(left..left + width), top))?;
        self.taken.push(Taken { across: left..left + width, top });
        Some((left, top))
    }

    fn is_free(&self, across: &Range<i32>, top: i32) -> bool {
        let inside = self.across.start <= across.start
            && across.end <= self.across.end
            && self.down.start <= top
            && top + LINE <= self.down.end;
        let apart = |other: &Taken| {
            across.start >= other.across.end
                || other.across.start >= across.end
                || (top - other.top).abs() >= LINE
        };
        inside && self.taken.iter().all(apart)
    }
}
