//! Every route. `guard` has the right that each needs.

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    routing::{get, post},
};
use sidewire_data::limits::MESSAGE_BYTES;
use sidewire_proto::{
    inference::grpc_inference_service_server::GrpcInferenceServiceServer,
    v1::{feedback_server::FeedbackServer, sidewire_server::SidewireServer},
};
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{
    frames::FrameRoutes,
    grpc::{FeedbackService, SidewireService},
    infer,
    oip::{self, InferenceService},
    status::{self, Status},
};

/// Tells gRPC's health service whether the cloud is ready.
pub(crate) struct HealthReport {
    reporter: HealthReporter,
    reported: Option<bool>,
}

impl HealthReport {
    pub(crate) async fn set_ready(&mut self, ready: bool) {
        if self.reported.replace(ready) == Some(ready) {
            return;
        }
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", "sidewire.v1.Sidewire", "inference.GRPCInferenceService"] {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

pub(crate) struct Routers {
    /// Health, the metrics and the status page.
    pub(crate) admin: Router,
    pub(crate) all: Router,
    pub(crate) health: HealthReport,
}

impl Routers {
    pub(crate) fn new(
        sidewire: SidewireService,
        feedback: FeedbackService,
        frames: FrameRoutes,
        status: Status,
    ) -> anyhow::Result<Self> {
        let readiness = status.readiness.clone();
        let answering = Arc::clone(&sidewire.answering);
        let admin = Router::new()
            .route("/", get(status::page))
            .route("/v1/monitor", get(status::report))
            .route("/metrics", get(status::metrics))
            .with_state(Arc::new(status))
            .merge(oip::probe_routes(readiness.clone()));
        let rest = oip::inference_routes(&answering, &readiness)
            .route("/v1/infer", post(infer::code_line).with_state(Arc::clone(&answering)))
            .merge(frames.router())
            .layer(DefaultBodyLimit::max(MESSAGE_BYTES))
            .merge(admin.clone());

        let (reporter, health) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(sidewire_proto::DESCRIPTOR)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let admin = Routes::from(admin).add_service(health.clone());
        let all = Routes::from(rest)
            .add_service(health)
            .add_service(SidewireServer::new(sidewire))
            .add_service(FeedbackServer::new(feedback))
            .add_service(GrpcInferenceServiceServer::new(InferenceService { answering, readiness }))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self {
            admin: admin.prepare().into_axum_router(),
            all: all.prepare().into_axum_router(),
            health: HealthReport { reporter, reported: None },
        })
    }
}
