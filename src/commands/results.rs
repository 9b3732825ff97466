use std::io::{self, Write};

use anyhow::Result;
use sidewire_data::Time;
use sidewire_model::{Basis, Estimate, Probabilities, Remarks, ResultLine};
use sidewire_proto::v1::{ListResultsRequest, StoredResult};
use sidewire_service::{CloudOptions, delivery::suspect_from_number};

use crate::remote::Remote;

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
    /// Only samples at or after this time, as RFC 3339 or Unix time
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only samples before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Start after the result whose line has this cursor
    #[arg(long)]
    cursor: Option<String>,
    /// Stop after this many results
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print each label's probability, for the 64 most probable labels
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    cloud: CloudOptions,
}

fn write(result: StoredResult, out: &mut Vec<u8>) -> Result<()> {
    let (labels, probabilities): (Vec<_>, Vec<_>) =
        result.probabilities.into_iter().map(|each| (each.label, each.probability)).unzip();
    let basis = sidewire_service::basis(result.basis);
    let rejected = basis == Basis::Rejected;
    let line = ResultLine {
        device: &result.device,
        epoch: result.epoch,
        seq: result.seq,
        key: &result.key,
        time: Time::from_millis(result.time),
        bundle: result.bundle.parse().map_err(anyhow::Error::msg)?,
        label: (!rejected).then_some(&result.label),
        confidence: (!rejected).then_some(result.confidence),
        k: result.k as usize,
        basis,
        probabilities: (!labels.is_empty()).then_some(Probabilities(&labels, &probabilities)),
        reason: rejected.then_some(&result.reason),
        code: rejected.then(|| hex::encode(&result.code)),
        cursor: Some(&result.cursor),
    };
    let side_time = result.side_time.and_then(Time::from_millis);
    let estimate =
        result.estimate.map(|stored| Estimate::new(stored.value, stored.low, stored.high));
    let remarks = Remarks::new(side_time, suspect_from_number(result.suspect));
    Ok(line.write_with(remarks.with_estimate(estimate), out)?)
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut remote = Remote::connect(&args.cloud, args.follow)?;
    let mut left = args.limit.unwrap_or(u64::MAX);
    let mut request = ListResultsRequest {
        cursor: args.cursor.unwrap_or_default(),
        device: args.device.unwrap_or_default(),
        since: args.since.map(Time::millis),
        until: args.until.map(Time::millis),
        limit: 0,
        probabilities: args.probabilities,
        wait: args.follow,
    };
    while left > 0 {
        request.limit = left.min(5000) as u32;
        let page = remote
            .call(async |client| Ok(client.list_results(request.clone()).await?.into_inner()))?;
        left = left.saturating_sub(page.results.len() as u64);
        let mut lines = Vec::new();
        page.results.into_iter().try_for_each(|result| write(result, &mut lines))?;
        io::stdout().write_all(&lines)?;
        request.cursor = page.cursor;
        if page.end && !args.follow {
            break;
        }
    }
    Ok(())
}
