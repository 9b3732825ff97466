//! Samples packed to the bit. Frames and the gRPC stream's batches are both made of these parts.

mod bits;
mod keys;
mod marks;
mod series;

pub use bits::{BitReader, BitWriter, Malformed};
pub use keys::KeyTable;
pub use marks::{read_marks, write_marks};
pub use series::{Gaps, best_order, read_series, write_series};
