use std::{
    num::{NonZeroU32, NonZeroUsize},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sidewire_data::Time;
use sidewire_model::{Kind, RungChoice, Schema};
use sidewire_proto::v1::{PutSideRequest, SideRow};
use sidewire_service::{CloudOptions, delivery::Origin};

use crate::{fleet::Fleet, output, remote::Remote};

/// Simulate a fleet against a cloud, and print the throughput and latency as JSON
///
/// It stores made-up side rows and results, so point it at a scratch store.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire bench --cloud http://127.0.0.1:7433 --devices 1000 --rate 1 --bytes 2"
)]
pub(crate) struct Args {
    /// Devices, each with a connection of its own
    #[arg(long, value_name = "N", default_value = "100")]
    devices: NonZeroUsize,
    /// Messages a second from each device [default: as many as are acknowledged]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,
    /// Samples in a message
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    /// Messages that a device sends ahead of acknowledgements
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u16).range(1..))]
    in_flight: u16,
    /// Draw each sample's key from this many [default: the device's own]
    #[arg(long, value_name = "N")]
    keys: Option<NonZeroUsize>,
    /// Which of the bundle's sensors the devices are, if it has several
    #[arg(long, value_name = "NAME")]
    sensor: Option<String>,
    /// An earlier run has loaded the side rows
    #[arg(long)]
    side_loaded: bool,
    /// How long to send for
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[command(flatten)]
    rung: RungChoice,
    #[command(flatten)]
    cloud: CloudOptions,
}

/// A side row that `schema` can read.
fn side_json(schema: &Schema) -> String {
    let nested = |shape: &[usize]| {
        shape
            .iter()
            .rev()
            .fold(json!(rand::random_range(0..100)), |inner, &length| vec![inner; length].into())
    };
    let cells = schema.fields.iter().map(|field| {
        let value = match &field.kind {
            _ if field.clock.is_some() => json!(Time::now()),
            Kind::Number => nested(&[]),
            Kind::Category { .. } => json!(field.tokens().first()),
            Kind::Set { .. } => json!([]),
            Kind::Array { shape } => nested(shape),
            Kind::Image { shape } => nested(shape),
            Kind::Readings { length } => nested(&[*length]),
        };
        (field.column.clone(), value)
    });
    Value::Object(cells.collect()).to_string()
}

pub(crate) fn run(args: Args) -> Result<()> {
    let mut remote = Remote::connect(&args.cloud, false)?;
    let manifest = remote.manifests()?.pop().context("the cloud serves no bundle")?;
    let manifest = manifest.for_sensor(args.sensor.as_deref())?;
    let keys = if args.side_loaded { 0 } else { args.keys.unwrap_or(args.devices).get() };
    if manifest.details.side_window.is_some() {
        tracing::warn!("each key gets one side row and no window, so the answers will not use S");
    }
    let side_row = manifest.side_row();
    let step = ((1 << 20) / (side_json(&side_row).len() + 32)).max(1);
    for first in (0..keys).step_by(step) {
        let row =
            |number| SideRow { key: Fleet::name(number), time: None, json: side_json(&side_row) };
        let request = PutSideRequest { rows: (first..keys.min(first + step)).map(row).collect() };
        remote.call(async |client| client.put_side(request.clone()).await)?;
    }
    let fleet = Fleet {
        connector: args.cloud.connector()?,
        origin: Origin::of(&manifest),
        quantiser: manifest.quantiser,
        rung: manifest.quantiser.pick(args.rung)?,
        period: args.rate.map(|rate| Duration::from_secs(1) / rate.get()),
        batch: args.batch.into(),
        in_flight: args.in_flight.into(),
        keys: args.keys.map(usize::from),
        duration: args.duration,
    };
    sidewire_service::allow_many_sockets();
    let report = remote.runtime.block_on(Arc::new(fleet).run(args.devices.get()));
    output::json(&report)?;
    anyhow::ensure!(report.errors == 0, "{} devices failed", report.errors);
    Ok(())
}
