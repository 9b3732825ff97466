//! A failure, as gRPC and as HTTP say it.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use sidewire_service::wire::CURRENT_BUNDLE;
use tonic::{Code, Request, Status};

use crate::{access::Caller, error::Error};

pub(super) type Reply<T> = Result<tonic::Response<T>, Status>;

/// The caller that the guard let in, and its message.
pub(super) fn opened<T>(mut request: Request<T>) -> Result<(Caller, T), Error> {
    let caller = request.extensions_mut().remove().ok_or(Error::Unauthenticated)?;
    Ok((caller, request.into_inner()))
}

fn codes(error: &Error) -> (Code, StatusCode) {
    match error {
        Error::Invalid(_) => (Code::InvalidArgument, StatusCode::BAD_REQUEST),
        Error::TooLarge => (Code::OutOfRange, StatusCode::PAYLOAD_TOO_LARGE),
        Error::UnknownBundle { .. } => (Code::FailedPrecondition, StatusCode::NOT_FOUND),
        Error::Unauthenticated => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
        Error::Denied(_) => (Code::PermissionDenied, StatusCode::FORBIDDEN),
        Error::Overloaded(_) => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS),
        Error::NotLoaded(_) | Error::Store(_) | Error::StoreGone(_) | Error::Stopping => {
            (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE)
        }
        Error::Internal(_) => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (code, _) = codes(&error);
        // A message travels in a header, and may quote the request.
        let mut status = Self::new(code, format!("{:.1000}", error.to_string()));
        if let Error::UnknownBundle { current, .. } = error
            && let Ok(current) = current.to_string().parse()
        {
            status.metadata_mut().insert(CURRENT_BUNDLE, current);
        }
        status
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (_, status) = codes(&self);
        // Basic lets a browser ask for the token, as the password, to show the status page.
        let challenge = matches!(self, Self::Unauthenticated)
            .then_some([("www-authenticate", "Basic realm=\"sidewire\"")]);
        (status, challenge, Json(serde_json::json!({ "error": self.to_string() }))).into_response()
    }
}
