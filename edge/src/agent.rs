//! The agent's shared state, its start and its end.

use std::sync::{
    Arc, Condvar, Mutex, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use sidewire_model::{Bundle, Runtime};
use tokio::sync::{Notify, mpsc};

use crate::{
    Options, intake, lock,
    metrics::{self, Metrics},
    model::Model,
    offline::{self, Accepted},
    output,
    spool::{Spool, State},
    uplink::Uplink,
};

/// Commits that wait for their deadline, at most. Past it, the input waits.
const WAITING_COMMITS: usize = 1 << 16;

pub(crate) struct Agent {
    pub(crate) options: Options,
    pub(crate) device: String,
    pub(crate) spool: Mutex<Spool>,
    /// The spool has let samples go.
    pub(crate) freed: Condvar,
    /// The spool has new samples, or the input has ended.
    pub(crate) changed: Notify,
    /// Each commit, with `--deadline`.
    pub(crate) accepted: Option<mpsc::Sender<Accepted>>,
    pub(crate) metrics: Metrics,
    model: Mutex<Arc<Model>>,
    runtime: Runtime,
    /// How the input ended, once it has.
    ended: OnceLock<Mutex<Result<()>>>,
    blocked: AtomicBool,
}

impl Agent {
    pub(crate) fn model(&self) -> Arc<Model> {
        Arc::clone(&lock(&self.model))
    }

    pub(crate) fn switch_to(&self, bundle: &Bundle) -> Result<()> {
        *lock(&self.model) = self.model().successor(bundle, &self.options, &self.runtime)?.into();
        tracing::info!("switched to the bundle {}", bundle.id());
        Ok(())
    }

    /// A commit stays small beside the spool's cap, and far below the limit on a message.
    pub(crate) fn commit_bytes(&self) -> usize {
        (self.options.spool_max.as_u64() / 8).min(128 << 10) as usize
    }

    pub(crate) fn set_blocked(&self, blocked: bool) {
        self.blocked.store(blocked, Relaxed);
    }

    /// Whether no more samples come unless some are sent. A pipe may always bring more.
    pub(crate) fn input_is_over(&self) -> bool {
        self.ended.get().is_some()
            || (self.blocked.load(Relaxed)
                && self.options.input.as_ref().is_some_and(|path| path.is_file()))
    }

    pub(crate) fn is_done(&self) -> bool {
        self.ended.get().is_some() && lock(&self.spool).is_empty()
    }

    pub(crate) async fn ended_with_nothing_to_send(&self) {
        while !self.is_done() {
            self.changed.notified().await;
        }
    }

    fn end_input(&self, outcome: Result<()>) {
        if let (Err(error), false) = (&outcome, lock(&self.spool).is_empty()) {
            tracing::warn!("{error:#}. The samples before it are still being sent");
        }
        self.ended.get_or_init(|| Mutex::new(outcome));
        self.changed.notify_one();
    }
}

/// Runs until the input has ended and the spool is empty, or until SIGINT or SIGTERM.
pub fn run(options: Options) -> Result<()> {
    let (directory, device) =
        (options.spool.clone().unwrap_or_default(), options.device.clone().unwrap_or_default());
    if options.status {
        return output::status(&State::of(&directory)?);
    }
    let runtime = Runtime::new(&options.runtime)?;
    let model = Arc::new(Model::open(&options, &runtime)?);
    if let (true, Some(path)) = (options.print_codes, &options.input) {
        return output::codes(&options, path, model);
    }
    if options.input.is_none() && !directory.exists() {
        let cause = format!("there is no spool {} to drain, and no --input", directory.display());
        return Err(sidewire_service::BadInput(cause).into());
    }
    let (connector, (accepted, commits)) =
        (options.cloud.connector()?, mpsc::channel(WAITING_COMMITS));
    let agent = Arc::new(Agent {
        spool: Mutex::new(Spool::open(&directory, &device)?),
        freed: Condvar::new(),
        changed: Notify::new(),
        accepted: options.deadline.map(|_| accepted),
        metrics: Metrics::default(),
        model: Mutex::new(model),
        ended: OnceLock::new(),
        blocked: AtomicBool::new(false),
        options,
        device,
        runtime,
    });
    // The connection has a thread of its own, so it stays alive while this one syncs or prints.
    let threads =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = threads.block_on(async {
        let (stop, traffic) = (sidewire_service::shutdown_signal()?, connector.traffic.clone());
        metrics::serve(&agent, traffic.clone()).await?;
        let uplink = Uplink::new(&agent, connector);
        start_input(&agent)?;
        tokio::select! {
            sent = uplink.run() => sent?,
            Err(error) = offline::answer_late(&agent, agent.options.deadline.unwrap_or_default(), commits) => return Err(error),
            () = stop.cancelled() => {}
        }
        let (metrics, state) = (&agent.metrics, lock(&agent.spool).state().clone());
        let (samples, payload_bytes, socket_bytes) = (metrics.sent_samples.get(), metrics.payload_bytes.get(), traffic.sent());
        tracing::info!(samples, payload_bytes, socket_bytes, waiting = state.depth, dropped = state.dropped, lost = state.lost, "sent");
        agent.ended.get().map_or(Ok(()), |outcome| std::mem::replace(&mut lock(outcome), Ok(())))
    });
    threads.shutdown_background();
    lock(&agent.spool).tidy();
    outcome
}

fn start_input(agent: &Arc<Agent>) -> std::io::Result<()> {
    let Some(path) = agent.options.input.clone() else {
        agent.end_input(Ok(()));
        return Ok(());
    };
    let agent = Arc::clone(agent);
    let take = move || {
        agent.end_input(intake::open(&agent, &path).and_then(|input| intake::run(&agent, input)))
    };
    std::thread::Builder::new().name("intake".into()).spawn(take).map(drop)
}
