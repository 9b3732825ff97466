use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use sidewire_data::{InputOptions, KeyColumns, Reader, Record, Time};
use sidewire_model::{
    Basis, Bundle, Decoder, Encoder, Half, Probabilities, Remarks, ResultLine, Rung, RungOptions,
    Runtime, RuntimeOptions, Suspect,
};

/// Run both halves in one process, and print a result line for each row
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire predict model test.csv --bytes 2")]
pub(crate) struct Args {
    /// The bundle
    model: PathBuf,
    /// Rows with X and S, or - for JSON Lines on standard input
    data: PathBuf,
    #[command(flatten)]
    rung: RungOptions,
    /// Column to copy into each result's key
    #[arg(long, value_name = "COL")]
    key: Option<String>,
    /// Column to copy into each result's time
    #[arg(long, value_name = "COL")]
    time: Option<String>,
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
    side: Vec<f32>,
    about: Vec<About>,
}

/// What a sample's result line says besides the answer.
struct About {
    key: String,
    time: Option<Time>,
    suspect: Option<Suspect>,
}

struct Predictor {
    bundle: Bundle,
    encoder: Encoder,
    decoder: Decoder,
    rung: Rung,
    columns: KeyColumns,
    args: Args,
    pending: Pending,
    answered: u64,
}

impl Predictor {
    fn take(&mut self, record: &Record) -> sidewire_data::Result<()> {
        let manifest = self.bundle.manifest();
        let key = self.columns.key(record)?.unwrap_or(DEVICE.into()).into_owned();
        let time = self.columns.sample_time(record)?;
        let side =
            if self.args.without_side { Vec::new() } else { manifest.side.encode_all([record])? };
        let suspect = manifest.x.encode_and_judge(record, &mut self.pending.x)?;
        self.pending.side.extend(side);
        self.pending.about.push(About { key, time, suspect });
        Ok(())
    }

    fn answer(&mut self) -> Result<()> {
        let Pending { x, side, about } = std::mem::take(&mut self.pending);
        let manifest = self.bundle.manifest();
        let codes = self.encoder.codes(&x, self.rung)?;
        let tables = self.decoder.side_tables(&side)?;
        let codes = codes.chunks(manifest.quantiser.bytes(self.rung)).enumerate();
        let samples =
            codes.map(|(at, code)| Ok((manifest.quantiser.code(code, self.rung)?, tables.get(at))));
        let posteriors = self.decoder.decode(&samples.collect::<Result<Vec<_>>>()?)?;

        let labels = manifest.labels.values();
        let mut lines = Vec::new();
        for (posterior, About { key, time, suspect }) in posteriors.iter().zip(&about) {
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
                basis: if self.args.without_side { Basis::SideMissing } else { Basis::Both },
                probabilities: self
                    .args
                    .probabilities
                    .then_some(Probabilities(labels, &posterior.0)),
                reason: None,
                code: None,
                cursor: None,
            };
            line.write_with(Remarks::new(None, *suspect), &mut lines)?;
            self.answered += 1;
        }
        Ok(io::stdout().write_all(&lines)?)
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let manifest = bundle.manifest();
    let rung = manifest.quantiser.choose(args.rung)?;
    let runtime = Runtime::new(&args.runtime)?;
    let reader = Reader::open_with(&args.data, &args.read)?;
    let live = reader.is_live();
    let name = reader.name().to_owned();
    let mut bad_rows = reader.bad_rows();

    let by_key = args.key.iter().cloned().collect();
    let mut windows = manifest
        .window
        .map(|shape| manifest.windows(shape, by_key, args.time.clone(), args.read.max_gap));
    let sorted = windows.as_ref().map(|windows| windows.sorted_readings(&args.data, &args.read));
    let records: Box<dyn Iterator<Item = _>> = match sorted.transpose()?.flatten() {
        Some(sorted) => Box::new(sorted.into_iter().map(Ok)),
        None => Box::new(reader),
    };
    let mut predictor = Predictor {
        encoder: Encoder::new(&bundle, &runtime)?,
        decoder: Decoder::new(&bundle, &runtime)?,
        columns: KeyColumns { key: args.key.clone(), time: args.time.clone() },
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
