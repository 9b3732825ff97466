//! A connection to the cloud.

use std::{
    collections::BTreeMap,
    error::Error,
    path::{Path, PathBuf},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use sidewire_model::Basis;
use sidewire_proto::v1::{self, sidewire_client::SidewireClient};
use tokio::net::TcpStream;
use tonic::{
    Code, Request, Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Uri},
};

use crate::{BadInput, Counted, Traffic};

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
    /// A file that holds the token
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
    endpoint: Endpoint,
    bearer: Bearer,
    /// How long the cloud may take to answer.
    pub timeout: Duration,
    /// The bytes of all the connections.
    pub traffic: Traffic,
}

fn read(path: &Path) -> Result<String, BadInput> {
    sidewire_data::read_text(path).map_err(|error| BadInput(error.to_string()))
}

impl CloudOptions {
    /// Checks the flags and reads the files that they name.
    pub fn connector(&self) -> Result<Connector, BadInput> {
        let url = if self.cloud.contains("://") {
            self.cloud.clone()
        } else {
            format!("http://{}", self.cloud)
        };
        let usable = |endpoint: &Endpoint| {
            matches!(endpoint.uri().scheme_str(), Some("http" | "https")) && !url.contains('@')
        };
        let endpoint = Endpoint::from_shared(url.clone()).ok().filter(usable);
        let mut endpoint = endpoint
            .ok_or_else(|| {
                BadInput("--cloud must be http://HOST:PORT or https://HOST:PORT".into())
            })?
            .http2_keep_alive_interval(self.keepalive)
            .keep_alive_timeout(self.ack_timeout)
            .connect_timeout(self.ack_timeout);
        if endpoint.uri().scheme_str() == Some("https") {
            let mut tls = match &self.tls_ca {
                Some(path) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) {
                tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?));
            }
            endpoint = endpoint
                .tls_config(tls)
                .map_err(|error| BadInput(format!("the TLS files: {}", root_cause(&error))))?;
        } else if self.tls_ca.is_some() || self.tls_cert.is_some() {
            return Err(BadInput("the --tls flags need an https:// address in --cloud".into()));
        }
        let token =
            self.token_file.as_deref().map(read).transpose()?.or_else(|| self.token.clone());
        let header = token.map(|token| format!("Bearer {}", token.trim()).parse()).transpose();
        let bearer =
            Bearer(header.map_err(|_| BadInput("the token is not one line of ASCII text".into()))?);
        Ok(Connector { endpoint, bearer, timeout: self.ack_timeout, traffic: Traffic::default() })
    }
}

impl Connector {
    /// Opens a new connection.
    pub async fn connect(&self) -> Result<Client, Status> {
        let traffic = self.traffic.clone();
        let dial = tower::service_fn(move |uri: Uri| {
            let traffic = traffic.clone();
            async move {
                let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") {
                    443
                } else {
                    80
                });
                let socket = TcpStream::connect((
                    uri.host().unwrap_or_default().trim_matches(['[', ']']),
                    port,
                ))
                .await?;
                socket.set_nodelay(true)?;
                Ok::<_, std::io::Error>(TokioIo::new(Counted(socket, traffic)))
            }
        });
        let connected = self.endpoint.connect_with_connector(dial).await;
        let channel = connected.map_err(|error| {
            let cause = root_cause(&error);
            let hint = if cause.contains("InvalidContentType") {
                ". If it does not use TLS, write http://"
            } else {
                ""
            };
            Status::unavailable(format!("cannot connect: {cause}{hint}"))
        })?;
        Ok(SidewireClient::with_interceptor(channel, self.bearer.clone()))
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
        let cause = status.source().map_or(status.message().to_owned(), root_cause);
        Failure { address: self.endpoint.uri().to_string(), cause, code: status.code() }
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
    match v1::Basis::try_from(number) {
        Ok(v1::Basis::Both) => Basis::Both,
        Ok(v1::Basis::SideMissing) => Basis::SideMissing,
        Ok(v1::Basis::SideStale) => Basis::SideStale,
        Ok(v1::Basis::Rejected) | Err(_) => Basis::Rejected,
    }
}
