//! A connection to the cloud.

use std::{
    collections::BTreeMap,
    error::Error,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use sidewire_model::Basis;
use sidewire_proto::v1::{self, sidewire_client::SidewireClient};
use tokio::net::TcpStream;
use tonic::{
    Code, Request, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tower::ServiceExt;

use crate::{
    BadInput,
    counted::{Counted, Traffic},
    delivery::basis_from_number,
    tls_advice::{refuses_client_certificate, tls_advice},
};

/// The most bytes of files that one call may bring.
const FILE_BYTES: usize = 512 << 20;

/// The flags that reach the cloud.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct CloudOptions {
    /// The cloud: http://HOST:PORT, or https:// for TLS
    #[arg(
        long,
        value_name = "URL",
        default_value = "http://127.0.0.1:7433",
        env = "SIDEWIRE_CLOUD"
    )]
    cloud: String,
    /// The token. Other users can see a flag, so prefer the variable or --token-file
    #[arg(long, env = "SIDEWIRE_TOKEN", hide_env_values = true, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token. It is read again at each connection
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Trust this PEM authority [default: the system's]
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// This client's PEM certificate, for mutual TLS
    #[arg(long, value_name = "FILE", requires = "tls_key", env = "SIDEWIRE_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", env = "SIDEWIRE_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// Ping a silent cloud after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = humantime::parse_duration, env = "SIDEWIRE_KEEPALIVE")]
    keepalive: Duration,
    /// Give up a connection when the cloud takes longer than this to acknowledge
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration, env = "SIDEWIRE_ACK_TIMEOUT")]
    ack_timeout: Duration,
}

/// Adds the token to each call.
#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// A client of `sidewire.v1.Sidewire`.
pub type Client = SidewireClient<InterceptedService<Channel, Bearer>>;

/// Makes connections to one cloud.
#[derive(Clone)]
pub struct Connector {
    options: Arc<CloudOptions>,
    /// The cloud's address and timeouts, without credentials.
    endpoint: Endpoint,
    /// How long the cloud may take to answer.
    pub timeout: Duration,
    /// The bytes of all the connections.
    pub traffic: Traffic,
}

fn read(path: &Path) -> Result<String, BadInput> {
    sidewire_data::read_text(path).map_err(|error| BadInput(error.to_string()))
}

impl CloudOptions {
    /// Checks the flags, and the files that they name.
    pub fn connector(&self) -> Result<Connector, BadInput> {
        let url = if self.cloud.contains("://") {
            self.cloud.clone()
        } else {
            format!("http://{}", self.cloud)
        };
        let usable = |endpoint: &Endpoint| {
            matches!(endpoint.uri().scheme_str(), Some("http" | "https")) && !url.contains('@')
        };
        let Some(endpoint) = Endpoint::from_shared(url.clone()).ok().filter(usable) else {
            return Err(BadInput("--cloud must be http://HOST:PORT or https://HOST:PORT".into()));
        };
        let endpoint = endpoint
            .http2_keep_alive_interval(self.keepalive)
            .keep_alive_timeout(self.ack_timeout)
            .connect_timeout(self.ack_timeout);

        self.with_tls(endpoint.clone())?;
        self.bearer()?;
        Ok(Connector {
            options: Arc::new(self.clone()),
            endpoint,
            timeout: self.ack_timeout,
            traffic: Traffic::default(),
        })
    }

    fn with_tls(&self, endpoint: Endpoint) -> Result<Endpoint, BadInput> {
        if endpoint.uri().scheme_str() != Some("https") {
            if self.tls_ca.is_some() || self.tls_cert.is_some() {
                return Err(BadInput("the --tls flags need an https:// address in --cloud".into()));
            }
            return Ok(endpoint);
        }
        let mut tls = match &self.tls_ca {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) {
            tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?));
        }
        endpoint
            .tls_config(tls)
            .map_err(|error| BadInput(format!("the TLS files: {}", root_cause(&error))))
    }

    fn bearer(&self) -> Result<Bearer, BadInput> {
        let from_file = self.token_file.as_deref().map(read).transpose()?;
        let token = from_file.as_ref().or(self.token.as_ref());
        let header = token.map(|token| format!("Bearer {}", token.trim()).parse()).transpose();
        header.map(Bearer).map_err(|_| BadInput("the token is not one line of ASCII text".into()))
    }
}

impl Connector {
    /// Opens a new connection. The token file and the certificates are read again each time.
    pub async fn connect(&self) -> Result<Client, Status> {
        // A file that is being replaced can be read at the next attempt.
        let unreadable = |error: BadInput| Status::unavailable(format!("cannot connect: {error}"));
        let endpoint = self.options.with_tls(self.endpoint.clone()).map_err(unreadable)?;
        let bearer = self.options.bearer().map_err(unreadable)?;

        // It races IPv6 against IPv4, and shares the timeout among the addresses of each.
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(self.timeout * 2 / 3));
        let traffic = self.traffic.clone();
        let dial = tcp.map_response(move |socket: TokioIo<TcpStream>| {
            TokioIo::new(Counted(socket.into_inner(), traffic.clone()))
        });

        let channel = endpoint.connect_with_connector(dial).await.map_err(|error| {
            Status::unavailable(format!("cannot connect: {}", root_cause(&error)))
        })?;
        Ok(SidewireClient::with_interceptor(channel, bearer))
    }

    /// Awaits `call`, for no longer than the cloud may take.
    pub async fn timed<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        tokio::time::timeout(self.timeout, call)
            .await
            .unwrap_or_else(|_| Err(Status::deadline_exceeded("it did not answer in time")))
    }

    /// A call's failure, with this cloud's address.
    pub fn failure(&self, status: Status) -> Failure {
        let mut cause = status.source().map_or(status.message().to_owned(), root_cause);
        let mut code = status.code();
        if refuses_client_certificate(&cause) {
            cause = format!("it refuses this client's certificate ({cause}). Its log says why");
            code = Code::Unauthenticated;
        } else if let Some(advice) = tls_advice(&cause) {
            cause = format!("{cause}. {advice}");
        }
        Failure { address: self.endpoint.uri().to_string(), cause, code }
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// A call to the cloud that failed.
#[derive(Debug, thiserror::Error)]
#[error("the cloud at {}: {cause}", address.trim_end_matches('/'))]
pub struct Failure {
    address: String,
    cause: String,
    code: Code,
}

impl Failure {
    /// Whether the cloud found the request itself wrong.
    pub fn is_bad_request(&self) -> bool {
        self.code == Code::InvalidArgument
    }

    /// Whether the cloud understood and said no, so that trying again will not help by itself.
    pub fn is_refusal(&self) -> bool {
        use Code::{FailedPrecondition, InvalidArgument, PermissionDenied, Unauthenticated};
        matches!(
            self.code,
            FailedPrecondition | InvalidArgument | PermissionDenied | Unauthenticated
        )
    }
}

/// Joins the parts of some files.
pub async fn files(
    mut parts: Streaming<v1::FilePart>,
) -> Result<BTreeMap<String, Vec<u8>>, Status> {
    let (mut files, mut bytes) = (BTreeMap::<String, Vec<u8>>::new(), 0);
    while let Some(part) = parts.message().await? {
        bytes += part.data.len() + part.name.len();
        if bytes > FILE_BYTES {
            return Err(Status::failed_precondition("its files pass the limit of 512 MiB"));
        }
        files.entry(part.name).or_default().extend(part.data);
    }
    Ok(files)
}

/// A basis from the wire, as a result line has it.
pub fn basis(number: i32) -> Basis {
    basis_from_number(number)
}
