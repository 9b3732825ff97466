//! Frames: many samples in one small message that needs no connection and no reply.
//!
//! `docs/frames.md` is the specification. The C export has the same packer, in `frames.c`, and a test
//! holds the two to the same bytes.

mod format;
mod layout;
mod packer;
mod tag;
#[cfg(test)]
mod tests;
mod timing;

pub use format::{COUNTER_LAP, Frame, MOST_BYTES, Numbering, Provenance, Sample};
pub use layout::{FrameOptions, Layout, Stamp};
pub use packer::{Packed, Packer};
pub use tag::Tag;
pub use timing::PERIODS;
