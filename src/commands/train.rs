use std::path::PathBuf;

use bytesize::ByteSize;
use sidewire_model::{Bits, Bundle, Runtime, RuntimeOptions, TrainingObjective};

use crate::{commands::inspect, task::TaskArgs};

/// Train both halves on labelled rows, and write the bundle
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire train train.csv --x 'vis_*' --side 'nir_*' --label cover --out model"
)]
pub(crate) struct Args {
    /// Directory to write the bundle to
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// Bits for each feature: 1 to 8, or 32 for no quantisation [default: 4, or chosen for --code-bits]
    #[arg(long)]
    bits: Option<Bits>,
    /// The length of the code that matters most, such as 2 or 4 [default: 8 and 16]
    #[arg(long, value_name = "N")]
    code_bits: Option<usize>,
    /// The most that edge.onnx may take, such as 32KiB
    #[arg(long, value_name = "SIZE")]
    edge_size: Option<ByteSize>,
    /// How the halves are trained [default: refined]
    #[arg(long)]
    objective: Option<TrainingObjective>,
    /// One seed gives one bundle [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    task: TaskArgs,
    #[command(flatten)]
    runtime: RuntimeOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut recipe = args.task.recipe(None)?;
    recipe.objective = args.objective.unwrap_or(recipe.objective);
    recipe.settings.bits = args.bits.unwrap_or(recipe.settings.bits);
    recipe.settings.seed = args.seed.unwrap_or(recipe.settings.seed);
    recipe.keeps_bits |= args.bits.is_some();
    recipe.code_bits = args.code_bits.or(recipe.code_bits);
    recipe.edge_size = args.edge_size.map(|size| size.as_u64() as usize).or(recipe.edge_size);
    recipe.check()?;
    Bundle::check_destination(&args.out)?;
    let runtime = if recipe.settings.backbone.is_some() {
        Runtime::new(&args.runtime)?
    } else {
        Runtime::TRACT
    };

    let (task, _) = args.task.task(&mut recipe)?;
    let bundle = sidewire_learn::train_with(&task, &recipe, &runtime)?;
    bundle.save(&args.out)?;
    inspect::print(&bundle, args.json)
}
