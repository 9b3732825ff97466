//! The right that each route needs.

use std::{borrow::Cow, convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
    routing::future::RouteFuture,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::{Either, Ready};
use hyper::body::Incoming;
use prometheus_client::metrics::counter::Counter;
use tonic::Status;
use tower::Service;

use crate::{
    access::{Access, Need, Peer, TokenRight},
    error::Error,
};

/// What `path` needs: nothing for health, and the right `read` unless it is listed.
fn need(path: &str) -> Option<Need> {
    let (first, rest) = path.trim_start_matches('/').split_once('/').unwrap_or((path, ""));
    Some(match (first, rest) {
        ("grpc.health.v1.Health", _)
        | ("v2", "health/live" | "health/ready")
        | ("inference.GRPCInferenceService", "ServerLive" | "ServerReady") => return None,
        ("sidewire.v1.Sidewire", "Stream" | "Infer" | "FetchEdgeHalf")
        | ("inference.GRPCInferenceService", "ModelInfer")
        | ("v1", "infer") => Need::Right(TokenRight::Send),
        ("v2", _) if rest.ends_with("/infer") => Need::Right(TokenRight::Send),
        ("v1", "frames") => Need::SendOrGateway,
        ("v1", "things-stack" | "things-stack/" | "chirpstack" | "chirpstack/") => {
            Need::Right(TokenRight::Gateway)
        }
        ("sidewire.v1.Feedback", "PutLabels") => Need::Right(TokenRight::Label),
        ("sidewire.v1.Sidewire", "PutSide") => Need::Right(TokenRight::Side),
        ("sidewire.v1.Sidewire", "ListBundles")
        | ("/v2" | "v2" | "inference.GRPCInferenceService", _)
        | ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => {
            Need::AnyRight
        }
        _ => Need::Right(TokenRight::Read),
    })
}

/// A bearer token, or the password in basic authentication.
fn presented_token(headers: &HeaderMap) -> Option<Cow<'_, [u8]>> {
    let (scheme, value) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value).ok()?;
        return Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.to_vec().into());
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| value.trim().as_bytes().into())
}

fn refusal(request: &Request<Incoming>, error: Error) -> Response {
    let grpc = request
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    if grpc { Status::from(error).into_http() } else { error.into_response() }
}

/// Lets a request through to its router only with the right that its path needs.
pub(crate) struct Guard {
    pub(crate) router: Router,
    pub(crate) access: Arc<Access>,
    pub(crate) refusals: Counter,
    /// `/metrics` needs no credential, on a port where none can be shown.
    pub(crate) open_metrics: bool,
}

impl Guard {
    pub(super) fn call(
        &self,
        peer: &Peer,
        mut request: Request<Incoming>,
    ) -> Either<RouteFuture<Infallible>, Ready<Result<Response, Infallible>>> {
        let path = request.uri().path();
        if let Some(need) = need(path).filter(|_| !(self.open_metrics && path == "/metrics")) {
            match self.access.admit(peer, presented_token(request.headers()).as_deref(), need) {
                Ok(caller) => drop(request.extensions_mut().insert(caller)),
                Err(error) => {
                    self.refusals.inc();
                    return Either::Right(futures_util::future::ok(refusal(&request, error)));
                }
            }
        }
        Either::Left(self.router.clone().call(request))
    }
}
