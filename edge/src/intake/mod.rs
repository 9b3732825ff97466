//! From files or a pipe into the spool.

mod accept;
mod codes;
mod direct;
mod feed;
mod follow;
mod frames;
mod group;
mod input;
mod logs;
mod open_line;
mod pipeline;
mod resume;

pub(crate) use accept::Acceptor;
pub(crate) use codes::print_codes;
pub(crate) use frames::print_frames;
pub(crate) use pipeline::Intake;
