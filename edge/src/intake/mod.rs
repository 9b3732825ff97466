//! From a file or a pipe into the spool.

mod accept;
mod codes;
mod input;
mod pipeline;

pub(crate) use accept::Acceptor;
pub(crate) use codes::print_codes;
pub(crate) use pipeline::Intake;
