//! `POST /v1/frames`, and the webhooks.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::State,
    http::{StatusCode, Uri},
    routing::post,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::lorawan::{Content, NetworkServer, Ports, arrival};
use crate::{
    access::{Caller, RateLimit},
    error::{Error, Result},
    ingest::{Frames, Verdict},
    metrics::Metrics,
    store::Arrival,
    transport::{
        body::Body,
        infer::read_time,
        query::{parameter, time_parameter},
    },
};

const FRAMES_A_REQUEST: usize = 1 << 16;

pub(crate) struct FrameRoutes {
    pub(crate) frames: Arc<Frames>,
    pub(crate) ports: Ports,
    pub(crate) rate: Arc<RateLimit>,
    pub(crate) metrics: Arc<Metrics>,
}

/// A line that `edge --print-frames` printed.
#[derive(Deserialize)]
struct FrameLine {
    device: String,
    frame: String,
    time: Option<Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// What became of a request's frames.
#[derive(Default, Serialize)]
struct Summary {
    stored: usize,
    held: usize,
    ignored: usize,
    bad: usize,
    /// Of a bad frame, or else of a held one.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Gateway,
    /// It may turn off a webhook that keeps failing, so what a device has sent is never an error to it.
    NetworkServer,
}

type Reply = Result<(StatusCode, Json<Summary>)>;

/// `other` is some field that came with the frame and means nothing here. It may be a misspelt time.
fn frame(
    device: &str,
    bytes: Vec<u8>,
    time: Option<Value>,
    other: Option<&str>,
) -> Result<Content, String> {
    if let (None, Some(other)) = (&time, other) {
        return Err(format!("it has no \"time\", and has the unknown field {other:?}"));
    }
    let time = time.map(read_time).transpose().map_err(|error| error.to_string())?;
    Ok(Content::Frame(arrival(device, bytes, time)))
}

fn read_raw(device: &str, uri: &Uri, body: Vec<u8>) -> Content {
    let time = time_parameter(uri, "time");
    let query = uri.query().unwrap_or_default().as_bytes();
    let other = form_urlencoded::parse(query).map(|(key, _)| key).find(|key| key != "device");
    frame(device, body, time, other.as_deref()).unwrap_or_else(Content::Bad)
}

fn read_line(json: Value) -> Result<Content, String> {
    let line: FrameLine = serde_json::from_value(json).map_err(|error| error.to_string())?;
    let bytes =
        hex::decode(line.frame).map_err(|error| format!("it is not hexadecimal: {error}"))?;
    frame(&line.device, bytes, line.time, line.others.keys().next().map(String::as_str))
}

/// A line that is not JSON spoils only itself. `curl --data` joins lines, so one may hold several.
fn read_lines(body: &[u8]) -> Vec<Content> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if let Ok(object) = serde_json::from_slice(body) {
        return vec![read_line(object).unwrap_or_else(Content::Bad)];
    }
    let lines = body.split(|&byte| byte == b'\n');
    let values = lines.flat_map(|line| serde_json::Deserializer::from_slice(line).into_iter());
    let not_json = |error| format!("it is not JSON ({error}). A raw frame needs ?device=NAME");
    let contents = values.map(|json| json.map_err(not_json).and_then(read_line));
    contents
        .map(|content| content.unwrap_or_else(Content::Bad))
        .take(FRAMES_A_REQUEST + 1)
        .collect()
}

impl FrameRoutes {
    pub(in crate::transport) fn router(self) -> Router {
        Router::new()
            .route("/v1/frames", post(frames))
            .route("/v1/things-stack", post(things_stack))
            .route("/v1/chirpstack", post(chirpstack))
            // A server joins its webhook's base and path with a slash.
            .route("/v1/things-stack/", post(things_stack))
            .route("/v1/chirpstack/", post(chirpstack))
            .with_state(Arc::new(self))
    }

    /// Stores every good frame, whatever the others are.
    async fn take(&self, caller: &Caller, contents: Vec<Content>, sender: Sender) -> Reply {
        self.rate.charge(caller, contents.len())?;
        let mut summary = Summary::default();
        let mut bad = Vec::new();
        let mut numbers = Vec::new();
        let mut arrivals: Vec<Arrival> = Vec::new();
        for (number, content) in (1..).zip(contents) {
            content.count(&self.metrics);
            match content {
                Content::Frame(arrival) => {
                    caller.may_relay(&arrival.device)?;
                    numbers.push(number);
                    arrivals.push(arrival);
                }
                Content::OtherPort(_) | Content::OtherEvent => summary.ignored += 1,
                Content::Bad(cause) => bad.push((number, cause)),
            }
        }

        let is_readable = bad.is_empty();

        // In a task of its own, so that a sender which hangs up, and will not try again, loses nothing.
        let frames = Arc::clone(&self.frames);
        let scope = caller.scope.clone();
        let storing =
            tokio::spawn(async move { frames.receive(&arrivals, scope.as_deref()).await });
        let verdicts = storing.await.map_err(|_| Error::Stopping)??;
        for (number, verdict) in numbers.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Stored => summary.stored += 1,
                Verdict::Held(cause) => {
                    summary.held += 1;
                    summary.error.get_or_insert_with(|| format!("frame {number} is held: {cause}"));
                }
                Verdict::Bad(cause) => bad.push((number, cause)),
            }
        }
        summary.bad = bad.len();
        if let Some((number, cause)) = bad.into_iter().min() {
            summary.error = Some(format!("frame {number} is bad: {cause:.1000}"));
        }
        let status = match summary.error {
            None => StatusCode::OK,
            Some(_) if sender == Sender::NetworkServer && is_readable => StatusCode::ACCEPTED,
            Some(_) if summary.bad > 0 => StatusCode::BAD_REQUEST,
            Some(_) => StatusCode::NOT_FOUND,
        };
        Ok((status, Json(summary)))
    }
}

async fn frames(
    State(routes): State<Arc<FrameRoutes>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    Body(body): Body,
) -> Reply {
    let mut contents = match parameter(&uri, "device") {
        Some(device) => vec![read_raw(&device, &uri, body.into())],
        None if parameter(&uri, "time").is_some() => {
            return Err(Error::invalid("?time= is for a raw frame. A line has its own \"time\""));
        }
        None => read_lines(&body),
    };
    if contents.len() > FRAMES_A_REQUEST {
        return Err(Error::invalid("a request has over 65,536 frames"));
    }
    if contents.is_empty() {
        contents.push(Content::Bad("the body is empty".into()));
    }
    routes.take(&caller, contents, Sender::Gateway).await
}

async fn things_stack(
    State(routes): State<Arc<FrameRoutes>>,
    Extension(caller): Extension<Caller>,
    Body(body): Body,
) -> Reply {
    let content = NetworkServer::ThingsStack.read(&body, &routes.ports);
    routes.take(&caller, vec![content], Sender::NetworkServer).await
}

async fn chirpstack(
    State(routes): State<Arc<FrameRoutes>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    Body(body): Body,
) -> Reply {
    let content = match parameter(&uri, "event").as_deref() {
        None | Some("up") => NetworkServer::ChirpStack.read(&body, &routes.ports),
        Some(_) => Content::OtherEvent,
    };
    routes.take(&caller, vec![content], Sender::NetworkServer).await
}
