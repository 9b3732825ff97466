//! Suspect marks, as runs: they are rare, or else a failed sensor gives one for every sample.

use super::bits::{BitReader, BitWriter, Malformed};
use crate::Suspect;

const RUN_ORDER: u32 = 1;

/// For each run, its mark in 2 bits and its length less one.
pub fn write_marks(bits: &mut BitWriter, marks: &[Option<Suspect>]) {
    for run in marks.chunk_by(PartialEq::eq) {
        let number = match run[0] {
            None => 0,
            Some(Suspect::Missing) => 1,
            Some(Suspect::OutOfRange) => 2,
        };
        bits.field(number, 2);
        bits.golomb(run.len() as u64 - 1, RUN_ORDER);
    }
}

pub fn read_marks(
    bits: &mut BitReader<'_>,
    count: usize,
) -> Result<Vec<Option<Suspect>>, Malformed> {
    let mut marks = Vec::with_capacity(count);
    while marks.len() < count {
        // A mark that this program does not know is still a mark.
        let mark = match bits.field(2)? {
            0 => None,
            1 => Some(Suspect::Missing),
            _ => Some(Suspect::OutOfRange),
        };
        let length = 1 + bits.count(RUN_ORDER, count - marks.len() - 1)?;
        marks.resize(marks.len() + length, mark);
    }
    Ok(marks)
}
