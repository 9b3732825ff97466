use std::path::PathBuf;

use sidewire_learn::{ClassScore, Evaluation, Figures, Verdict};
use sidewire_model::{Bundle, Half, Runtime, RuntimeOptions};

use crate::{
    output::{self, percent},
    samples::SampleArgs,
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
    samples: SampleArgs,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let bundle = Bundle::open(&args.model, Half::Both)?;
    let table = args.samples.samples()?.for_bundle(bundle.manifest()).read(&args.data)?;
    let weight = args.samples.weight.as_deref();
    let evaluation = Evaluation::new(&bundle, &table, weight, &Runtime::new(&args.runtime)?)?;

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
    output::text(format_args!("On {} samples:", evaluation.figures.samples()))?;
    output::verdict(&verdict)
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
