use std::path::PathBuf;

use sidewire_data::{InputOptions, Reader};
use sidewire_learn::{Error, Function};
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
    read: InputOptions,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let function = Function::open(&args.analysis, args.y, &Runtime::new(&args.runtime)?)?;
    let reader = Reader::open_with(&args.data, &args.read)?;
    let mut bad_rows = reader.bad_rows();
    for record in reader {
        match record.map_err(Error::Data).and_then(|record| function.project(&record)) {
            Ok(coordinates) => output::json(&coordinates)?,
            Err(Error::Data(error)) => bad_rows.pass(error)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
