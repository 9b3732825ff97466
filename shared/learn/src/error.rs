/// What can go wrong in training or analysis.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data is at fault.
    #[error(transparent)]
    Data(#[from] sidewire_data::Error),
    /// A bundle or a graph is at fault.
    #[error(transparent)]
    Model(#[from] sidewire_model::Error),
    /// The settings ask for something impossible.
    #[error("{0}")]
    Setting(String),
    /// A tensor operation failed.
    #[error("training failed: {0}")]
    Tensor(#[from] candle_core::Error),
    /// A result could not be drawn or written.
    #[error("{0}")]
    Output(String),
}

/// The result of training or analysis.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn data(place: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        sidewire_data::Error::new(place, cause).into()
    }

    pub(crate) fn output(cause: impl ToString) -> Self {
        Self::Output(cause.to_string())
    }

    /// Whether the user's input is at fault, rather than the machine.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Data(_) | Self::Setting(_) => true,
            Self::Model(error) => error.is_bad_input(),
            Self::Tensor(_) | Self::Output(_) => false,
        }
    }
}
