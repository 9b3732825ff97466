//! Generates the messages and services, without `protoc`.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["sidewire/v1/sidewire.proto", "inference/inference.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptor.bin"), files.encode_to_vec())?;
    Ok(tonic_prost_build::configure().codec_path("crate::codec::SmallCodec").compile_fds(files)?)
}
