mod columns;
mod formats;
mod raw;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use formats::{Format, Output};
use sidewire_proto::v1::{ListKeptRequest, ListResultsRequest};
use sidewire_service::{BadInput, CloudOptions};

use crate::{period::Period, remote::Remote};

/// Print stored results, in the order in which they were stored
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire results --cloud http://127.0.0.1:7433 --device pump-1 --follow"
)]
pub(crate) struct Args {
    /// Go on printing results as they are stored
    #[arg(long)]
    follow: bool,
    /// Only this device's results
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Start after the result whose line has this cursor
    #[arg(long)]
    cursor: Option<String>,
    /// Stop after this many results
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print each label's probability, for the 64 most probable labels
    #[arg(long)]
    probabilities: bool,
    /// In CSV, text that a spreadsheet would run starts with a quote. Parquet keeps all text exactly
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Format,
    /// Print the samples that `edge --raw-share` uploaded, with their S and late labels, as rows for `train`
    #[arg(long, conflicts_with_all = ["follow", "cursor", "limit", "probabilities", "format"])]
    raw: bool,
    #[command(flatten)]
    cloud: CloudOptions,
}

pub(crate) fn run(args: Args) -> Result<()> {
    if args.format == Format::Parquet && args.follow && args.limit.is_none() {
        bail!(BadInput("a Parquet file needs an end, so --follow needs --limit".into()));
    }
    if args.format == Format::Parquet && io::stdout().is_terminal() {
        bail!(BadInput("Parquet is not text. Send it to a file with > FILE".into()));
    }
    let mut remote = Remote::connect(&args.cloud, args.follow)?;
    let since = args.period.since_millis();
    let until = args.period.until_millis();
    let device = args.device.unwrap_or_default();
    if args.raw {
        return raw::print(
            &mut remote,
            ListKeptRequest { since, until, ..ListKeptRequest::default() },
            &device,
        );
    }
    let mut left = args.limit.unwrap_or(u64::MAX);
    let mut request = ListResultsRequest {
        cursor: args.cursor.unwrap_or_default(),
        device,
        since,
        until,
        limit: 0,
        probabilities: args.probabilities,
        wait: args.follow,
    };
    let mut output = Output::start(args.format)?;
    while left > 0 {
        request.limit = left.min(5000) as u32;
        let page = remote
            .call(async |client| Ok(client.list_results(request.clone()).await?.into_inner()))?;
        left = left.saturating_sub(page.results.len() as u64);
        output.write(page.results)?;
        request.cursor = page.cursor;
        if page.end && !args.follow {
            break;
        }
    }
    output.finish()
}
