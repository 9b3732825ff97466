use std::{path::PathBuf, sync::mpsc::sync_channel};

use anyhow::Result;
use sidewire_data::{Error, InputOptions, KeyColumns, Reader};
use sidewire_service::CloudOptions;
use tokio_util::sync::CancellationToken;

use crate::{remote::Remote, side_feed::SideFeed};

/// Records that are read ahead of the cloud, at most.
const WAITING_NUMBERS: usize = 1 << 18;

/// Load side rows into the cloud, from a file or a live pipe
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire side test.csv --cloud http://127.0.0.1:7433 --key id")]
pub(crate) struct Args {
    /// The side rows, or - for JSON Lines on standard input
    data: PathBuf,
    /// Column of keys
    #[arg(long, value_name = "COL")]
    key: String,
    /// Column of times, or DATE,TIME for two [default: a row holds until one with a time does]
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// Columns to send [default: those that the cloud's bundles use]
    #[arg(long, value_name = "COLS")]
    side: Option<String>,
    #[command(flatten)]
    cloud: CloudOptions,
    #[command(flatten)]
    read: InputOptions,
}

/// A token that SIGINT or SIGTERM cancels, watched by a thread of its own.
fn stop_signal() -> Result<CancellationToken> {
    let runtime = sidewire_service::threads(1)?;
    let stop = runtime.block_on(async { sidewire_service::shutdown_or_hang_up() })?;
    let stopped = stop.clone().cancelled_owned();
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(stopped))?;
    Ok(stop)
}

pub(crate) fn run(args: Args) -> Result<()> {
    // A file can be sent again. What has left a pipe cannot, so a stop first stores it.
    let live = Reader::is_pipe(&args.data);
    let stop = if live { stop_signal()? } else { CancellationToken::new() };
    let mut reader = sidewire_service::open_input(&args.data, &args.read, &stop)?;
    let name = reader.name().to_owned();
    let keys = KeyColumns { key: Some(args.key), time: args.time };
    reader.require(keys.names())?;

    let mut remote = Remote::connect(&args.cloud, live)?;
    remote.stop = stop.clone();
    let mut feed = SideFeed::new(remote, keys, args.side, live, reader.bad_rows())?;
    let (records, ready) = sync_channel((WAITING_NUMBERS / feed.width()).clamp(1, 5000));
    std::thread::spawn(move || reader.try_for_each(|record| records.send(record)).ok());

    loop {
        // A live row goes at once, with any that arrived during the last call.
        let record = match ready.try_recv() {
            Ok(record) => record,
            Err(_) => {
                if live {
                    feed.flush()?;
                }
                let Ok(record) = ready.recv() else { break };
                record
            }
        };
        feed.add(record)?;
    }
    feed.flush()?;
    if feed.stored() == 0 && !stop.is_cancelled() {
        return Err(Error::no_samples(&name, None).into());
    }
    tracing::info!("stored {} side rows", feed.stored());
    Ok(())
}
