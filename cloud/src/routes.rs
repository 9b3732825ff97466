//! Every route, and the right that each needs.

use std::{convert::Infallible, future::ready, sync::Arc};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request},
    response::{IntoResponse, Response},
    routing::{future::RouteFuture, get, post},
};
use futures_util::future::{Either, Ready};
use hyper::body::Incoming;
use sidewire_data::limits::MESSAGE_BYTES;
use sidewire_proto::{
    inference::grpc_inference_service_server::GrpcInferenceServiceServer,
    v1::sidewire_server::SidewireServer,
};
use tonic::{Status, service::Routes};
use tonic_health::pb::health_server::{Health, HealthServer};
use tower::Service;

use crate::{
    Error, Right,
    access::{Need, Peer},
    cloud::Cloud,
    grpc::Grpc,
    rest, status,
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
        | ("v1", "infer") => Need::Right(Right::Send),
        ("v2", _) if rest.ends_with("/infer") => Need::Right(Right::Send),
        ("sidewire.v1.Sidewire", "PutSide") => Need::Right(Right::Side),
        ("sidewire.v1.Sidewire", "ListBundles")
        | ("/v2" | "v2" | "inference.GRPCInferenceService", _)
        | ("grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection", _) => {
            Need::AnyRight
        }
        _ => Need::Right(Right::Read),
    })
}

/// Lets a request through to `router` only with the right that its path needs.
pub(crate) fn guarded(
    cloud: &Cloud,
    router: &Router,
    peer: &Peer,
    mut request: Request<Incoming>,
) -> Either<RouteFuture<Infallible>, Ready<Result<Response, Infallible>>> {
    let admitted =
        need(request.uri().path()).map(|need| cloud.access.admit(peer, request.headers(), need));
    match admitted.transpose() {
        Ok(caller) => {
            caller.map(|caller| request.extensions_mut().insert(caller));
            Either::Left(router.clone().call(request))
        }
        Err(error) => {
            cloud.metrics.refuse("credential");
            Either::Right(futures_util::future::ok(refusal(&request, error)))
        }
    }
}

fn refusal(request: &Request<Incoming>, error: Error) -> Response {
    let grpc = request
        .headers()
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    if grpc { Status::from(error).into_http() } else { error.into_response() }
}

/// The routes of the admin address, and all the routes.
pub(crate) fn routers(
    cloud: &Arc<Cloud>,
    health: HealthServer<impl Health>,
) -> anyhow::Result<(Router, Router)> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sidewire_proto::DESCRIPTOR)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let probes = Router::new()
        .route("/", get(status::page))
        .route("/metrics", get(status::metrics))
        .route("/v2/health/live", get(|| ready(())))
        .route("/v2/health/ready", get(rest::ready));
    let mut inference = Router::new()
        .route("/v1/infer", post(rest::infer))
        .route("/v2", get(rest::server_metadata));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        inference = inference
            .route(model, get(rest::model_metadata))
            .route(&format!("{model}/ready"), get(rest::model_ready))
            .route(&format!("{model}/infer"), post(rest::model_infer));
    }
    let inference = inference.layer(DefaultBodyLimit::max(MESSAGE_BYTES)).merge(probes.clone());
    let services = |router: Router<Arc<Cloud>>| {
        Routes::from(router.with_state(Arc::clone(cloud))).add_service(health.clone())
    };
    let all = services(inference)
        .add_service(SidewireServer::new(Grpc(Arc::clone(cloud))))
        .add_service(GrpcInferenceServiceServer::new(Grpc(Arc::clone(cloud))))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((services(probes).prepare().into_axum_router(), all.prepare().into_axum_router()))
}
