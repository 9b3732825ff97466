//! The one thread that writes to the store. Whatever waits is committed together.

use std::sync::Arc;

use sidewire_proto::v1::SideRow;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::{
    Error, Result,
    engine::Room,
    metrics::Metrics,
    sides::Sides,
    store::{Run, Store},
};

const QUEUE: usize = 1 << 14;
const WRITES_A_COMMIT: usize = 1024;

type Reply<T> = oneshot::Sender<Result<T>>;
type Errand = Box<dyn FnOnce(&mut dyn Store) -> Result<()> + Send>;

enum Write {
    Results(Box<Run>, Room, Reply<(Run, u64)>),
    Side(Vec<SideRow>, Room, Reply<()>),
    Errand(Errand),
}

pub(crate) struct Writer {
    writes: mpsc::Sender<Write>,
    /// Whether the store took the last write.
    pub(crate) healthy: watch::Receiver<bool>,
    pub(crate) results_stored: Arc<Notify>,
}

struct Thread {
    store: Box<dyn Store>,
    sides: Arc<Sides>,
    metrics: Arc<Metrics>,
    healthy: watch::Sender<bool>,
    results_stored: Arc<Notify>,
}

impl Writer {
    pub(crate) fn start(
        mut store: Box<dyn Store>,
        sides: Arc<Sides>,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<Self> {
        let probed = store.probe().inspect_err(|error| tracing::error!("not ready: {error}"));
        let ((writes, queue), (report, healthy)) =
            (mpsc::channel(QUEUE), watch::channel(probed.is_ok()));
        let results_stored = Arc::new(Notify::new());
        let thread = Thread {
            store,
            sides,
            metrics,
            healthy: report,
            results_stored: Arc::clone(&results_stored),
        };
        std::thread::Builder::new().name("writer".into()).spawn(move || thread.run(queue))?;
        Ok(Self { writes, healthy, results_stored })
    }

    async fn ask<T>(&self, write: impl FnOnce(Reply<T>) -> Write) -> Result<T> {
        let (reply, done) = oneshot::channel();
        self.writes.send(write(reply)).await.map_err(|_| Error::Stopping)?;
        done.await.map_err(|_| Error::Stopping)?
    }

    /// Stores the samples that are new. Returns the run, and the number that new ones start from.
    pub(crate) async fn append(&self, run: Run, room: Room) -> Result<(Run, u64)> {
        self.ask(|reply| Write::Results(run.into(), room, reply)).await
    }

    pub(crate) async fn put_side(&self, rows: Vec<SideRow>, room: Room) -> Result<()> {
        self.ask(|reply| Write::Side(rows, room, reply)).await
    }

    /// Runs `errand` between commits.
    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&mut dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| {
            Write::Errand(Box::new(move |store| {
                let outcome = errand(store);
                let health = outcome.as_ref().map(drop).map_err(Error::clone);
                reply.send(outcome).ok();
                health
            }))
        })
        .await
    }

    /// Leaves the store tidy.
    pub(crate) async fn close(&self) {
        tokio::time::timeout(
            std::time::Duration::from_secs(2),
            self.with_store(|store| store.tidy()),
        )
        .await
        .ok();
    }
}

impl Thread {
    fn run(mut self, mut queue: mpsc::Receiver<Write>) {
        let mut writes = Vec::new();
        while queue.blocking_recv_many(&mut writes, WRITES_A_COMMIT) > 0 {
            let (mut runs, mut rows, mut rooms) = (Vec::new(), Vec::new(), Vec::new());
            let (mut run_replies, mut side_replies) = (Vec::new(), Vec::new());
            for write in writes.drain(..) {
                match write {
                    Write::Results(run, room, reply) => {
                        runs.push(*run);
                        rooms.push(room);
                        run_replies.push(reply);
                    }
                    Write::Side(more, room, reply) => {
                        rows.extend(more);
                        rooms.push(room);
                        side_replies.push(reply);
                    }
                    Write::Errand(errand) => {
                        let outcome = errand(&mut *self.store).and_then(|()| {
                            if *self.healthy.borrow() { Ok(()) } else { self.store.probe() }
                        });
                        self.report(outcome.err().as_ref());
                    }
                }
            }
            self.put_side(&rows, side_replies);
            self.append(runs, run_replies);
        }
    }

    fn put_side(&mut self, rows: &[SideRow], replies: Vec<Reply<()>>) {
        if replies.is_empty() {
            return;
        }
        let outcome = self.store.put_side(rows);
        // Even after a failure: the write may have landed.
        self.sides.forget(rows.iter().map(|row| row.key.as_str()));
        self.report(outcome.as_ref().err());
        replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
    }

    fn append(&mut self, runs: Vec<Run>, replies: Vec<Reply<(Run, u64)>>) {
        if replies.is_empty() {
            return;
        }
        let outcome = self.store.append(&runs);
        self.report(outcome.as_ref().err());
        self.metrics.commits.inc();
        for (at, (run, reply)) in runs.into_iter().zip(replies).enumerate() {
            reply.send(outcome.as_ref().map(|known| (run, known[at])).map_err(Error::clone)).ok();
        }
        self.results_stored.notify_waiters();
    }

    fn report(&self, failure: Option<&Error>) {
        self.metrics.store_failures.inc_by(failure.is_some().into());
        if self
            .healthy
            .send_if_modified(|healthy| std::mem::replace(healthy, failure.is_none()) != *healthy)
        {
            match failure {
                Some(error) => tracing::error!("not ready: {error}"),
                None => tracing::info!("ready: the store works again"),
            }
        }
    }
}
