//! `--status`.

use std::io::{self, Write};

use serde_json::json;

use crate::spool::State;

pub(crate) fn print_status(state: &State) -> io::Result<()> {
    let line = json!({
        "device": state.device,
        "epoch": state.epoch,
        "depth": state.depth(),
        "bytes": state.bytes,
        "age_seconds": state.age_seconds(),
        "accepted": state.next_seq,
        "dropped": state.dropped,
        "lost": state.lost_or_destroyed(),
    });
    writeln!(io::stdout(), "{line}")
}
