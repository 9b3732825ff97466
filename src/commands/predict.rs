use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use sidewire_data::{
    BadRowCount, InputOptions, Join, KeyColumns, Lookup, Reader, Record, Table, Time,
};
use sidewire_model::{
    Basis, Bundle, Decoder, Encoder, Half, Manifest, Probabilities, Remarks, ResultLine, Rung,
    RungChoice, Runtime, RuntimeOptions, Suspect,
};
use sidewire_service::BadInput;

use crate::samples::trained_key;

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
    /// Answer without S where the newest side row is older than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    side_max_age: Option<Duration>,
    /// Answer from the code alone, as the cloud does when S is missing
    #[arg(long)]
    without_side: bool,
    /// Print every label's probability
    #[arg(long)]
    probabilities: bool,
    #[command(flatten)]
    read: InputOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

const DEVICE: &str = "predict";

/// Samples that are encoded and wait for their answers.
#[derive(Default)]
struct Pending {
    x: Vec<f32>,
    /// A row for each sample whose basis is `Both`.
    side: Vec<f32>,
    about: Vec<About>,
}

/// What a sample's result line says besides the answer.
struct About {
    key: String,
    time: Option<Time>,
    basis: Basis,
    side_time: Option<Time>,
    suspect: Option<Suspect>,
}

struct Predictor {
    bundle: Bundle,
    encoder: Encoder,
    decoder: Decoder,
    rung: Rung,
    columns: KeyColumns,
    /// Without one, a sample's own row holds its S.
    join: Option<Join>,
    args: Args,
    pending: Pending,
    answered: u64,
}

impl Predictor {
    fn take(&mut self, record: &Record) -> sidewire_data::Result<()> {
        let manifest = self.bundle.manifest();
        let key = self.columns.key(record)?.unwrap_or(DEVICE.into()).into_owned();
        let time = self.columns.sample_time(record)?;
        let mut side = Vec::new();
        let mut side_time = None;
        let basis = match self.join.as_ref().map(|join| join.find(record)).transpose()? {
            _ if self.args.without_side => Basis::SideMissing,
            None => manifest.side.encode(record, &mut side).map(|()| Basis::Both)?,
            Some(Lookup::Found(row, time)) => {
                side_time = time;
                manifest.side.encode(&row, &mut side).map(|()| Basis::Both)?
            }
            Some(Lookup::Lacking(shortfall)) => shortfall.into(),
        };
        let suspect = manifest.x.encode_and_judge(record, &mut self.pending.x)?;
        self.pending.side.extend(side);
        self.pending.about.push(About { key, time, basis, side_time, suspect });
        Ok(())
    }

    fn answer(&mut self) -> Result<()> {
        let Pending { x, side, about } = std::mem::take(&mut self.pending);
        let manifest = self.bundle.manifest();
        let codes = self.encoder.codes(&x, self.rung)?;
        let tables = self.decoder.side_tables(&side)?;
        let mut tables = tables.iter();
        let codes = codes.chunks(manifest.quantiser.bytes(self.rung));
        let samples = codes.zip(&about).map(|(code, about)| {
            let table = if about.basis == Basis::Both { tables.next() } else { None };
            Ok((manifest.quantiser.code(code, self.rung)?, table))
        });
        let posteriors = self.decoder.decode(&samples.collect::<Result<Vec<_>>>()?)?;

        let labels = manifest.labels.values();
        let mut lines = Vec::new();
        for (posterior, About { key, time, basis, side_time, suspect }) in
            posteriors.iter().zip(&about)
        {
            let (label, confidence) = posterior.best();
            let line = ResultLine {
                device: DEVICE,
                epoch: 0,
                seq: self.answered,
                key,
                time: *time,
                bundle: manifest.id,
                label: Some(&labels[label]),
                confidence: Some(confidence),
                k: self.rung.k(),
                basis: *basis,
                probabilities: self
                    .args
                    .probabilities
                    .then_some(Probabilities(labels, &posterior.0)),
                reason: None,
                code: None,
                cursor: None,
            };
            let estimate = manifest.estimate(posterior, self.rung.k(), *basis);
            line.write_with(
                Remarks::new(*side_time, *suspect).with_estimate(estimate),
                &mut lines,
            )?;
            self.answered += 1;
        }
        Ok(io::stdout().write_all(&lines)?)
    }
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
fn join(
    args: &Args,
    manifest: &Manifest,
    columns: &KeyColumns,
    bad_rows: &mut BadRowCount,
) -> Result<Option<Join>> {
    let mut read = |path| side_rows(path, args, manifest, columns, bad_rows);
    let refusal = match (manifest.details.side_window.clone(), &args.side_data) {
        _ if args.without_side => return Ok(None),
        (Some(_), None) if Reader::is_pipe(&args.data) => {
            "the bundle reads windows of side rows, so samples on a pipe need --side-data"
        }
        (Some(window), path) => {
            let rows = read(path.as_ref().unwrap_or(&args.data))?;
            let window = window.with_limits(None, args.side_max_age);
            return Ok(Some(Join::in_windows(&rows, columns.clone(), window)?));
        }
        (None, Some(path)) => {
            return Ok(Some(Join::new(&read(path)?, columns.clone(), args.side_max_age)?));
        }
        (None, None) if args.side_max_age.is_some() => {
            "--side-max-age needs --side-data, or a bundle with a side window"
        }
        (None, None) => return Ok(None),
    };
    Err(BadInput(refusal.into()).into())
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
    let by_key = key.iter().cloned().collect();
    let mut windows = manifest
        .window
        .map(|shape| manifest.windows(shape, by_key, args.time.clone(), args.read.max_gap));
    let sorted = windows.as_ref().map(|windows| windows.sorted_readings(&args.data, &args.read));
    let records: Box<dyn Iterator<Item = _>> = match sorted.transpose()?.flatten() {
        Some(sorted) => Box::new(sorted.into_iter().map(Ok)),
        None => Box::new(reader),
    };
    let columns = KeyColumns { key, time: args.time.clone() };
    let mut predictor = Predictor {
        encoder: Encoder::new(&bundle, &runtime)?,
        decoder: Decoder::new(&bundle, &runtime)?,
        join: join(&args, manifest, &columns, &mut bad_rows)?,
        columns,
        pending: Pending::default(),
        answered: 0,
        bundle,
        rung,
        args,
    };
    for record in records {
        let sample = match &mut windows {
            Some(windows) => record.and_then(|reading| windows.push(reading)),
            None => record.map(Some),
        };
        let taken =
            sample.and_then(|sample| sample.map_or(Ok(()), |sample| predictor.take(&sample)));
        match taken.or_else(|error| bad_rows.pass(error)) {
            Err(error) => return predictor.answer().and(Err(error.into())),
            Ok(()) if live || predictor.pending.about.len() >= 256 => predictor.answer()?,
            Ok(()) => {}
        }
    }
    predictor.answer()?;
    if predictor.answered == 0 {
        return Err(
            sidewire_data::Error::no_samples(&name, predictor.bundle.manifest().window).into()
        );
    }
    Ok(())
}
