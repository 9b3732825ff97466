//! Each RPC, handed to the part that does its work.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use sidewire_model::Half;
use sidewire_proto::v1::{self, sidewire_server::Sidewire};
use sidewire_service::wire::{BUNDLES, SENSOR};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{messages, stream::Streams};
use crate::{
    access::RateLimit,
    bundles::Bundles,
    ingest::{Results, SideRows},
    transport::{
        failure::{Reply, opened},
        infer::Answering,
    },
};

pub(super) type Files = BoxStream<'static, Result<v1::FilePart, Status>>;

pub(crate) struct SidewireService {
    pub(crate) streams: Arc<Streams>,
    pub(crate) answering: Arc<Answering>,
    pub(crate) side_rows: Arc<SideRows>,
    pub(crate) results: Arc<Results>,
    pub(crate) bundles: Bundles,
    pub(crate) rate: Arc<RateLimit>,
    pub(crate) stopping: CancellationToken,
}

#[tonic::async_trait]
impl Sidewire for SidewireService {
    type StreamStream = BoxStream<'static, Result<v1::Down, Status>>;
    type ListBundlesStream = Files;
    type FetchEdgeHalfStream = Files;

    async fn stream(&self, request: Request<Streaming<v1::Up>>) -> Reply<Self::StreamStream> {
        let policy = request.extensions().get().cloned().unwrap_or_default();
        let (caller, inbound) = opened(request)?;
        // Boxed, since hyper keeps the room of this call for as long as the stream lasts.
        let replies = Box::pin(self.streams.start(caller, policy, inbound)).await?;
        Ok(Response::new(ReceiverStream::new(replies).map(|reply| *reply).boxed()))
    }

    async fn infer(&self, request: Request<v1::InferRequest>) -> Reply<v1::InferResponse> {
        let (caller, request) = opened(request)?;
        let served = self.bundles.catalog().named(&request.bundle)?;
        let with_probabilities = request.probabilities;
        let answers = self.answering.answer(&caller, served, messages::read_call(request)).await?;
        Ok(Response::new(messages::write_answer(&answers, with_probabilities)))
    }

    async fn put_side(&self, request: Request<v1::PutSideRequest>) -> Reply<v1::PutSideResponse> {
        let (caller, request) = opened(request)?;
        self.rate.charge(&caller, request.rows.len())?;
        let rows = request.rows.into_iter().map(messages::read_side_row).collect();
        self.side_rows.put(rows, self.bundles.catalog()).await?;

        let catalog = self.bundles.catalog();
        let ids: Vec<String> =
            catalog.served.iter().map(|served| served.id().to_string()).collect();
        let mut response = Response::new(v1::PutSideResponse {});
        if let Ok(ids) = ids.join(",").parse() {
            response.metadata_mut().insert(BUNDLES, ids);
        }
        Ok(response)
    }

    async fn list_results(
        &self,
        request: Request<v1::ListResultsRequest>,
    ) -> Reply<v1::ListResultsResponse> {
        let (caller, request) = opened(request)?;
        self.rate.charge(&caller, 1)?;
        let page = if request.wait {
            self.results.follow(messages::read_query(request), &self.stopping).await?
        } else {
            self.results.page(messages::read_query(request)).await?
        };
        Ok(Response::new(messages::write_page(page)))
    }

    async fn list_bundles(&self, request: Request<v1::ListBundlesRequest>) -> Reply<Files> {
        let (caller, _) = opened(request)?;
        self.rate.charge(&caller, 1)?;
        let mut bundles = self.bundles.catalog().served.clone();
        bundles.sort_by_key(|served| served.id());
        bundles.dedup_by_key(|served| served.id());
        let manifests = bundles.into_iter().flat_map(|served| {
            let name = served.id().to_string();
            messages::file_parts(served, "manifest.json".into(), name)
        });
        Ok(Response::new(stream::iter(manifests.map(Ok)).boxed()))
    }

    async fn fetch_edge_half(&self, request: Request<v1::FetchEdgeHalfRequest>) -> Reply<Files> {
        let sensor = request.metadata().get_bin(SENSOR).and_then(|name| name.to_bytes().ok());
        let (caller, _) = opened(request)?;
        self.rate.charge(&caller, 1)?;
        let whole = Arc::clone(self.bundles.catalog().current());
        // A device whose sensor the bundle lacks learns so from the manifest.
        let own = sensor.and_then(|name| whole.for_sensor(Some(str::from_utf8(&name).ok()?)).ok());
        let served = own.unwrap_or(whole);
        let names: Vec<String> =
            served.bundle.files(Half::Edge).map(|(name, _)| name.to_owned()).collect();
        let files = names
            .into_iter()
            .flat_map(move |name| messages::file_parts(Arc::clone(&served), name.clone(), name));
        Ok(Response::new(stream::iter(files.map(Ok)).boxed()))
    }
}
