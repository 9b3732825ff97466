use anyhow::{Context, Result};
use serde_json::Value;
use sidewire_proto::v1::MonitorRequest;
use sidewire_service::CloudOptions;

use crate::{output, period::Period, remote::Remote};

const DEVICES_SHOWN: usize = 20;
const STEPS_SHOWN: usize = 12;

/// Show live accuracy, confidence and drift, by bundle, device and time
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire monitor --cloud http://127.0.0.1:7433 --since 2026-03-01"
)]
pub(crate) struct Args {
    #[command(flatten)]
    period: Period,
    /// Print JSON, with every device and step
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudOptions,
}

fn cell(key: &str, value: &Value) -> String {
    match (key, value) {
        (_, Value::Null | Value::Bool(false)) => String::new(),
        (_, Value::Bool(true)) => "ALARM".to_owned(),
        // A device's name may hold what a terminal would obey.
        (_, Value::String(text)) => text.escape_debug().to_string(),
        ("accuracy" | "confidence" | "coverage", _) => {
            output::percent(value.as_f64().unwrap_or(0.0))
        }
        ("without_side", _) if value == 0 => String::new(),
        ("drift", _) => format!("{:.2}", value.as_f64().unwrap_or(0.0)),
        _ if value.is_f64() => format!("{:.3}", value.as_f64().unwrap_or(0.0)),
        _ => value.to_string(),
    }
}

/// With those of `keys` and the figures that some row has.
fn table(rows: &[Value], keys: &[&str]) -> Result<()> {
    let figures = [
        "samples",
        "suspect",
        "without_side",
        "confidence",
        "value",
        "labelled",
        "accuracy",
        "ece",
        "rmse",
        "coverage",
    ];
    let has_cell = |key: &&str| rows.iter().any(|row| !cell(key, &row[key]).is_empty());
    let keys: Vec<&str> = keys.iter().copied().chain(figures).filter(has_cell).collect();
    let cells = rows.iter().map(|row| keys.iter().map(|key| cell(key, &row[key])).collect());
    output::table(&keys, cells)?;
    output::text("")
}

pub(crate) fn run(args: Args) -> Result<()> {
    let request =
        MonitorRequest { since: args.period.since_millis(), until: args.period.until_millis() };
    let files = Remote::connect(&args.cloud, false)?.call_feedback(async |client| {
        sidewire_service::files(client.monitor(request).await?.into_inner()).await
    })?;
    let report: Value =
        serde_json::from_slice(files.values().next().context("the cloud sent no report")?)?;
    if args.json {
        return output::json(&report);
    }

    let list = |key: &str| report[key].as_array().map_or(&[][..], Vec::as_slice);
    let (devices, timeline) = (list("devices"), list("timeline"));
    if devices.is_empty() {
        return output::text("There is no result for these times.");
    }
    table(list("bundles"), &["id"])?;
    table(&timeline[timeline.len().saturating_sub(STEPS_SHOWN)..], &["time"])?;
    table(&devices[..devices.len().min(DEVICES_SHOWN)], &["device", "alarm", "drift"])?;
    let alarms = devices.iter().filter(|device| device["alarm"] == true).count();
    output::text(format_args!("Devices: {}, worst first. Drifting: {alarms}.", devices.len()))
}
