//! The tokens file: names, rights and hashes. A token itself is shown once and never stored.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sidewire_service::BadInput;
use subtle::ConstantTimeEq;

use super::scope::Scope;
use crate::{error::check_name, watched};

/// What a token may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TokenRight {
    /// Send samples as the device of this name, infer, and fetch the edge half
    Send,
    /// Write side rows
    Side,
    /// Read results, metrics and the status page
    Read,
    /// Send frames for any device
    Gateway,
    /// Give results their late labels
    Label,
}

/// The rights of [`issue_token`]. [`TokenRight`] has these and more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    /// [`TokenRight::Send`]
    Send,
    /// [`TokenRight::Side`]
    Side,
    /// [`TokenRight::Read`]
    Read,
}

impl From<Right> for TokenRight {
    fn from(right: Right) -> Self {
        match right {
            Right::Send => Self::Send,
            Right::Side => Self::Side,
            Right::Read => Self::Read,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) rights: Vec<TokenRight>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sensor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keys: Option<Vec<String>>,
    sha256: String,
}

impl Entry {
    /// `None` if the token has no limits.
    pub(crate) fn scope(&self) -> Option<Scope> {
        let scope =
            Scope { sensor: self.sensor.clone(), keys: self.keys.clone().unwrap_or_default() };
        (scope != Scope::default()).then_some(scope)
    }
}

/// A scope limits no other right, so a token that has one must have no other.
fn only_send(rights: &[TokenRight]) -> bool {
    rights.iter().all(|right| matches!(right, TokenRight::Send | TokenRight::Gateway))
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
#[derive(Default)]
pub(crate) struct Tokens(HashMap<[u8; 8], (Hash, Entry)>);

fn start(hash: &Hash) -> [u8; 8] {
    std::array::from_fn(|at| hash[at])
}

/// `path` itself, or the `.toml` files in it if it is a directory.
pub(crate) fn token_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let mut files = watched::entries(path);
    files.retain(|file| file.extension().is_some_and(|ending| ending == "toml"));
    files
}

impl Tokens {
    pub(crate) fn read(path: &Path) -> Result<Self, BadInput> {
        if path.is_dir() {
            path.read_dir().map_err(|error| BadInput(format!("{}: {error}", path.display())))?;
        }
        let mut tokens = Self::default();
        for file in token_files(path) {
            for entry in sidewire_service::read_toml::<File>(&file)?.token {
                let mut hash = Hash::default();
                if hex::decode_to_slice(entry.sha256.trim(), &mut hash).is_err() {
                    return Err(BadInput(format!(
                        "{}: the sha256 of {:?} is not 64 hexadecimal digits",
                        file.display(),
                        entry.name
                    )));
                }
                if entry.keys.as_ref().is_some_and(Vec::is_empty) {
                    return Err(BadInput(format!(
                        "{}: the keys of {:?} are an empty list. Leave it out to allow every key",
                        file.display(),
                        entry.name
                    )));
                }
                if entry.scope().is_some() && !only_send(&entry.rights) {
                    return Err(BadInput(format!(
                        "{}: {:?} has a sensor or keys, which limit only the rights send and gateway",
                        file.display(),
                        entry.name
                    )));
                }
                tokens.0.insert(start(&hash), (hash, entry));
            }
        }
        Ok(tokens)
    }

    /// Those whose hashes can still be read at `path`, outside comments, whatever else is wrong there.
    pub(crate) fn still_listed(&self, path: &Path) -> Self {
        let texts = token_files(path).into_iter().flat_map(|file| sidewire_data::read_text(&file));
        let texts: Vec<String> = texts.collect();
        let lines = texts.iter().flat_map(|text| text.lines());
        let uncommented = lines.filter_map(|line| line.split('#').next());
        let listed: HashSet<&str> = uncommented
            .flat_map(|line| line.split(|each: char| !each.is_ascii_hexdigit()))
            .collect();
        let mut kept = self.0.clone();
        kept.retain(|_, (_, entry)| listed.contains(entry.sha256.trim()));
        Self(kept)
    }

    pub(crate) fn find(&self, hash: &Hash) -> Option<&Entry> {
        let (known, entry) = self.0.get(&start(hash))?;
        bool::from(known.ct_eq(hash)).then_some(entry)
    }
}

/// As [`add_token`], for a token with no limits.
pub fn issue_token(path: &Path, name: &str, rights: &[Right]) -> anyhow::Result<String> {
    let rights = Vec::from_iter(rights.iter().map(|&right| right.into()));
    add_token(path, name, &rights, &Scope::default())
}

/// Makes a token that may send only within `scope`, adds its hash to the file at `path`, and returns it.
pub fn add_token(
    path: &Path,
    name: &str,
    rights: &[TokenRight],
    scope: &Scope,
) -> anyhow::Result<String> {
    let refused = |error: crate::error::Error| BadInput(error.to_string());
    check_name("name", name).map_err(refused)?;
    scope.sensor.iter().try_for_each(|sensor| check_name("sensor", sensor)).map_err(refused)?;
    scope.keys.iter().try_for_each(|key| check_name("key", key)).map_err(refused)?;
    if *scope != Scope::default() && !only_send(rights) {
        let cause = "--sensor and --keys limit only the rights send and gateway. Make another token for the others";
        return Err(BadInput(cause.into()).into());
    }
    if path.exists() {
        Tokens::read(path)?;
    }
    let token = format!("sw_{}", hex::encode(rand::random::<[u8; 32]>()));
    let entry = Entry {
        name: name.to_owned(),
        rights: rights.to_vec(),
        sensor: scope.sensor.clone(),
        keys: Some(scope.keys.clone()).filter(|keys| !keys.is_empty()),
        sha256: hex::encode(hash(token.as_bytes())),
    };
    let text = format!("\n{}", toml::to_string(&File { token: vec![entry] })?);
    let file = std::fs::File::options().create(true).append(true).open(path);
    let written =
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.map_err(|error| anyhow::anyhow!("cannot write {}: {error}", path.display()))?;
    Ok(token)
}
