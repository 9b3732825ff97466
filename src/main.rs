//! The `sidewire` command line.

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use sidewire_service::{BadInput, LogOptions};

mod commands;
mod fleet;
mod kept;
mod label_feed;
mod live;
mod output;
mod period;
mod remote;
mod samples;
mod sensor_flags;
mod sensor_logs;
mod side_advice;
mod side_feed;
mod task;

/// Edge-cloud inference that sends only what the cloud does not already know
#[derive(Parser)]
#[command(version, after_help = "Example:\n  sidewire demo")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    Demo(commands::demo::Args),
    Train(commands::train::Args),
    Inspect(commands::inspect::Args),
    Eval(commands::eval::Args),
    Predict(commands::predict::Args),
    Export(commands::export::Args),
    Sweep(commands::sweep::Args),
    Analyze(commands::analyze::Args),
    Project(commands::project::Args),
    Cloud(sidewire_cloud::Options),
    Side(commands::side::Args),
    Edge(sidewire_edge::Options),
    Results(commands::results::Args),
    Label(commands::label::Args),
    Monitor(commands::monitor::Args),
    Refit(commands::refit::Args),
    Token(commands::token::Args),
    Bench(commands::bench::Args),

    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(sidewire completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Train(args) => commands::train::run(args),
        Command::Inspect(args) => commands::inspect::run(args),
        Command::Eval(args) => commands::eval::run(args),
        Command::Predict(args) => commands::predict::run(args),
        Command::Export(args) => commands::export::run(args),
        Command::Demo(args) => commands::demo::run(args),
        Command::Sweep(args) => commands::sweep::run(args),
        Command::Analyze(args) => commands::analyze::run(args),
        Command::Project(args) => commands::project::run(args),
        Command::Side(args) => commands::side::run(args),
        Command::Results(args) => commands::results::run(args),
        Command::Label(args) => commands::label::run(args),
        Command::Monitor(args) => commands::monitor::run(args),
        Command::Refit(args) => commands::refit::run(args),
        Command::Token(args) => commands::token::run(args),
        Command::Bench(args) => commands::bench::run(args),
        Command::Cloud(options) => sidewire_cloud::run(options),
        Command::Edge(options) => sidewire_edge::run(options),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sidewire", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, logs } = Cli::parse();
    sidewire_service::run(&logs, || {
        run(command).map_err(|error| match error.downcast_ref::<sidewire_learn::Error>() {
            Some(cause) if cause.is_bad_input() => BadInput(format!("{error:#}")).into(),
            _ => error,
        })
    })
}
