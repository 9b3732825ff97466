use std::path::PathBuf;

use sidewire_learn::{ClassScore, Contributions, Evaluation, Figures, Verdict};
use sidewire_model::{Bundle, Half, Runtime, RuntimeOptions};

use crate::{
    output::{self, percent},
    samples::SampleArgs,
    sensor_flags::SensorChoice,
};

/// Of more classes than this, the table shows those that are missed most often.
const CLASSES_SHOWN: usize = 50;

/// Measure a bundle's accuracy or error at every k on labelled rows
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
    sensors: SensorChoice,
    #[command(flatten)]
    samples: SampleArgs,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let chosen = args.sensors.of(bundle.manifest())?;
    let table =
        args.samples.samples()?.for_bundle(bundle.manifest()).read_sensors(&args.data, chosen)?;
    let weight = args.samples.weight.as_deref();
    let evaluation =
        Evaluation::of_sensors(&bundle, chosen, &table, weight, &Runtime::new(&args.runtime)?)?;

    let verdict = Verdict::new(bundle.manifest(), &evaluation.figures);
    if evaluation.suspect > 0.0 {
        tracing::info!("{:.2}% of the samples are marked suspect", 100.0 * evaluation.suspect);
    }
    if args.json {
        let figures = output::with_code_bits(&evaluation, bundle.manifest().quantiser.bits)?;
        return output::json_with_verdict(figures, &verdict);
    }
    if let Figures::Classes { .. } = evaluation.figures {
        print_classes(evaluation.classes)?;
        output::text("")?;
    }
    if let Some(contributions) = &evaluation.contributions {
        print_contributions(contributions)?;
    }
    output::text(format_args!("On {} samples:", evaluation.figures.samples()))?;
    output::verdict(&verdict)
}

fn print_contributions(contributions: &Contributions) -> anyhow::Result<()> {
    let sensors = contributions.sensor_table();
    output::text("What each sensor adds to the others:")?;
    output::table(&sensors.header, sensors.rows)?;
    output::text(format_args!("{}\n", contributions.sentence()))?;

    let splits = contributions.split_table();
    output::text("Each sensor's bits in the split that did best on training's held-out rows:")?;
    output::table(&splits.header, splits.rows)?;
    output::text("")
}

fn print_classes(mut classes: Vec<ClassScore>) -> anyhow::Result<()> {
    if classes.len() > CLASSES_SHOWN {
        let missed = |class: &ClassScore| class.samples * (1.0 - class.recall.unwrap_or(1.0));
        classes.sort_by(|a, b| missed(b).total_cmp(&missed(a)));
        classes.truncate(CLASSES_SHOWN);
        output::text(format_args!(
            "The {CLASSES_SHOWN} classes missed most often, with the whole code:"
        ))?;
    } else {
        output::text("Each class, with the whole code:")?;
    }
    let row = |class: ClassScore| {
        let [precision, recall] =
            [class.precision, class.recall].map(|share| share.map_or("-".to_owned(), percent));
        vec![class.label, format!("{:.0}", class.samples), precision, recall]
    };
    output::table(&["class", "samples", "precision", "recall"], classes.into_iter().map(row))
}
