use std::fmt::Display;

use crate::shape::WindowShape;

/// A fault in the user's input, with its place.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
    /// Nothing after it can be read.
    ends_input: bool,
}

/// The result of reading input.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A fault at `place`, such as a file or a cell.
    pub fn new(place: impl Display, cause: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string(), ends_input: false }
    }

    /// A fault that no later row can follow.
    pub(crate) fn fatal(place: impl Display, cause: impl Display) -> Self {
        Self { ends_input: true, ..Self::new(place, cause) }
    }

    /// Whether nothing after the fault can be read.
    pub(crate) fn ends_input(&self) -> bool {
        self.ends_input
    }

    /// The input at `place` has ended without one sample. `window` is how it was cut, if it was.
    pub fn no_samples(place: &str, window: Option<WindowShape>) -> Self {
        let cause = match window {
            Some(shape) => format!(
                "no series has the {} readings of one window, in order and without a gap",
                shape.length
            ),
            None => "there are no usable rows: the input is empty, or every row is bad".to_owned(),
        };
        Self::new(place, cause)
    }

    /// Adds advice on what to do.
    pub fn advise(self, advice: impl Display) -> Self {
        Self { cause: format!("{}. {advice}", self.cause), ..self }
    }
}

/// Quotes a user's text for a message, cut short if it is long.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
