//! The service `inference.GRPCInferenceService`.

use std::sync::Arc;

use sidewire_proto::inference::{self as pb, grpc_inference_service_server::GrpcInferenceService};
use tonic::{Request, Response};

use super::tensors::{Data, Inferred, infer, model, model_metadata, server_metadata};
use crate::transport::{
    failure::{Reply, opened},
    infer::{Answering, Readiness},
};

pub(crate) struct InferenceService {
    pub(crate) answering: Arc<Answering>,
    pub(crate) readiness: Readiness,
}

fn raw(data: Data) -> Vec<u8> {
    match data {
        Data::Numbers(numbers) => numbers.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Data::Doubles(numbers) => numbers.iter().flat_map(|number| number.to_le_bytes()).collect(),
        Data::Strings(strings) => strings
            .iter()
            .flat_map(|text| (text.len() as u32).to_le_bytes().into_iter().chain(text.bytes()))
            .collect(),
    }
}

#[tonic::async_trait]
impl GrpcInferenceService for InferenceService {
    async fn server_live(
        &self,
        _: Request<pb::ServerLiveRequest>,
    ) -> Reply<pb::ServerLiveResponse> {
        Ok(Response::new(pb::ServerLiveResponse { live: true }))
    }

    async fn server_ready(
        &self,
        _: Request<pb::ServerReadyRequest>,
    ) -> Reply<pb::ServerReadyResponse> {
        Ok(Response::new(pb::ServerReadyResponse { ready: self.readiness.is_ready() }))
    }

    async fn model_ready(
        &self,
        request: Request<pb::ModelReadyRequest>,
    ) -> Reply<pb::ModelReadyResponse> {
        let pb::ModelReadyRequest { name, version } = request.get_ref();
        Ok(Response::new(pb::ModelReadyResponse {
            ready: model(&self.answering.bundles.catalog(), name, version).is_ok()
                && self.readiness.is_ready(),
        }))
    }

    async fn server_metadata(
        &self,
        _: Request<pb::ServerMetadataRequest>,
    ) -> Reply<pb::ServerMetadataResponse> {
        Ok(Response::new(server_metadata()))
    }

    async fn model_metadata(
        &self,
        request: Request<pb::ModelMetadataRequest>,
    ) -> Reply<pb::ModelMetadataResponse> {
        let pb::ModelMetadataRequest { name, version } = request.get_ref();
        Ok(Response::new(model_metadata(&self.answering.bundles.catalog(), name, version)?))
    }

    async fn model_infer(
        &self,
        request: Request<pb::ModelInferRequest>,
    ) -> Reply<pb::ModelInferResponse> {
        let (caller, mut request) = opened(request)?;
        let Inferred { outputs, version } = infer(&self.answering, &caller, &mut request).await?;
        let (outputs, raw_output_contents) =
            outputs.into_iter().map(|output| (output.tensor, raw(output.data))).unzip();
        Ok(Response::new(pb::ModelInferResponse {
            model_name: request.model_name,
            model_version: version,
            id: request.id,
            outputs,
            raw_output_contents,
        }))
    }
}
