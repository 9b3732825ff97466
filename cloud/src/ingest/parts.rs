//! Puts the core together.

use std::{sync::Arc, time::Duration};

use super::{
    engine::Engine,
    fleet::Fleet,
    frames::{DeviceKeys, Frames},
    inference::Inference,
    labels::Labels,
    late::LateAnswers,
    monitor::Monitor,
    notes::Notes,
    queue::Queue,
    reader::Reader,
    results::Results,
    rounds::Rounds,
    session::Sessions,
    side_rows::SideRows,
    submit::Submitter,
    worker::Worker,
    writer::Writer,
};
use crate::{
    bundles::Bundles,
    error::Result,
    metrics::{Limit, Metrics},
    sides::Sides,
    store::Store,
};

pub(crate) struct Settings {
    /// Each served bundle has a cloud half for each.
    pub(crate) model_threads: usize,
    pub(crate) queue_bytes: u64,
    pub(crate) cache_bytes: u64,
    pub(crate) most_sessions: usize,
    pub(crate) side_max_age: Option<Duration>,
    pub(crate) side_wait: Duration,
}

/// What start-up hands out. A transport's handler is given only those that it uses.
pub(crate) struct Parts {
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) frames: Arc<Frames>,
    pub(crate) notes: Notes,
    pub(crate) inference: Arc<Inference>,
    pub(crate) side_rows: Arc<SideRows>,
    pub(crate) results: Arc<Results>,
    pub(crate) labels: Arc<Labels>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) late_answers: LateAnswers,
    pub(crate) writer: Writer,
    pub(crate) queue: Queue,
    pub(crate) fleet: Arc<Fleet>,
}

impl Parts {
    /// Nothing is answered until the workers run.
    pub(crate) fn new(
        settings: &Settings,
        bundles: Bundles,
        connect: impl Fn() -> Result<Box<dyn Store>>,
        metrics: &Arc<Metrics>,
    ) -> Result<(Self, Vec<Worker>)> {
        let queue = Queue::new(settings.queue_bytes, metrics.refusals(Limit::Queue));
        let sides = Sides::new(settings.cache_bytes, settings.side_max_age, Arc::clone(metrics));
        let freshness = sides.freshness;
        let sides = Arc::new(sides);
        let fleet = Arc::new(Fleet::new(settings.most_sessions));

        let (writer, writing) = Writer::new(connect()?, Arc::clone(&sides), Arc::clone(metrics));
        let (lookups, looking_up) = Reader::new("lookups", connect()?);
        let (pages, paging) = Reader::new("pages", connect()?);
        let (monitored, monitoring) = Reader::new("monitor", connect()?);
        let stores = (0..settings.model_threads).map(|_| connect()).collect::<Result<_>>()?;
        let (engine, mut workers) = Engine::new(stores, sides, queue.clone());
        workers.extend([writing, looking_up, paging, monitoring]);

        let monitor = Monitor::new(monitored, writer.clone(), bundles.clone(), Arc::clone(metrics));
        let labels = Labels::new(pages.clone(), writer.clone(), freshness, Arc::clone(metrics));
        let notes = Notes { lookups: lookups.clone(), writer: writer.clone() };
        let submitter = Arc::new(Submitter {
            bundles,
            queue: queue.clone(),
            engine: engine.clone(),
            writer: writer.clone(),
            lookups,
            metrics: Arc::clone(metrics),
            side_wait: settings.side_wait,
        });
        let sessions = Sessions {
            submitter: Arc::clone(&submitter),
            fleet: Arc::clone(&fleet),
            rounds: Arc::new(Rounds::new(Arc::clone(&fleet))),
        };
        let frames = Frames {
            submitter: Arc::clone(&submitter),
            fleet: Arc::clone(&fleet),
            keys: DeviceKeys::default(),
        };
        let inference = Inference { engine, queue: queue.clone(), metrics: Arc::clone(metrics) };
        let side_rows = SideRows { queue: queue.clone(), writer: writer.clone() };
        let parts = Self {
            sessions: Arc::new(sessions),
            frames: Arc::new(frames),
            notes,
            inference: Arc::new(inference),
            side_rows: Arc::new(side_rows),
            results: Arc::new(Results { pages, writer: writer.clone() }),
            labels: Arc::new(labels),
            monitor: Arc::new(monitor),
            late_answers: LateAnswers(submitter),
            writer,
            queue,
            fleet,
        };
        Ok((parts, workers))
    }
}
