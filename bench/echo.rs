//! A bare tonic server: the floor for `bench/serving.py` and `bench/fleet.py`. Its health check does no
//! work, and its stream only acknowledges.
//!
//! Usage: echo ADDRESS MANIFEST

use std::pin::Pin;

use sidewire_proto::v1::{
    self, Down, FilePart, Up,
    sidewire_server::{Sidewire, SidewireServer},
    up::Message,
};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// It holds the manifest that `sidewire bench` asks for.
struct Echo(Vec<u8>);

fn acknowledgement(up: Up) -> Down {
    let acknowledged = match up.message {
        Some(Message::Batch(batch)) => batch.first_seq + batch.time_deltas.len() as u64,
        _ => 0,
    };
    Down { acknowledged, ..Down::default() }
}

#[tonic::async_trait]
impl Sidewire for Echo {
    type StreamStream = Replies<Down>;
    type ListBundlesStream = Replies<FilePart>;
    type FetchEdgeHalfStream = Replies<FilePart>;

    async fn stream(&self, request: Request<Streaming<Up>>) -> Reply<Replies<Down>> {
        Ok(Response::new(Box::pin(request.into_inner().map(|up| up.map(acknowledgement)))))
    }

    async fn list_bundles(&self, _: Request<v1::ListBundlesRequest>) -> Reply<Replies<FilePart>> {
        let manifest = FilePart { name: "manifest".into(), data: self.0.clone() };
        Ok(Response::new(Box::pin(tokio_stream::once(Ok(manifest)))))
    }

    async fn infer(&self, _: Request<v1::InferRequest>) -> Reply<v1::InferResponse> {
        Err(Status::unimplemented("it only acknowledges"))
    }

    async fn put_side(&self, _: Request<v1::PutSideRequest>) -> Reply<v1::PutSideResponse> {
        Ok(Response::new(v1::PutSideResponse {}))
    }

    async fn list_results(
        &self,
        _: Request<v1::ListResultsRequest>,
    ) -> Reply<v1::ListResultsResponse> {
        Err(Status::unimplemented("it stores nothing"))
    }

    async fn fetch_edge_half(
        &self,
        _: Request<v1::FetchEdgeHalfRequest>,
    ) -> Reply<Replies<FilePart>> {
        Err(Status::unimplemented("it has no bundle"))
    }
}

fn main() -> anyhow::Result<()> {
    let [_, address, manifest] = &Vec::from_iter(std::env::args())[..] else {
        anyhow::bail!("usage: echo ADDRESS MANIFEST");
    };
    sidewire_service::allow_many_sockets();
    let server = tonic::transport::Server::builder()
        .add_service(tonic_health::server::health_reporter().1)
        .add_service(SidewireServer::new(Echo(std::fs::read(manifest)?)));
    Ok(sidewire_service::threads(1)?.block_on(server.serve(address.parse()?))?)
}
