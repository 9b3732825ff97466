//! Users' files and users' mistakes.
#![allow(clippy::unwrap_used, reason = "these are tests")]

#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod command_line;
mod mistakes;
mod spellings;
