//! The start and the end of a program.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::mqtt::BrokerFailure;

/// A fault in the user's flags or input, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// The program was stopped with work left for its next run. It exits with status 3.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfinished(pub String);

/// The flags that shape logs, which go to standard error.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogOptions {
    /// The least level that is logged: error, warn, info or debug
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL", env = "SIDEWIRE_LOG")]
    log: Level,
    /// Write each log line as a JSON object
    #[arg(long, global = true, env = "SIDEWIRE_LOG_JSON")]
    log_json: bool,
}

impl LogOptions {
    fn install(&self) {
        // Only our own events: the HTTP libraries log headers, and so tokens, at lower levels.
        let logs =
            tracing_subscriber::registry().with(Targets::new().with_target("sidewire", self.log));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        match (self.log_json, io::stderr().is_terminal()) {
            (true, _) => logs.with(lines.json().flatten_event(true)).init(),
            (false, true) => logs.with(lines.without_time()).init(),
            (false, false) => logs.with(lines.with_ansi(false)).init(),
        }
    }
}

/// Runs a program's `job`, and gives its exit status: 0 done, 2 bad usage or input, 3 stopped with
/// work left, 1 any other failure. Call it from `main`, before any thread starts.
pub fn run(logs: &LogOptions, job: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    #[expect(
        unsafe_code,
        reason = "these libraries read their settings from the environment alone"
    )]
    // SAFETY: no other thread exists yet.
    unsafe {
        std::env::set_var("ORT_DISABLE_TELEMETRY", "1");
        // Training splits each batch over threads itself, and candle's own pool spins against them.
        std::env::set_var("CANDLE_NUM_THREADS", "1");
    }
    logs.install();
    let Err(error) = job() else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    if error.is::<Unfinished>() {
        tracing::warn!("{error}");
        return ExitCode::from(3);
    }
    match logs.log_json {
        true => tracing::error!("{error:#}"),
        false => eprintln!("error: {error:#}"),
    }
    let bad_input = error.chain().any(|cause| {
        cause.is::<BadInput>()
            || cause.is::<sidewire_data::Error>()
            || cause.downcast_ref().is_some_and(crate::Failure::is_refusal)
            || cause.downcast_ref::<BrokerFailure>().is_some_and(|failure| failure.is_refusal)
            || cause.downcast_ref().is_some_and(sidewire_model::Error::is_bad_input)
    });
    ExitCode::from(if bad_input { 2 } else { 1 })
}

/// An asynchronous runtime with `count` threads for I/O. One is the calling thread itself.
pub fn threads(count: usize) -> io::Result<Runtime> {
    let mut builder = match count {
        0 | 1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // Tasks that other threads have woken go first. Answers that are ready together then share a
    // write to their socket, where each would otherwise be followed by a write of its own.
    builder.worker_threads(count.max(1)).global_queue_interval(1).enable_all().build()
}

/// Locks `mutex`, even after a panic. Use it only where a panic cannot leave the state half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Raises the limit on open files as far as is allowed. The usual 1,024 is a small fleet.
pub fn allow_many_sockets() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).ok();
}

/// A token that SIGINT or SIGTERM cancels. Call it inside the runtime.
pub fn shutdown_signal() -> io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let cancel = token.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => cancel.cancel(),
            _ = terminate.recv() => cancel.cancel(),
        }
    });
    Ok(token)
}

/// As [`shutdown_signal`]. SIGHUP cancels it too, unless the program was started to ignore that, as
/// by `nohup`.
pub fn shutdown_or_hang_up() -> io::Result<CancellationToken> {
    let token = shutdown_signal()?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    // SIGHUP has the lowest bit.
    if ignored.is_some_and(|mask| mask & 1 == 0) {
        let mut hang_up = signal(SignalKind::hangup())?;
        let cancel = token.clone();
        tokio::spawn(async move {
            hang_up.recv().await;
            cancel.cancel();
        });
    }
    Ok(token)
}

/// Reads a TOML file. An error names the line, but never shows it: it may hold a secret.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &std::path::Path) -> Result<T, BadInput> {
    let text = sidewire_data::read_text(path).map_err(|error| BadInput(error.to_string()))?;
    toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| {
            1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
        });
        BadInput(format!("{}, line {line}: {}", path.display(), error.message()))
    })
}
