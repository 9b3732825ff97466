//! Users' files and users' mistakes.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod cells;
mod command_line;
mod mistakes;
mod pictures;
mod room;
mod shapes;
mod spellings;
mod times;
mod typed;
