use std::path::PathBuf;

use anyhow::Result;
use sidewire_data::{Error, InputOptions, KeyColumns, Reader};
use sidewire_service::CloudOptions;

use crate::{live, remote::Remote, side_feed::SideFeed};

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

pub(crate) fn run(args: Args) -> Result<()> {
    let is_live = Reader::is_pipe(&args.data);
    let stop = live::stop_signal(&args.data)?;
    let reader = sidewire_service::open_input(&args.data, &args.read, &stop)?;
    let name = reader.name().to_owned();
    let keys = KeyColumns { key: Some(args.key), time: args.time };
    reader.require(keys.names())?;

    let mut remote = Remote::connect(&args.cloud, is_live)?;
    remote.stop = stop.clone();
    let mut feed = SideFeed::new(remote, keys, args.side, is_live, reader.bad_rows())?;
    let ahead = (WAITING_NUMBERS / feed.width()).clamp(1, 5000);
    live::send_all(reader, is_live, ahead, &mut feed)?;
    if feed.stored() == 0 && !stop.is_cancelled() {
        return Err(Error::no_samples(&name, None).into());
    }
    tracing::info!("stored {} side rows", feed.stored());
    Ok(())
}
