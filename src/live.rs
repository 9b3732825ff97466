//! Records for the cloud, from a file or a live pipe.

use std::{path::Path, sync::mpsc::sync_channel};

use anyhow::Result;
use sidewire_data::{Reader, Record};
use tokio_util::sync::CancellationToken;

/// What sends records in calls.
pub(crate) trait Feed {
    fn add(&mut self, record: sidewire_data::Result<Record>) -> Result<()>;

    /// Stores the records that wait.
    fn flush(&mut self) -> Result<()>;
}

/// A file can be sent again. What has left a pipe cannot, so for one this gives a token that SIGINT or
/// SIGTERM cancels, and the command then stores what it has read.
pub(crate) fn stop_signal(input: &Path) -> Result<CancellationToken> {
    if !Reader::is_pipe(input) {
        return Ok(CancellationToken::new());
    }
    let runtime = sidewire_service::threads(1)?;
    let stop = runtime.block_on(async { sidewire_service::shutdown_or_hang_up() })?;
    let stopped = stop.clone().cancelled_owned();
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(stopped))?;
    Ok(stop)
}

/// Sends every record, and reads at most `ahead` of them before the cloud has taken the last.
pub(crate) fn send_all(
    mut reader: Reader,
    is_live: bool,
    ahead: usize,
    feed: &mut impl Feed,
) -> Result<()> {
    let (records, ready) = sync_channel(ahead);
    std::thread::spawn(move || reader.try_for_each(|record| records.send(record)).ok());
    loop {
        // A live row goes at once, with any that arrived during the last call.
        let record = match ready.try_recv() {
            Ok(record) => record,
            Err(_) => {
                if is_live {
                    feed.flush()?;
                }
                let Ok(record) = ready.recv() else { return feed.flush() };
                record
            }
        };
        feed.add(record)?;
    }
}
