//! What a token is limited to. One sensor's codes are part of the others' answers under the same key.

use crate::error::{Error, Result};

/// The sensor and the keys that a token may send for.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Scope {
    /// Without one, any.
    pub sensor: Option<String>,
    /// One that ends in `*` stands for every key that starts so. Without one, any.
    pub keys: Vec<String>,
}

impl Scope {
    /// `sensor` is `None` for a bundle with one.
    pub(crate) fn check_sensor(&self, sensor: Option<&str>) -> Result<()> {
        match &self.sensor {
            Some(own) if Some(&**own) != sensor => {
                let other = sensor
                    .map_or("a bundle with one sensor".to_owned(), |name| format!("{name:?}"));
                Err(Error::Denied(format!(
                    "the token is for the sensor {own:?}, and not for {other}"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_keys<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let covers = |key: &str| {
            self.keys
                .iter()
                .any(|own| own.strip_suffix('*').map_or(own == key, |start| key.starts_with(start)))
        };
        match keys.into_iter().find(|key| !self.keys.is_empty() && !covers(key)) {
            Some(key) => Err(Error::Denied(format!("the token is not for the key {key:?}"))),
            None => Ok(()),
        }
    }
}
