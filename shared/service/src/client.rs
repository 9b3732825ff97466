//! A connection to the cloud.

use std::{collections::BTreeMap, error::Error, path::PathBuf, sync::Arc, time::Duration};

use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use sidewire_model::Basis;
use sidewire_proto::v1::{self, feedback_client::FeedbackClient, sidewire_client::SidewireClient};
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
    credentials::{Pem, RenewedTls, TlsPaths, read},
    delivery::basis_from_number,
    mqtt::{Broker, Password},
    tls_advice::{refuses_client_certificate, tls_advice},
};

/// The most bytes of files that one call may bring.
const FILE_BYTES: usize = 512 << 20;

/// The flags that reach the cloud.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct CloudOptions {
    /// The cloud: http://HOST:PORT, or https:// for TLS. The edge also takes a broker: mqtt:// or mqtts://
    #[arg(
        long,
        value_name = "URL",
        default_value = "http://127.0.0.1:7433",
        env = "SIDEWIRE_CLOUD",
        hide_env_values = true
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
    /// Ping a silent cloud after this long [default: no pings from either side]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, env = "SIDEWIRE_KEEPALIVE")]
    keepalive: Option<Duration>,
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

/// The clients of each service on one connection.
pub struct Clients {
    /// Samples, side rows and results.
    pub sidewire: Client,
    /// Late labels, and the monitor.
    pub feedback: Feedback,
}

/// A client of `sidewire.v1.Feedback`.
pub type Feedback = FeedbackClient<InterceptedService<Channel, Bearer>>;

/// Makes connections to one cloud.
#[derive(Clone)]
pub struct Connector {
    options: Arc<CloudOptions>,
    /// The cloud's address and timeouts, without credentials.
    endpoint: Endpoint,
    /// The same with TLS, if the address asks for it.
    secured: Option<RenewedTls<Endpoint>>,
    /// How long the cloud may take to answer.
    pub timeout: Duration,
    /// The bytes of all the connections.
    pub traffic: Traffic,
}

fn with_tls(endpoint: &Endpoint, pem: &Pem) -> Result<Endpoint, BadInput> {
    let mut tls = match &pem.authority {
        Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    if let Some(identity) = &pem.identity {
        tls = tls.identity(Identity::from_pem(&identity.certificate, &identity.key));
    }
    let secured = endpoint.clone().tls_config(tls);
    secured.map_err(|error| BadInput(format!("the TLS files: {}", root_cause(&error))))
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
        let mut endpoint =
            endpoint.keep_alive_timeout(self.ack_timeout).connect_timeout(self.ack_timeout);
        if let Some(period) = self.keepalive {
            endpoint = endpoint.http2_keep_alive_interval(period);
        }

        let has_tls = endpoint.uri().scheme_str() == Some("https");
        if !has_tls && self.tls_paths() != TlsPaths::default() {
            return Err(BadInput("the --tls flags need an https:// address in --cloud".into()));
        }
        let connector = Connector {
            options: Arc::new(self.clone()),
            endpoint,
            secured: has_tls.then(|| RenewedTls::new(self.tls_paths())),
            timeout: self.ack_timeout,
            traffic: Traffic::default(),
        };
        connector.current_endpoint()?;
        self.bearer()?;
        Ok(connector)
    }

    /// The broker that `--cloud` names, if it names one. The token is its password.
    #[doc(hidden)]
    pub fn broker(&self) -> Result<Option<Broker>, BadInput> {
        if !(self.cloud.starts_with("mqtt://") || self.cloud.starts_with("mqtts://")) {
            return Ok(None);
        }
        let from_file = self.token_file.clone().map(Password::File);
        let password = from_file.or(self.token.clone().map(Password::Text));
        Broker::new("--cloud", &self.cloud, password, self.tls_paths()).map(Some)
    }

    /// `--keepalive`.
    #[doc(hidden)]
    pub fn keepalive(&self) -> Option<Duration> {
        self.keepalive
    }

    /// `--ack-timeout`.
    #[doc(hidden)]
    pub fn ack_timeout(&self) -> Duration {
        self.ack_timeout
    }

    fn tls_paths(&self) -> TlsPaths {
        TlsPaths {
            authority: self.tls_ca.clone(),
            certificate: self.tls_cert.clone(),
            key: self.tls_key.clone(),
        }
    }

    fn bearer(&self) -> Result<Bearer, BadInput> {
        let from_file = self.token_file.as_deref().map(read).transpose()?;
        let token = from_file.as_ref().or(self.token.as_ref());
        let header = token.map(|token| format!("Bearer {}", token.trim()).parse()).transpose();
        header.map(Bearer).map_err(|_| BadInput("the token is not one line of ASCII text".into()))
    }
}

impl Connector {
    fn current_endpoint(&self) -> Result<Endpoint, BadInput> {
        match &self.secured {
            Some(secured) => secured.get(|pem| with_tls(&self.endpoint, pem)),
            None => Ok(self.endpoint.clone()),
        }
    }

    /// Opens a new connection. The token file and the certificates are read again each time.
    pub async fn connect(&self) -> Result<Client, Status> {
        Ok(self.connect_all().await?.sidewire)
    }

    /// As [`Self::connect`].
    #[doc(hidden)]
    pub async fn connect_all(&self) -> Result<Clients, Status> {
        // A file that is being replaced can be read at the next attempt.
        let unreadable = |error: BadInput| Status::unavailable(format!("cannot connect: {error}"));
        let endpoint = self.current_endpoint().map_err(unreadable)?;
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
        Ok(Clients {
            feedback: FeedbackClient::with_interceptor(channel.clone(), bearer.clone()),
            sidewire: SidewireClient::with_interceptor(channel, bearer),
        })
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
