//! The service `sidewire.v1.Sidewire`.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::stream::{self, BoxStream, StreamExt};
use prost::Message;
use sidewire_data::{Record, Time};
use sidewire_model::Half;
use sidewire_proto::v1::{self, FilePart, SideRow, infer_request, sidewire_server::Sidewire};
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    Error, Result,
    access::{Caller, check_name},
    cloud::Cloud,
    lock,
    registry::Served,
    stream::Session,
    unary::{self, Call},
};

const PART_BYTES: usize = 64 << 10;
/// How long a request for results may wait, and how often it looks for other replicas' results.
const WAIT: (Duration, Duration) = (Duration::from_secs(5), Duration::from_millis(250));

pub(crate) struct Grpc(pub(crate) Arc<Cloud>);

pub(crate) type Reply<T> = Result<Response<T>, Status>;

pub(crate) fn opened<T>(mut request: Request<T>) -> Result<(Caller, T)> {
    let caller = request.extensions_mut().remove().ok_or(Error::Unauthenticated)?;
    Ok((caller, request.into_inner()))
}

/// A file's parts, each copied only when the client is ready for it.
fn parts(
    served: Arc<Served>,
    file: String,
    name: String,
) -> impl Iterator<Item = Result<FilePart, Status>> {
    (0..).map_while(move |number| {
        let (_, bytes) = served.bundle.files(Half::Edge).find(|(own, _)| *own == file)?;
        Some(Ok(FilePart {
            name: name.clone(),
            data: bytes.chunks(PART_BYTES).nth(number)?.to_vec(),
        }))
    })
}

/// Fails unless some bundle that uses S can read the row.
fn check_row(row: &SideRow, bundles: &[Arc<Served>]) -> Result<()> {
    check_name("key", &row.key)?;
    if let Some(time) = row.time.filter(|&time| Time::from_millis(time).is_none()) {
        return Err(Error::Invalid(format!("{time} is not a time in milliseconds")));
    }
    let record = Record::from_json(row.json.as_bytes(), &format!("the side row of {:?}", row.key))?;
    let mut outcome = Ok(());
    for schema in bundles
        .iter()
        .map(|served| &served.manifest().side)
        .filter(|schema| !schema.fields.is_empty())
    {
        outcome = schema.encode(&record, &mut Vec::new());
        if outcome.is_ok() {
            break;
        }
    }
    Ok(outcome?)
}

#[tonic::async_trait]
impl Sidewire for Grpc {
    type StreamStream = ReceiverStream<Result<v1::Down, Status>>;
    type ListBundlesStream = BoxStream<'static, Result<FilePart, Status>>;
    type FetchEdgeHalfStream = BoxStream<'static, Result<FilePart, Status>>;

    async fn stream(&self, request: Request<Streaming<v1::Up>>) -> Reply<Self::StreamStream> {
        let (caller, inbound) = opened(request)?;
        Ok(Response::new(Session::start(Arc::clone(&self.0), caller, inbound).await?.into()))
    }

    async fn infer(&self, request: Request<v1::InferRequest>) -> Reply<v1::InferResponse> {
        let (caller, request) = opened(request)?;
        Ok(Response::new(infer_one(&self.0, &caller, request).await?))
    }

    async fn put_side(&self, request: Request<v1::PutSideRequest>) -> Reply<v1::PutSideResponse> {
        let (cloud, (caller, request)) = (&self.0, opened(request)?);
        let (count, bundles) = (request.rows.len(), cloud.registry.served.borrow().clone());
        let room = cloud.admit(&caller, count, 2 * request.encoded_len() + 64 * count)?;
        let checked = spawn_blocking(move || {
            request
                .rows
                .iter()
                .try_for_each(|row| check_row(row, &bundles))
                .map(|()| (request.rows, room))
        });
        let (rows, room) = checked.await.map_err(|_| Error::Stopping)??;
        cloud.writer.put_side(rows, room).await?;
        cloud.metrics.side_rows.inc_by(count as u64);
        Ok(Response::new(v1::PutSideResponse {}))
    }

    async fn list_results(
        &self,
        request: Request<v1::ListResultsRequest>,
    ) -> Reply<v1::ListResultsResponse> {
        let ((caller, mut request), started) = (opened(request)?, Instant::now());
        request.limit = if request.limit == 0 { 1000 } else { request.limit.min(10_000) };
        let _room = self.0.admit(&caller, 1, 256 * request.limit as usize)?;
        loop {
            let (stored, cloud, asked) = (
                pin!(self.0.writer.results_stored.notified()),
                Arc::clone(&self.0),
                request.clone(),
            );
            let page = spawn_blocking(move || lock(&cloud.reader).page(&asked))
                .await
                .map_err(|_| Error::Stopping)??;
            if !(request.wait
                && page.end
                && page.results.is_empty()
                && started.elapsed() < WAIT.0
                && self.0.is_ready())
            {
                return Ok(Response::new(page));
            }
            request.cursor = page.cursor;
            tokio::time::timeout(WAIT.1, stored).await.ok();
        }
    }

    async fn list_bundles(
        &self,
        request: Request<v1::ListBundlesRequest>,
    ) -> Reply<Self::ListBundlesStream> {
        self.0.admit(&opened(request)?.0, 1, 0).map(drop)?;
        let mut bundles = self.0.registry.served.borrow().clone();
        bundles.sort_by_key(|served| served.bundle.id());
        bundles.dedup_by_key(|served| served.bundle.id());
        let manifests = bundles.into_iter().flat_map(|served| {
            let name = served.bundle.id().to_string();
            parts(served, "manifest.json".into(), name)
        });
        Ok(Response::new(stream::iter(manifests).boxed()))
    }

    async fn fetch_edge_half(
        &self,
        request: Request<v1::FetchEdgeHalfRequest>,
    ) -> Reply<Self::FetchEdgeHalfStream> {
        self.0.admit(&opened(request)?.0, 1, 0).map(drop)?;
        let served = self.0.registry.current();
        let names: Vec<String> =
            served.bundle.files(Half::Edge).map(|(name, _)| name.to_owned()).collect();
        let files =
            names.into_iter().flat_map(move |name| parts(Arc::clone(&served), name.clone(), name));
        Ok(Response::new(stream::iter(files).boxed()))
    }
}

pub(crate) async fn infer_one(
    cloud: &Cloud,
    caller: &Caller,
    request: v1::InferRequest,
) -> Result<v1::InferResponse> {
    let served = cloud.registry.named(&request.bundle)?;
    let side = match request.side {
        Some(infer_request::Side::Key(key)) => unary::Side::Keys(vec![key]),
        Some(infer_request::Side::SideJson(json)) => unary::Side::Rows(vec![json]),
        None => unary::Side::Nowhere,
    };
    let call = Call {
        count: 1,
        codes: request.code,
        k: request.k,
        times: request.time.map(|time| vec![time]),
        side,
    };
    let answers = call.answer(cloud, caller, &served).await?;
    let named = served.labels().iter().zip(answers.probabilities).filter(|_| request.probabilities);
    Ok(v1::InferResponse {
        bundle: served.bundle.id().to_string(),
        label: served.labels()[answers.labels[0] as usize].clone(),
        confidence: answers.confidences[0],
        k: answers.k,
        basis: answers.bases[0],
        probabilities: named
            .map(|(label, probability)| v1::Probability { label: label.clone(), probability })
            .collect(),
    })
}
