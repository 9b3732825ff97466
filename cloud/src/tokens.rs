//! The tokens file: names, rights and hashes. A token itself is shown once and never stored.

use std::{collections::HashMap, io::Write, path::Path};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sidewire_service::BadInput;
use subtle::ConstantTimeEq;

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// Send samples as the device of this name, infer, and fetch the edge half
    Send,
    /// Write side rows
    Side,
    /// Read results, metrics and the status page
    Read,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) rights: Vec<Right>,
    sha256: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    token: Vec<Entry>,
}

/// A token has 256 random bits, so a fast hash is enough.
pub(crate) type Hash = [u8; 32];

pub(crate) fn hash(token: &[u8]) -> Hash {
    Sha256::digest(token).into()
}

/// Entries by the start of their hashes. The whole hash is compared in constant time.
pub(crate) struct Tokens(HashMap<[u8; 8], (Hash, Entry)>);

fn start(hash: &Hash) -> [u8; 8] {
    std::array::from_fn(|at| hash[at])
}

impl Tokens {
    pub(crate) fn read(path: &Path) -> Result<Self, BadInput> {
        let entries = sidewire_service::read_toml::<File>(path)?.token.into_iter().map(|entry| {
            let mut hash = Hash::default();
            let fault = |_| {
                BadInput(format!(
                    "{}: the sha256 of {:?} is not 64 hexadecimal digits",
                    path.display(),
                    entry.name
                ))
            };
            hex::decode_to_slice(entry.sha256.trim(), &mut hash).map_err(fault)?;
            Ok((start(&hash), (hash, entry)))
        });
        entries.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn find(&self, hash: &Hash) -> Option<&Entry> {
        let (known, entry) = self.0.get(&start(hash))?;
        bool::from(known.ct_eq(hash)).then_some(entry)
    }
}

/// Makes a token, adds its hash to the file at `path`, and returns it.
pub fn issue_token(path: &Path, name: &str, rights: &[Right]) -> anyhow::Result<String> {
    crate::access::check_name("name", name).map_err(|error| BadInput(error.to_string()))?;
    if path.exists() {
        Tokens::read(path)?;
    }
    let token = format!("sw_{}", hex::encode(rand::random::<[u8; 32]>()));
    let entry = Entry {
        name: name.to_owned(),
        rights: rights.to_vec(),
        sha256: hex::encode(hash(token.as_bytes())),
    };
    let text = format!("\n{}", toml::to_string(&File { token: vec![entry] })?);
    let file = std::fs::File::options().create(true).append(true).open(path);
    let written =
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.map_err(|error| anyhow::anyhow!("cannot write {}: {error}", path.display()))?;
    Ok(token)
}
