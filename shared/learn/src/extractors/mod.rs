//! From a schema's row to a network's output: a fixed front, then a trained tower.
//!
//! Training runs the front's own layers once over its rows, so the deployed preprocessing cannot
//! differ from the trained one.

mod convolutional;
mod disturb;
mod front;
mod pieces;
mod scale;
mod series;
mod tower;
mod variation;
mod view;

pub(crate) use front::{Extractor, Front, Pretrained, Trends};
pub(crate) use tower::{EMBEDDING, SUMMARY, Shape, Tower, in_chunks};
pub(crate) use view::{Batch, Block, Image, View};
