use std::path::PathBuf;

use sidewire_data::{ReadOptions, Reader};
use sidewire_learn::Function;
use sidewire_model::{Runtime, RuntimeOptions};

use crate::output;

/// Place new rows on the axes of an analysis, and print a JSON line for each
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidewire project analysis test.csv")]
pub(crate) struct Args {
    /// The directory that `analyze --out` wrote
    analysis: PathBuf,
    /// The rows
    data: PathBuf,
    /// Place each row's Y, not its X
    #[arg(long)]
    y: bool,
    #[command(flatten)]
    read: ReadOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let function = Function::open(&args.analysis, args.y, &Runtime::new(&args.runtime)?)?;
    Reader::open(&args.data, &args.read)?
        .try_for_each(|record| output::json(&function.project(&record?)?))
}
