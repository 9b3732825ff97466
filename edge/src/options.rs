use std::{
    net::SocketAddr,
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use bytesize::ByteSize;
use humantime::parse_duration;
use sidewire_data::{
    InputOptions, KeyColumns, PcmFormat,
    limits::{NAME_BYTES, SAMPLE_RATES},
};
use sidewire_model::{RungChoice, RuntimeOptions, frame::FrameOptions};
use sidewire_service::CloudOptions;

/// What happens to a new sample when the spool is full.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum WhenFull {
    /// Stop reading the input until there is room
    Block,
    /// Drop the oldest samples, and count them
    DropOldest,
}

/// Encode samples on a device, spool them, and stream them to the cloud
#[derive(Clone, clap::Args)]
#[command(
    after_help = "Example:\n  sidewire edge --model model --cloud http://127.0.0.1:7433 \\\n    --input test.csv --key id --spool spool --device pump-1 --bytes 2"
)]
pub struct Options {
    /// The bundle, or its edge half
    #[arg(long, value_name = "MODEL", required_unless_present = "status", env = "SIDEWIRE_MODEL")]
    pub(crate) model: Option<PathBuf>,
    /// Which of the bundle's sensors this is, if it has several
    #[arg(long, value_name = "NAME", env = "SIDEWIRE_SENSOR")]
    pub(crate) sensor: Option<String>,
    /// A file of samples, a glob of files, or - for JSON Lines on standard input [default: only drain the spool]
    #[arg(long, value_name = "DATA", env = "SIDEWIRE_INPUT")]
    pub(crate) input: Option<PathBuf>,
    /// Keep reading as the files grow, are rotated or appear
    #[arg(long, requires = "input", conflicts_with_all = ["print_codes", "print_frames", "again"], env = "SIDEWIRE_FOLLOW")]
    pub(crate) follow: bool,
    /// The directory where samples wait until the cloud has stored their results
    #[arg(
        long,
        value_name = "DIR",
        required_unless_present_any = ["print_codes", "print_frames"],
        env = "SIDEWIRE_SPOOL"
    )]
    pub(crate) spool: Option<PathBuf>,
    /// This device's name
    #[arg(long, value_name = "NAME", required_unless_present_any = ["status", "print_codes"], value_parser = name, env = "SIDEWIRE_DEVICE")]
    pub(crate) device: Option<String>,
    /// Column of side-row keys [default: the device's name]
    #[arg(long, value_name = "COL", env = "SIDEWIRE_KEY")]
    key: Option<String>,
    /// The key of every sample, such as the one thing that several sensors watch
    #[arg(long, value_name = "KEY", conflicts_with = "key", value_parser = name, env = "SIDEWIRE_FIXED_KEY")]
    pub(crate) fixed_key: Option<String>,
    /// Column of times, or DATE,TIME for two [default: now]
    #[arg(long, value_name = "COL", env = "SIDEWIRE_TIME")]
    time: Option<String>,
    #[command(flatten)]
    pub(crate) rung: RungChoice,
    /// Rows are readings: cut windows of this many [default: as in training]
    #[arg(long, value_name = "N", env = "SIDEWIRE_WINDOW")]
    pub(crate) window: Option<NonZeroUsize>,
    /// Readings from one window to the next, or samples from one clip to the next [default: as in training, or a whole clip]
    #[arg(long, value_name = "N", env = "SIDEWIRE_HOP")]
    pub(crate) hop: Option<NonZeroUsize>,
    /// The input is raw PCM in this format, as from `arecord -t raw`: cut clips from it
    #[arg(long, value_name = "FORMAT", ignore_case = true, requires = "input", conflicts_with_all = ["follow", "key", "time", "window"], env = "SIDEWIRE_PCM")]
    pub(crate) pcm: Option<PcmFormat>,
    /// Samples a second in the PCM [default: the bundle's]
    #[arg(long, value_name = "HZ", requires = "pcm", value_parser = sample_rate, env = "SIDEWIRE_SAMPLE_RATE")]
    pub(crate) sample_rate: Option<u32>,
    /// Channels in the PCM, whose mean is taken [default: 1]
    #[arg(long, value_name = "N", requires = "pcm", value_parser = clap::value_parser!(u8).range(1..=64), env = "SIDEWIRE_CHANNELS")]
    pub(crate) channels: Option<u8>,
    /// Print every label's probability
    #[arg(long, env = "SIDEWIRE_PROBABILITIES")]
    pub(crate) probabilities: bool,
    /// Ask for acknowledgements only, and print no results
    #[arg(long, conflicts_with_all = ["probabilities", "deadline"], env = "SIDEWIRE_NO_RESULTS")]
    pub(crate) no_results: bool,
    /// Print a provisional `offline` answer when the cloud takes longer than this, such as 200ms
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, env = "SIDEWIRE_DEADLINE")]
    pub(crate) deadline: Option<Duration>,
    /// Send at most this many bytes a second, framing included, with shorter codes if need be
    #[arg(long, value_name = "SIZE", value_parser = rate, env = "SIDEWIRE_MAX_RATE")]
    pub(crate) max_rate: Option<NonZeroU64>,
    /// Also upload X itself for this share of the samples, such as 0.01, to train on later
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = share, conflicts_with_all = ["print_codes", "print_frames"], env = "SIDEWIRE_RAW_SHARE")]
    pub(crate) raw_share: f64,
    /// Wait this long for more samples before sending a batch. With --print-frames or --frame-samples, 0s waits for a full frame
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration, env = "SIDEWIRE_LINGER")]
    pub(crate) linger: Duration,
    /// The longest wait between attempts to reach the cloud
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration, env = "SIDEWIRE_MAX_BACKOFF")]
    pub(crate) max_backoff: Duration,
    /// The most that the spool holds
    #[arg(long, value_name = "SIZE", default_value = "256MiB", env = "SIDEWIRE_SPOOL_MAX")]
    pub(crate) spool_max: ByteSize,
    /// What happens when the spool is full
    #[arg(long, default_value = "block", env = "SIDEWIRE_WHEN_FULL")]
    pub(crate) when_full: WhenFull,
    /// Send a file from its start, although this spool has taken it before
    #[arg(long, requires = "input")]
    pub(crate) again: bool,
    /// Fetch the cloud's current bundle and switch to it, now and whenever it changes
    #[arg(long, env = "SIDEWIRE_UPDATE")]
    pub(crate) update: bool,
    /// Print the spool's depth and age as JSON, and exit. It works while an agent runs
    #[arg(long)]
    pub(crate) status: bool,
    /// Print each sample's code as JSON, with no spool and no connection
    #[arg(long, requires = "input", conflicts_with = "status")]
    pub(crate) print_codes: bool,
    /// Print frames as JSON, for a modem, with no spool and no connection
    #[arg(long, requires = "input", conflicts_with_all = ["status", "print_codes", "update"])]
    pub(crate) print_frames: bool,
    /// Serve Prometheus metrics at this address
    #[arg(long, value_name = "ADDR", env = "SIDEWIRE_METRICS_LISTEN")]
    pub(crate) metrics_listen: Option<SocketAddr>,
    /// Let --metrics-listen reach beyond loopback
    #[arg(long, env = "SIDEWIRE_ALLOW_UNAUTHENTICATED")]
    pub(crate) allow_unauthenticated: bool,
    #[command(flatten)]
    pub(crate) frames: FrameOptions,
    /// With --print-frames, the number that tells this run from others [default: from the first sample's time]
    #[arg(long, value_name = "N", requires = "print_frames")]
    pub(crate) frame_boot: Option<u64>,
    /// The client id at a broker [default: a random one]
    #[arg(long, value_name = "ID", env = "SIDEWIRE_MQTT_CLIENT_ID")]
    pub(crate) mqtt_client_id: Option<String>,
    #[command(flatten)]
    pub(crate) cloud: CloudOptions,
    #[command(flatten)]
    pub(crate) read: InputOptions,
    #[command(flatten)]
    pub(crate) runtime: RuntimeOptions,
}

impl Options {
    pub(crate) fn key_columns(&self) -> KeyColumns {
        KeyColumns { key: self.key.clone(), time: self.time.clone() }
    }
}

fn name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=NAME_BYTES => Ok(text.to_owned()),
        bytes => Err(format!("it has {bytes} bytes; the limit is 1 byte to 1 KiB")),
    }
}

fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "it must be from 0 to 1, as 0.01 is for one sample in a hundred".to_owned())
}

fn rate(text: &str) -> Result<NonZeroU64, String> {
    let size: ByteSize = text.trim_end_matches("/s").parse()?;
    NonZeroU64::new(size.as_u64()).ok_or_else(|| "it must be at least 1 byte a second".to_owned())
}

fn sample_rate(text: &str) -> Result<u32, String> {
    let rate = text.parse().ok().filter(|rate| SAMPLE_RATES.contains(rate));
    rate.ok_or_else(|| format!("it must be a whole number in {SAMPLE_RATES:?}"))
}
