use std::path::PathBuf;

/// What can go wrong with a bundle.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A record does not fit the schema.
    #[error(transparent)]
    Data(#[from] sidewire_data::Error),
    /// The bundle is absent, damaged or too new.
    #[error("{place}: {cause}")]
    Bundle {
        /// The file at fault.
        place: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A code, rung or bit width that the bundle cannot have.
    #[error("{0}")]
    Code(String),
    /// A runtime is absent, or failed on a graph.
    #[error("{0}")]
    Runtime(String),
    /// A bundle could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The directory being written.
        path: PathBuf,
        /// The system's error.
        cause: std::io::Error,
    },
}

/// The result of using a bundle.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn bundle(place: impl ToString, cause: impl ToString) -> Self {
        Self::Bundle { place: place.to_string(), cause: cause.to_string() }
    }

    /// Whether the user's input is at fault, rather than the machine.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::Data(_) | Self::Bundle { .. } | Self::Code(_))
    }
}
