//! The `sidewire` command line.

use std::{io, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use sidewire_service::{BadInput, LogOptions};

mod commands;
mod output;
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
#[expect(clippy::large_enum_variant, reason = "there is one, for the whole run")]
enum Command {
    Train(commands::train::Args),
    Inspect(commands::inspect::Args),
    Eval(commands::eval::Args),
    Predict(commands::predict::Args),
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
