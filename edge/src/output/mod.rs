//! What the agent prints: results, provisional answers, and the spool's status.

mod offline;
mod printer;
mod status;

pub(crate) use offline::{Accepted, Offline};
pub(crate) use printer::Printer;
pub(crate) use status::print_status;
