use std::{
    net::SocketAddr,
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use humantime::parse_duration;
use sidewire_model::{BundleId, RuntimeOptions, frame::Tag};

/// Serve bundles: join codes with side rows, answer, and store the results
#[derive(Clone, clap::Args)]
#[command(
    after_help = "Example:\n  sidewire cloud --model model --listen 127.0.0.1:7433 --store cloud.db"
)]
pub struct Options {
    /// A bundle, or a directory of bundles. Repeat it for several; the last is the current one
    #[arg(long = "model", value_name = "MODEL", required = true, env = "SIDEWIRE_MODEL")]
    pub(crate) models: Vec<PathBuf>,
    /// A bundle that is gone for good: store its devices' backlogs as rejected. So does an empty
    /// file named ID.retired in a --model directory
    #[arg(long, value_name = "ID", value_delimiter = ',', env = "SIDEWIRE_RETIRE")]
    pub(crate) retire: Vec<BundleId>,
    /// The address for gRPC, REST, /metrics and the status page
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7433", env = "SIDEWIRE_LISTEN")]
    pub(crate) listen: SocketAddr,
    /// Another address, without TLS, for health probes, /metrics and the status page alone
    #[arg(long, value_name = "ADDR", env = "SIDEWIRE_ADMIN_LISTEN")]
    pub(crate) admin_listen: Option<SocketAddr>,
    /// A SQLite file, postgres://USER@HOST/DATABASE, or redis://HOST:PORT for Valkey or Redis, or rediss:// with TLS
    #[arg(
        long,
        value_name = "PATH|URL",
        default_value = "sidewire.db",
        env = "SIDEWIRE_STORE",
        hide_env_values = true
    )]
    pub(crate) store: String,
    /// The schema in PostgreSQL, or the start of every key in Valkey or Redis
    #[arg(long, value_name = "NAME", default_value = "sidewire", env = "SIDEWIRE_STORE_NAME")]
    pub(crate) store_name: String,
    /// Trust this PEM authority for the store's TLS [default: the system's]
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_STORE_CA")]
    pub(crate) store_ca: Option<PathBuf>,
    /// Treat a side row, or another sensor's code, as stale when it is older than this at the sample's time [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SIDEWIRE_SIDE_MAX_AGE")]
    pub(crate) side_max_age: Option<Duration>,
    /// Wait this long for a side row, or another sensor's code, that is missing or stale, or without --side-max-age older than the sample
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration, env = "SIDEWIRE_SIDE_WAIT")]
    pub(crate) side_wait: Duration,
    /// Delete results this long after they were stored [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SIDEWIRE_RESULTS_RETENTION")]
    pub(crate) results_retention: Option<Duration>,
    /// Delete side rows and sensors' shared codes this long after the time of the one that replaced them [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SIDEWIRE_SIDE_RETENTION")]
    pub(crate) side_retention: Option<Duration>,
    /// Delete late labels and raw samples this long after their sample's time [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SIDEWIRE_LABEL_RETENTION")]
    pub(crate) label_retention: Option<Duration>,
    /// How often new results are read for the monitor. With 0s, only when a report is asked for
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration, env = "SIDEWIRE_MONITOR_INTERVAL")]
    pub(crate) monitor_interval: Duration,
    #[command(flatten)]
    pub(crate) links: Links,
    #[command(flatten)]
    pub(crate) security: Security,
    #[command(flatten)]
    pub(crate) limits: Limits,
    #[command(flatten)]
    pub(crate) runtime: RuntimeOptions,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Thin links")]
pub(crate) struct Links {
    /// The LoRaWAN ports that carry frames, separated by commas. Uplinks to others are ignored
    #[arg(long, value_name = "LIST", default_value = "1", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=223), env = "SIDEWIRE_FRAME_PORT")]
    pub(crate) frame_port: Vec<u8>,
    /// The frames that were held while two encoders had this tag are all of the one that is left: answer them
    #[arg(long, value_name = "TAG", value_parser = short_tag, env = "SIDEWIRE_RELEASE_TAG")]
    pub(crate) release_tag: Vec<Tag>,
    /// A file with the columns device and key, for devices whose frames carry no key [default: a device's name is its key]
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_DEVICE_KEYS")]
    pub(crate) device_keys: Option<PathBuf>,
    /// Take frames from this broker: mqtt://[USER[:PASSWORD]@]HOST[:PORT][/PREFIX], or mqtts:// for TLS
    #[arg(long, value_name = "URL", env = "SIDEWIRE_MQTT", hide_env_values = true)]
    pub(crate) mqtt: Option<String>,
    /// A topic filter to subscribe to. Repeat it for several [default: our own, The Things Stack's and ChirpStack's]
    #[arg(long, value_name = "FILTER", requires = "mqtt", env = "SIDEWIRE_MQTT_TOPIC")]
    pub(crate) mqtt_topic: Vec<String>,
    /// Publish every result to this topic, in which {device} stands for the device's name
    #[arg(long, value_name = "TOPIC", requires = "mqtt", env = "SIDEWIRE_MQTT_RESULTS")]
    pub(crate) mqtt_results: Option<String>,
    /// The name of the session at the broker. Replicas with one name take turns [default: one that the store keeps]
    #[arg(long, value_name = "ID", requires = "mqtt", value_parser = NonEmptyStringValueParser::new(), env = "SIDEWIRE_MQTT_CLIENT_ID")]
    pub(crate) mqtt_client_id: Option<String>,
    /// A file that holds the broker's password. It is read again at each connection
    #[arg(long, value_name = "FILE", requires = "mqtt", env = "SIDEWIRE_MQTT_PASSWORD_FILE")]
    pub(crate) mqtt_password_file: Option<PathBuf>,
    /// Trust this PEM authority for mqtts:// [default: the system's]
    #[arg(long, value_name = "FILE", requires = "mqtt", env = "SIDEWIRE_MQTT_CA")]
    pub(crate) mqtt_ca: Option<PathBuf>,
    /// A PEM certificate to show the broker
    #[arg(long, value_name = "FILE", requires_all = ["mqtt", "mqtt_key"], env = "SIDEWIRE_MQTT_CERT")]
    pub(crate) mqtt_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "mqtt_cert", env = "SIDEWIRE_MQTT_KEY")]
    pub(crate) mqtt_key: Option<PathBuf>,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Security")]
pub(crate) struct Security {
    /// Require a token from this file, which `sidewire token` writes, or from a directory of such files
    #[arg(long, value_name = "FILE", env = "SIDEWIRE_TOKENS")]
    pub(crate) tokens: Option<PathBuf>,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", env = "SIDEWIRE_TLS_CERT")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", env = "SIDEWIRE_TLS_KEY")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Require a client certificate from this PEM authority. Without --tokens, its common name is the device
    #[arg(long, value_name = "FILE", requires = "tls_cert", env = "SIDEWIRE_TLS_CLIENT_CA")]
    pub(crate) tls_client_ca: Option<PathBuf>,
    /// Without --tokens, the common names that have every right
    #[arg(
        long,
        value_name = "NAME",
        requires = "tls_client_ca",
        conflicts_with = "tokens",
        value_delimiter = ',',
        env = "SIDEWIRE_TLS_OPERATOR"
    )]
    pub(crate) tls_operator: Vec<String>,
    /// Listen beyond loopback without tokens or client certificates
    #[arg(long, env = "SIDEWIRE_ALLOW_UNAUTHENTICATED")]
    pub(crate) allow_unauthenticated: bool,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct Limits {
    /// Memory for cached side tables
    #[arg(long, value_name = "SIZE", default_value = "256MiB", env = "SIDEWIRE_CACHE")]
    pub(crate) cache: ByteSize,
    /// Memory for work that waits. Past it, calls are refused and streams are slowed
    #[arg(long, value_name = "SIZE", default_value = "64MiB", env = "SIDEWIRE_QUEUE")]
    pub(crate) queue: ByteSize,
    /// Open connections, and open device streams
    #[arg(long, value_name = "N", default_value = "20000", env = "SIDEWIRE_MAX_CONNECTIONS")]
    pub(crate) max_connections: NonZeroU32,
    /// Samples, side rows, frames or calls a second for each client [default: no limit]
    #[arg(long, value_name = "N", env = "SIDEWIRE_CLIENT_RATE")]
    pub(crate) client_rate: Option<NonZeroU32>,
    /// Ask a client to reconnect after about this long, which spreads load over replicas. An edge with --linger gets 24 times as long
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = parse_duration, env = "SIDEWIRE_MAX_CONNECTION_AGE")]
    pub(crate) max_connection_age: Duration,
    /// Ping a silent client after this long, and drop it after as long again. An edge is pinged only if its own --keepalive is shorter
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration, env = "SIDEWIRE_KEEPALIVE")]
    pub(crate) keepalive: Duration,
    /// Threads for the network, and as many for the model [default: half the cores]
    #[arg(long, value_name = "N", env = "SIDEWIRE_THREADS")]
    pub(crate) threads: Option<NonZeroUsize>,
}

impl Limits {
    pub(crate) fn threads(&self) -> usize {
        let half =
            || std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        self.threads.map_or_else(half, NonZeroUsize::get)
    }
}

fn short_tag(text: &str) -> Result<Tag, &'static str> {
    u8::from_str_radix(text, 16).map(Tag::Short).map_err(|_| "a tag is two hexadecimal digits")
}
