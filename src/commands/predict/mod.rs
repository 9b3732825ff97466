mod predictor;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use sidewire_data::{BadRowCount, InputOptions, Join, KeyColumns, Reader, Record, Table};
use sidewire_model::{Bundle, Half, Manifest, RungChoice, Runtime, RuntimeOptions};
use sidewire_service::BadInput;

use self::predictor::{Predictor, Request, SideSource};
use crate::{
    samples::trained_key,
    sensor_flags::{LogArgs, SensorChoice},
    sensor_logs::{Joining, SensorLogs},
};

/// The samples of a file that are answered together.
const BATCH: usize = 256;

/// Run both halves in one process, and print a result line for each row
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire predict model test.csv --bytes 2")]
pub(crate) struct Args {
    /// The bundle
    model: PathBuf,
    /// Rows with X and S, or - for JSON Lines on standard input
    data: PathBuf,
    #[command(flatten)]
    rung: RungChoice,
    /// Column to copy into each result's key
    #[arg(long, value_name = "COL")]
    key: Option<String>,
    /// Column to copy into each result's time
    #[arg(long, value_name = "COL")]
    time: Option<String>,
    /// Take S from this file, as the cloud would from the same rows
    #[arg(long, value_name = "FILE", requires = "key", conflicts_with = "without_side")]
    side_data: Option<PathBuf>,
    /// Answer without a side row, or a row of --sensor-data, that is older than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    side_max_age: Option<Duration>,
    /// Answer from the code alone, as the cloud does when S is missing
    #[arg(long)]
    without_side: bool,
    #[command(flatten)]
    sensors: SensorChoice,
    #[command(flatten)]
    logs: LogArgs,
    /// Print every label's probability
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    read: InputOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

/// The rows of `path` that `sidewire side` would send. The others are bad rows.
fn side_rows(
    path: &Path,
    args: &Args,
    manifest: &Manifest,
    columns: &KeyColumns,
    bad_rows: &mut BadRowCount,
) -> Result<Table> {
    let mut table = Table::read_with(path, &args.read)?;
    let schema = manifest.side_row();
    let is_timed = manifest.details.side_window.is_some();
    let check = |row: &Record| {
        columns.key(row)?;
        if is_timed {
            columns.side_time(row)?;
        }
        schema.encode(row, &mut Vec::new())
    };
    for row in std::mem::take(&mut table.records) {
        match check(&row) {
            Ok(()) => table.records.push(row),
            Err(error) => bad_rows.pass(error)?,
        }
    }
    Ok(table)
}

/// The side rows of `--side-data`, or for a window of them, those of the samples' own file.
fn side_source(
    args: &Args,
    manifest: &Manifest,
    columns: &KeyColumns,
    logs: &SensorLogs,
    bad_rows: &mut BadRowCount,
) -> Result<SideSource> {
    let mut read = |path| side_rows(path, args, manifest, columns, bad_rows);
    let refusal = match (manifest.details.side_window.clone(), &args.side_data) {
        _ if args.without_side => return Ok(SideSource::Nowhere),
        (Some(_), None) if Reader::is_pipe(&args.data) => {
            "the bundle reads windows of side rows, so samples on a pipe need --side-data"
        }
        (Some(window), path) => {
            let rows = read(path.as_ref().unwrap_or(&args.data))?;
            let window = window.with_limits(None, args.side_max_age);
            let join = Join::in_windows(&rows, columns.clone(), window)?;
            return Ok(SideSource::Joined(Box::new(join)));
        }
        (None, Some(path)) => {
            let join = Join::new(&read(path)?, columns.clone(), args.side_max_age)?;
            return Ok(SideSource::Joined(Box::new(join)));
        }
        (None, None) if args.side_max_age.is_some() && !logs.has_logs() => {
            "--side-max-age needs --side-data, --sensor-data, or a bundle with a side window"
        }
        (None, None) => return Ok(SideSource::OwnRow),
    };
    Err(BadInput(refusal.into()).into())
}

/// The samples of a file whose sensors have windows of different shapes.
fn whole_file(args: &Args, logs: &mut SensorLogs) -> Result<Vec<Record>> {
    if Reader::is_pipe(&args.data) {
        let cause = "the sensors have different windows, so samples on a pipe need --sensor-data or --sensors";
        return Err(BadInput(cause.into()).into());
    }
    let mut table = Table::read_with(&args.data, &args.read)?;
    logs.prepare(&mut table)?;
    Ok(table.records)
}

pub(crate) fn run(args: Args) -> Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let manifest = bundle.manifest();
    let rung = manifest.quantiser.pick(args.rung)?;
    let runtime = Runtime::new(&args.runtime)?;
    let reader = Reader::open_with(&args.data, &args.read)?;
    let live = reader.is_live();
    let name = reader.name().to_owned();
    let mut bad_rows = reader.bad_rows();

    let mut reader = reader.peekable();
    let key = args.key.clone().or_else(|| {
        manifest.details.window_key.as_ref()?;
        trained_key(manifest, reader.peek()?.as_ref().ok()?.columns())
    });
    let columns = KeyColumns { key, time: args.time.clone() };
    let chosen = args.sensors.of(manifest)?;
    let logs = args.logs.read(&manifest.sensor_names(), &args.read)?;
    let joining = Joining { columns: columns.clone(), group: None, max_age: args.side_max_age };
    let mut logs = SensorLogs::for_bundle(manifest, chosen, logs, joining, args.read.max_gap)?;

    let by_key = columns.key.iter().cloned().collect();
    let own_windows = manifest
        .window
        .map(|shape| manifest.windows(shape, by_key, args.time.clone(), args.read.max_gap));
    let mut windows = own_windows.or_else(|| logs.windows()).filter(|_| !logs.needs_whole_file());
    let sorted = match &windows {
        _ if logs.needs_whole_file() => Some(whole_file(&args, &mut logs)?),
        Some(windows) => windows.sorted_readings(&args.data, &args.read)?,
        None => None,
    };
    let records: Box<dyn Iterator<Item = _>> = match sorted {
        Some(sorted) => Box::new(sorted.into_iter().map(Ok)),
        None => Box::new(reader),
    };
    let side = side_source(&args, manifest, &columns, &logs, &mut bad_rows)?;
    let request =
        Request { sensors: chosen, rung, columns, side, with_probabilities: args.probabilities };
    let mut predictor = Predictor::new(&bundle, &runtime, request)?;
    for record in records {
        let sample = match &mut windows {
            Some(windows) => record.and_then(|reading| windows.push(reading)),
            None => record.map(Some),
        };
        let taken = sample.and_then(|sample| {
            sample.map_or(Ok(()), |mut sample| {
                logs.attach(&mut sample).and_then(|()| predictor.take(&sample))
            })
        });
        match taken.or_else(|error| bad_rows.pass(error)) {
            Err(error) => return predictor.answer().and(Err(error.into())),
            Ok(()) if live || predictor.waiting() >= BATCH => predictor.answer()?,
            Ok(()) => {}
        }
    }
    predictor.answer()?;
    if predictor.answered() == 0 {
        return Err(
            sidewire_data::Error::no_samples(&name, manifest.window.or(logs.window())).into()
        );
    }
    Ok(())
}
