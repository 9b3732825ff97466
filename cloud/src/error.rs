//! Why a request failed. Each transport says it in its own way.

use sidewire_data::{Time, limits::NAME_BYTES};
use sidewire_model::BundleId;

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("the request is larger than the limit of 4 MiB")]
    TooLarge,
    #[error("it does not serve the bundle {name}")]
    UnknownBundle { name: String, current: BundleId },
    /// Another replica, or this one in a moment, may have it. So the sender keeps the samples.
    #[error(
        "it has not loaded the bundle {0}, which made some of the codes. If that bundle is gone \
         for good, pass --retire {0} to the cloud"
    )]
    NotLoaded(BundleId),
    #[error("a valid token or client certificate is needed")]
    Unauthenticated,
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Overloaded(&'static str),
    #[error("the store failed: {0}")]
    Store(String),
    /// Nothing that this process writes would last, so it has to stop.
    #[error("{0}")]
    StoreGone(String),
    #[error("it is shutting down")]
    Stopping,
    #[error("{0}")]
    Internal(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn store(cause: impl ToString) -> Self {
        Self::Store(cause.to_string())
    }
}

impl From<sidewire_model::Error> for Error {
    fn from(error: sidewire_model::Error) -> Self {
        if error.is_bad_input() { Self::invalid(error) } else { Self::Internal(error.to_string()) }
    }
}

impl From<sidewire_data::Error> for Error {
    fn from(error: sidewire_data::Error) -> Self {
        Self::invalid(error)
    }
}

/// Fails unless a key or a device's name is within its limits.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::Invalid(format!("the {what} is empty"))),
        1..=NAME_BYTES => Ok(()),
        bytes => Err(Error::Invalid(format!("the {what} has {bytes} bytes; the limit is 1 KiB"))),
    }
}

pub(crate) fn check_time(time: i64) -> Result<()> {
    match Time::from_millis(time) {
        Some(_) => Ok(()),
        None => Err(Error::Invalid(format!("{time} is not a time in milliseconds"))),
    }
}
