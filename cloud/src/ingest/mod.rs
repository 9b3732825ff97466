//! The cloud's core: samples in, durable results out. It knows nothing of any transport.
//!
//! A sample's path is `session` or `frames` → `submit` → `engine` → `writer`, and through `duplicates` if its
//! number is taken.

mod decode;
mod duplicates;
mod engine;
mod fleet;
mod frames;
mod inference;
mod labels;
mod late;
mod monitor;
mod notes;
mod parts;
mod query;
mod queue;
mod raw;
mod reader;
mod results;
mod retention;
mod rounds;
mod session;
mod sharing;
mod side_rows;
mod submit;
mod tally;
mod worker;
mod writer;

pub(crate) use fleet::{Device, Fleet};
pub(crate) use frames::{Frames, Verdict};
pub(crate) use inference::{Call, CallSide, Inference};
pub(crate) use labels::{Example, ExamplePage, ExampleQuery, Label, Labels, Progress, Subject};
pub(crate) use late::LateAnswers;
pub(crate) use monitor::{BundleReport, DeviceReport, Figures, Monitor, Point, Report};
pub(crate) use notes::Notes;
pub(crate) use parts::{Parts, Settings};
pub(crate) use queue::Queue;
pub(crate) use results::Results;
pub(crate) use retention::Retention;
pub(crate) use session::{Session, Sessions};
pub(crate) use side_rows::SideRows;
pub(crate) use worker::Worker;
pub(crate) use writer::{Health, Writer};
