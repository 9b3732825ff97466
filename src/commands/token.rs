use std::path::PathBuf;

use sidewire_cloud::{Scope, TokenRight};

use crate::output;

/// Make a token, print it once, and add its hash to the cloud's tokens file
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sidewire token pump-1 --rights send --tokens tokens.toml > pump-1.token"
)]
pub(crate) struct Args {
    /// The device that the token may act as, or any name for a token that does not send
    name: String,
    /// What the token may do, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "send")]
    rights: Vec<TokenRight>,
    /// Let it send only this sensor's codes
    #[arg(long, value_name = "NAME")]
    sensor: Option<String>,
    /// Let it send only under these keys, separated by commas. `barn-*` is every key that starts so
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    keys: Vec<String>,
    /// The file that `cloud --tokens` reads. Delete an entry from it to revoke a token
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_TOKENS")]
    tokens: PathBuf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut scope = Scope::default();
    scope.sensor = args.sensor;
    scope.keys = args.keys;
    output::text(sidewire_cloud::add_token(&args.tokens, &args.name, &args.rights, &scope)?)
}
