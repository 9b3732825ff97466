//! All that a model keeps in flash, as the members of one struct.

use super::text::{elements, float};
use crate::export::{Entries, Weights};

/// One field of a table's row. Each takes four bytes, so no compiler adds padding.
#[derive(Clone, Copy)]
pub(super) enum Word {
    Count(usize),
    Float(f32),
    Bits(u32),
}

impl Word {
    fn text(self) -> String {
        match self {
            Self::Count(count) => count.to_string(),
            Self::Float(number) => float(number),
            Self::Bits(bits) => format!("{bits:#010x}"),
        }
    }
}

pub(super) struct Member {
    pub(super) declaration: String,
    pub(super) values: String,
}

/// Each method that adds a member returns the C expression for it.
#[derive(Default)]
pub(super) struct Constants {
    pub(super) members: Vec<Member>,
    pub(super) bytes: usize,
}

impl Constants {
    /// `stem`, made unlike the name of any member so far.
    pub(super) fn numbered(&self, stem: &str) -> String {
        format!("{stem}_{}", self.members.len())
    }

    fn add(&mut self, kind: &str, name: &str, items: Vec<String>, item_bytes: usize) -> String {
        self.bytes += items.len() * item_bytes;
        let declaration = format!("{kind} {name}[{}]", items.len());
        self.members.push(Member { declaration, values: elements(items) });
        format!("model.{name}")
    }

    pub(super) fn list(
        &mut self,
        kind: &str,
        name: &str,
        words: impl IntoIterator<Item = Word>,
    ) -> String {
        self.add(kind, name, words.into_iter().map(Word::text).collect(), 4)
    }

    pub(super) fn floats(&mut self, name: &str, numbers: &[f32]) -> String {
        self.list("float", name, numbers.iter().copied().map(Word::Float))
    }

    pub(super) fn counts(&mut self, name: &str, counts: impl IntoIterator<Item = usize>) -> String {
        self.list("uint32_t", name, counts.into_iter().map(Word::Count))
    }

    /// An array of `struct kind`. C has no empty array, so a table without rows gets one of zeros.
    pub(super) fn table<const FIELDS: usize>(
        &mut self,
        kind: &str,
        name: &str,
        rows: impl IntoIterator<Item = [Word; FIELDS]>,
    ) -> String {
        let mut rows: Vec<[Word; FIELDS]> = rows.into_iter().collect();
        rows.resize(rows.len().max(1), [Word::Count(0); FIELDS]);
        let rows = rows.iter().map(|row| format!("{{{}}}", row.map(Word::text).join(", ")));
        self.add(&format!("struct {kind}"), name, rows.collect(), 4 * FIELDS)
    }

    /// Users' text is stored as numbers, so nothing in it needs escaping. Each text ends with a
    /// zero. Returns where each starts.
    pub(super) fn texts<'a>(
        &mut self,
        name: &str,
        texts: impl IntoIterator<Item = &'a String>,
    ) -> Vec<usize> {
        let mut bytes = Vec::new();
        let mut starts = Vec::new();
        for text in texts {
            starts.push(bytes.len());
            bytes.extend(text.bytes().chain([0]));
        }
        bytes.resize(bytes.len().next_multiple_of(4).max(4), 0);
        self.add("uint8_t", name, bytes.iter().map(u8::to_string).collect(), 1);
        starts
    }

    /// The entries of `weights` at `positions`, whose count is a multiple of four. `None` is 0.
    pub(super) fn weights(&mut self, weights: &Weights, positions: &[Option<usize>]) -> String {
        let words: Vec<Word> = match &weights.entries {
            Entries::Floats(floats) => {
                positions.iter().map(|at| Word::Float(at.map_or(0.0, |at| floats[at]))).collect()
            }
            Entries::Bytes { bytes, .. } => {
                let word = |four: &[Option<usize>]| {
                    // SXTB16 takes the even bytes of a word, and then the odd ones.
                    let lowest_first =
                        [0, 2, 1, 3].map(|at| four[at].map_or(0, |at| bytes[at].cast_unsigned()));
                    Word::Bits(u32::from_le_bytes(lowest_first))
                };
                positions.chunks(4).map(word).collect()
            }
        };
        self.list("weight_type", &self.numbered("weights"), words)
    }
}
