//! The cloud's core: samples in, durable results out. It knows nothing of any transport.
//!
//! A sample's path is `session` → `submit` → `engine` → `writer`, and through `duplicates` if its
//! number is taken.

mod duplicates;
mod engine;
mod fleet;
mod inference;
mod late;
mod parts;
mod queue;
mod reader;
mod results;
mod retention;
mod session;
mod side_rows;
mod submit;
mod tally;
mod worker;
mod writer;

pub(crate) use fleet::{Device, Fleet};
pub(crate) use inference::{Call, CallSide, Inference};
pub(crate) use late::LateAnswers;
pub(crate) use parts::{Parts, Settings};
pub(crate) use queue::Queue;
pub(crate) use results::Results;
pub(crate) use retention::Retention;
pub(crate) use session::{Session, Sessions};
pub(crate) use side_rows::SideRows;
pub(crate) use worker::Worker;
pub(crate) use writer::{Health, Writer};
