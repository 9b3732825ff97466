//! The standalone cloud service.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "sidewire-cloud", version)]
struct Cli {
    #[command(flatten)]
    cloud: sidewire_cloud::Options,
    #[command(flatten)]
    logs: sidewire_service::LogOptions,
}

fn main() -> ExitCode {
    let Cli { cloud, logs } = Cli::parse();
    sidewire_service::run(&logs, || sidewire_cloud::run(cloud))
}
