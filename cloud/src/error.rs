use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use tonic::{Code, Status};

/// Why a request failed.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("it does not serve the bundle {0}")]
    UnknownBundle(String),
    #[error("a valid token or client certificate is needed")]
    Unauthenticated,
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Overloaded(&'static str),
    #[error("the store failed: {0}")]
    Store(String),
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

    fn codes(&self) -> (Code, StatusCode) {
        match self {
            Self::Invalid(_) => (Code::InvalidArgument, StatusCode::BAD_REQUEST),
            Self::UnknownBundle(_) => (Code::FailedPrecondition, StatusCode::NOT_FOUND),
            Self::Unauthenticated => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
            Self::Denied(_) => (Code::PermissionDenied, StatusCode::FORBIDDEN),
            Self::Overloaded(_) => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS),
            Self::Store(_) | Self::Stopping => (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Self::Internal(_) => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
        }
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

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        // A message travels in a header, and may quote the request.
        Self::new(error.codes().0, format!("{:.1000}", error.to_string()))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        // Basic lets a browser ask for the token, as the password, to show the status page.
        let challenge = matches!(self, Self::Unauthenticated)
            .then_some([("www-authenticate", "Basic realm=\"sidewire\"")]);
        (self.codes().1, challenge, Json(serde_json::json!({ "error": self.to_string() })))
            .into_response()
    }
}
