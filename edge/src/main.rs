//! The standalone device agent.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "sidewire-edge", version)]
struct Cli {
    #[command(flatten)]
    edge: sidewire_edge::Options,
    #[command(flatten)]
    logs: sidewire_service::LogOptions,
}

fn main() -> ExitCode {
    let Cli { edge, logs } = Cli::parse();
    sidewire_service::run(&logs, || sidewire_edge::run(edge))
}
