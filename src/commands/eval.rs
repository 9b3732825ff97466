use std::path::PathBuf;

use sidewire_model::{Bundle, Half, Runtime, RuntimeOptions};

use crate::{output, task::SampleArgs};

/// Measure a bundle's accuracy at every k on labelled rows
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire eval model test.csv")]
pub(crate) struct Args {
    /// The bundle
    model: PathBuf,
    /// The labelled rows
    data: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    samples: SampleArgs,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let mut samples = args.samples.samples()?;
    samples.windows =
        bundle.manifest().window.map(|shape| (shape, bundle.manifest().x.readings(), None));
    let (table, weight) = (samples.read(&args.data)?, args.samples.weight.as_deref());
    let scores = sidewire_learn::evaluate(&bundle, &table, weight, &Runtime::new(&args.runtime)?)?;
    if args.json { output::json(&scores) } else { output::scores(&scores) }
}
