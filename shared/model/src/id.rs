//! The ids of bundles and of encoders. Each is 64 bits of a hash, written in hexadecimal.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The first 8 bytes of the SHA-256 of a manifest, which holds the hash of every other file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BundleId(pub u64);

/// Names f and its quantiser. Bundles that differ only in their cloud halves share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EncoderId(pub u64);

pub(crate) fn hash_of(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |id, &byte| id << 8 | u64::from(byte))
}

macro_rules! written_in_hexadecimal {
    ($id:ident, $name:literal) => {
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $id {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let mut bytes = [0; 8];
                hex::decode_to_slice(text, &mut bytes)
                    .map_err(|_| format!("{} is 16 hexadecimal digits, not {text:.40}", $name))?;
                Ok(Self(u64::from_be_bytes(bytes)))
            }
        }

        impl TryFrom<String> for $id {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$id> for String {
            fn from(id: $id) -> String {
                id.to_string()
            }
        }
    };
}

written_in_hexadecimal!(BundleId, "a bundle id");
written_in_hexadecimal!(EncoderId, "an encoder id");
