use sidewire_data::InputOptions;
use sidewire_learn::{Question, Settings};

use crate::{output, task::SettingsArgs};

/// Find what X says about Y, and how much of it S already says, by correspondence analysis
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire analyze train.csv --x 'vis_*' --y cover --side 'nir_*' --out analysis"
)]
pub(crate) struct Args {
    #[command(flatten)]
    question: Question,
    /// One seed gives one split and one fit [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    read: InputOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let shared = args.settings.recipe()?.settings;
    let settings = Settings { seed: args.seed.unwrap_or(shared.seed), ..shared };
    settings.check()?;
    let analysis = args.question.answer_with(&settings, &args.read)?;
    if args.json {
        let mut json = serde_json::to_value(&analysis)?;
        json["method"] = args.question.method_name(&analysis).into();
        return output::json(&json);
    }
    let table = analysis.table(analysis.test_correlations.len().max(10));
    output::table(&table.header, table.rows)?;
    output::text(format_args!("\n{}", analysis.finding()))
}
