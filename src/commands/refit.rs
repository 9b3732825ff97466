use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, bail};
use sidewire_learn::{LateLabel, Refit};
use sidewire_model::{Bundle, Half, Manifest, Runtime};
use sidewire_proto::v1::{KeptSample, ListKeptRequest, truth::Kind};
use sidewire_service::{BadInput, CloudOptions};

use crate::{
    commands::inspect,
    kept::{self, Encoders},
    period::Period,
    remote::Remote,
};

/// Train the cloud's half again on late labels. No device needs to change
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire refit bundles/1 --cloud http://127.0.0.1:7433 --since 2026-03-01 --out refitted"
)]
pub(crate) struct Args {
    /// The bundle to start from
    model: PathBuf,
    /// Directory to write the new bundle to. It must not hold one yet
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    #[command(flatten)]
    period: Period,
    /// One seed and one set of labels give one bundle
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudOptions,
}

/// Gathers the labelled samples of a bundle's encoders.
struct Gathering<'a> {
    refit: Refit<'a>,
    manifest: &'a Manifest,
    encoders: Encoders,
    devices: HashSet<String>,
    /// The samples whose codes other encoders made.
    of_others: u64,
    /// The keys and codes of the samples so far that have the time `moment`. Several sensors' samples of one
    /// key and time are one example.
    at_the_moment: HashSet<(String, Vec<Option<Vec<u8>>>)>,
    moment: i64,
}

impl Gathering<'_> {
    fn add(&mut self, sample: &KeptSample) -> Result<()> {
        let Some(own) = self.encoders.maker(sample) else {
            self.of_others += 1;
            return Ok(());
        };
        self.devices.extend(sample.id.as_ref().map(|id| id.device.clone()));
        let label = match sample.truth.clone().and_then(|truth| truth.kind) {
            Some(Kind::Label(class)) => LateLabel::Class(class),
            Some(Kind::Value(number)) => LateLabel::Number(number),
            None => return Ok(()),
        };

        let mut sent = vec![None; self.manifest.sensor_count()];
        for other in &sample.codes {
            if let Some(sensor) = self.encoders.position(&other.encoder) {
                sent[sensor] = Some((&other.code, other.k));
            }
        }
        sent[own] = Some((&sample.code, sample.k));
        if std::mem::replace(&mut self.moment, sample.time) != sample.time {
            self.at_the_moment.clear();
        }
        let bytes = sent.iter().map(|code| code.map(|(bytes, _)| bytes.clone()));
        if sent.len() > 1 && !self.at_the_moment.insert((sample.key.clone(), bytes.collect())) {
            return Ok(());
        }

        let quantiser = self.manifest.quantiser;
        let codes = sent.into_iter().map(|code| {
            code.map(|(bytes, k)| quantiser.code(bytes, quantiser.rung(k as usize)?)).transpose()
        });
        let side = kept::side_record(self.manifest, &sample.side);
        Ok(self.refit.add(&codes.collect::<Result<Vec<_>, _>>()?, side.as_ref(), label)?)
    }
}

pub(crate) fn run(args: Args) -> Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let manifest = bundle.manifest();
    Bundle::check_destination(&args.out)?;
    if args.out.join("manifest.json").exists() {
        let out = args.out.display();
        bail!(BadInput(format!(
            "{out} holds a bundle, which a cloud may be serving. Choose a new --out"
        )));
    }

    let mut remote = Remote::connect(&args.cloud, false)?;
    let request = ListKeptRequest {
        since: args.period.since_millis(),
        until: args.period.until_millis(),
        side_rows: kept::side_rows(manifest),
        sensors: manifest.sensor_names(),
        ..ListKeptRequest::default()
    };
    let mut gathering = Gathering {
        refit: Refit::new(&bundle, &Runtime::TRACT)?,
        manifest,
        encoders: Encoders::of(manifest),
        devices: HashSet::new(),
        of_others: 0,
        at_the_moment: HashSet::new(),
        moment: 0,
    };
    kept::for_each(&mut remote, request, |sample| gathering.add(&sample))?;
    let Gathering { refit, devices, of_others, .. } = gathering;
    if of_others > 0 {
        tracing::warn!(
            "{of_others} labelled samples are left out, since another encoder made their codes"
        );
    }

    if devices.is_empty() && args.period.is_bounded() {
        tracing::warn!("no label is within --since and --until, which are of the samples' times");
    }
    let refitted = refit.train(args.seed)?;
    refitted.save(&args.out)?;
    tracing::info!(
        "the new bundle answers every device with its encoder. Devices in its labels: {}",
        devices.len()
    );
    if refitted.manifest().details.refit.as_ref().is_some_and(|refit| !refit.is_better) {
        tracing::warn!(
            "the new bundle is no better than the old one on the latest labels, so there is no need to serve it"
        );
    }
    inspect::print(&refitted, args.json)
}
