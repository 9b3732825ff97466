//! The one thread that writes to the store. Whatever waits is committed together.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::{
    queue::Permit,
    tally::Tally,
    worker::{StoreTask, Worker},
};
use crate::{
    error::{Error, Result},
    metrics::Metrics,
    sides::Sides,
    store::{Admission, Arrival, Kept, Run, Shelf, SideRow, Store, Swap},
};

/// The writes that wait, at most. The queue's memory is the tighter bound.
const WAITING_WRITES: usize = 1 << 14;
const WRITES_A_COMMIT: usize = 1024;

/// Whether the store takes writes.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Health {
    Working,
    /// From a failed write until a successful probe. A smaller write that happens to fit does not
    /// end it, so readiness does not flap.
    Failing,
    /// For good, and why.
    Gone(String),
}

/// Runs that have been offered to the store.
pub(super) struct Appended {
    pub(super) runs: Vec<(Run, Admission)>,
    pub(super) permit: Permit,
}

struct Append {
    runs: Vec<Run>,
    permit: Permit,
    tally: Tally,
    reply: oneshot::Sender<Result<Appended>>,
}

struct PutSide {
    rows: Vec<SideRow>,
    _permit: Permit,
    reply: oneshot::Sender<Result<()>>,
}

struct SwapNote {
    swap: Swap,
    reply: oneshot::Sender<Result<bool>>,
}

struct Hold {
    frames: Vec<(u64, Arrival)>,
    reply: oneshot::Sender<Result<u64>>,
}

struct Keep {
    shelf: Shelf,
    samples: Vec<Kept>,
    reply: oneshot::Sender<Result<()>>,
}

enum Write {
    Keep(Keep),
    Append(Append),
    PutSide(PutSide),
    PutCodes(PutSide),
    SwapNote(SwapNote),
    Hold(Hold),
    Probe(oneshot::Sender<Result<()>>),
    /// Anything else, which runs between commits.
    Task(StoreTask),
}

#[derive(Clone)]
pub(crate) struct Writer {
    writes: mpsc::Sender<Write>,
    pub(crate) health: watch::Receiver<Health>,
    pub(super) results_stored: Arc<Notify>,
}

struct Committer {
    store: Box<dyn Store>,
    sides: Arc<Sides>,
    metrics: Arc<Metrics>,
    health: watch::Sender<Health>,
    results_stored: Arc<Notify>,
}

impl Writer {
    pub(super) fn new(
        store: Box<dyn Store>,
        sides: Arc<Sides>,
        metrics: Arc<Metrics>,
    ) -> (Self, Worker) {
        let (writes, waiting) = mpsc::channel(WAITING_WRITES);
        let (report, health) = watch::channel(Health::Working);
        let results_stored = Arc::new(Notify::new());
        let mut committer = Committer {
            store,
            sides,
            metrics,
            health: report,
            results_stored: Arc::clone(&results_stored),
        };
        committer.probe().ok();
        (Self { writes, health, results_stored }, Worker::new("writer", committer.run(waiting)))
    }

    pub(crate) fn is_working(&self) -> bool {
        *self.health.borrow() == Health::Working && !self.writes.is_closed()
    }

    async fn ask<T>(&self, write: impl FnOnce(oneshot::Sender<Result<T>>) -> Write) -> Result<T> {
        let (reply, done) = oneshot::channel();
        self.writes.send(write(reply)).await.map_err(|_| Error::Stopping)?;
        done.await.map_err(|_| Error::Stopping)?
    }

    /// Stores each run whose numbers are all free, and counts it.
    pub(super) async fn append(
        &self,
        runs: Vec<Run>,
        permit: Permit,
        tally: Tally,
    ) -> Result<Appended> {
        self.ask(|reply| Write::Append(Append { runs, permit, tally, reply })).await
    }

    pub(super) async fn put_side(&self, rows: Vec<SideRow>, permit: Permit) -> Result<()> {
        self.ask(|reply| Write::PutSide(PutSide { rows, _permit: permit, reply })).await
    }

    /// Stores codes where other sensors' samples find them.
    pub(super) async fn put_codes(&self, rows: Vec<SideRow>, permit: Permit) -> Result<()> {
        self.ask(|reply| Write::PutCodes(PutSide { rows, _permit: permit, reply })).await
    }

    /// Returns whether the swap was made.
    pub(super) async fn swap(&self, swap: Swap) -> Result<bool> {
        self.ask(|reply| Write::SwapNote(SwapNote { swap, reply })).await
    }

    /// As [`Store::hold`].
    pub(super) async fn hold(&self, frames: Vec<(u64, Arrival)>) -> Result<u64> {
        self.ask(|reply| Write::Hold(Hold { frames, reply })).await
    }

    /// As [`Store::keep`].
    pub(super) async fn keep(&self, shelf: Shelf, samples: Vec<Kept>) -> Result<()> {
        self.ask(|reply| Write::Keep(Keep { shelf, samples, reply })).await
    }

    /// Brings [`Self::health`] up to date.
    pub(crate) async fn probe(&self) -> Result<()> {
        self.ask(Write::Probe).await
    }

    /// Runs `task` between commits.
    pub(crate) async fn with_store<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Write::Task(Box::new(move |store| drop(reply.send(task(store)))))).await
    }
}

impl Committer {
    async fn run(mut self, mut waiting: mpsc::Receiver<Write>) {
        let mut writes = Vec::new();
        while waiting.recv_many(&mut writes, WRITES_A_COMMIT).await > 0 {
            let mut appends = Vec::new();
            let mut side_rows = Vec::new();
            let mut codes = Vec::new();
            let mut swaps = Vec::new();
            let mut keeps: BTreeMap<Shelf, Vec<Keep>> = BTreeMap::new();
            for write in writes.drain(..) {
                match write {
                    Write::Append(append) => appends.push(append),
                    Write::PutSide(put) => side_rows.push(put),
                    Write::PutCodes(put) => codes.push(put),
                    Write::Keep(keep) => keeps.entry(keep.shelf).or_default().push(keep),
                    Write::SwapNote(swap) => swaps.push(swap),
                    Write::Hold(Hold { frames, reply }) => {
                        let held = self.store.hold(&frames);
                        reply.send(held.inspect_err(|error| self.report(error))).ok();
                    }
                    Write::Probe(reply) => drop(reply.send(self.probe())),
                    Write::Task(task) => task(&mut *self.store),
                }
            }
            if !side_rows.is_empty() {
                self.put_side(side_rows);
            }
            if !codes.is_empty() {
                self.put_codes(codes);
            }
            if !swaps.is_empty() {
                self.swap_notes(swaps);
            }
            for (shelf, asked) in keeps {
                self.keep(shelf, asked);
            }
            if !appends.is_empty() {
                self.append(appends);
            }
        }
    }

    fn probe(&mut self) -> Result<()> {
        self.store.probe().inspect_err(|error| self.report(error))?;
        if *self.health.borrow() == Health::Failing {
            tracing::info!("ready: the store works again");
            self.health.send_replace(Health::Working);
        }
        Ok(())
    }

    fn put_side(&mut self, mut puts: Vec<PutSide>) {
        let rows: Vec<SideRow> = puts.iter_mut().flat_map(|put| put.rows.drain(..)).collect();
        let outcome = self.store.put_side(&rows).inspect_err(|error| self.report(error));
        if outcome.is_ok() {
            self.metrics.side_rows.inc_by(rows.len() as u64);
        }
        // Even after a failure: the write may have landed.
        self.sides.forget(rows.iter().map(|row| row.key.as_str()));
        for put in puts {
            put.reply.send(outcome.clone()).ok();
        }
    }

    fn put_codes(&mut self, mut puts: Vec<PutSide>) {
        let rows: Vec<SideRow> = puts.iter_mut().flat_map(|put| put.rows.drain(..)).collect();
        let outcome = self.store.put_uncached(&rows).inspect_err(|error| self.report(error));
        for put in puts {
            put.reply.send(outcome.clone()).ok();
        }
    }

    fn keep(&mut self, shelf: Shelf, mut asked: Vec<Keep>) {
        let samples = asked.iter_mut().flat_map(|keep| keep.samples.drain(..));
        let last_of_each: BTreeMap<String, Kept> =
            samples.map(|sample| (sample.place(), sample)).collect();
        let samples: Vec<Kept> = last_of_each.into_values().collect();
        let outcome = self.store.keep(shelf, &samples).inspect_err(|error| self.report(error));
        for keep in asked {
            keep.reply.send(outcome.clone()).ok();
        }
    }

    fn swap_notes(&mut self, asked: Vec<SwapNote>) {
        let (swaps, replies): (Vec<_>, Vec<_>) =
            asked.into_iter().map(|SwapNote { swap, reply }| (swap, reply)).unzip();
        let made = self.store.swap_notes(&swaps).inspect_err(|error| self.report(error));
        for (at, reply) in replies.into_iter().enumerate() {
            reply.send(made.as_ref().map(|made| made[at]).map_err(Error::clone)).ok();
        }
    }

    fn append(&mut self, mut appends: Vec<Append>) {
        let counts: Vec<usize> = appends.iter().map(|append| append.runs.len()).collect();
        let runs: Vec<Run> = appends.iter_mut().flat_map(|append| append.runs.drain(..)).collect();
        let admissions = self.store.append(&runs).inspect_err(|error| self.report(error));
        self.metrics.commits.inc();

        let mut outcomes = admissions.map(|admissions| runs.into_iter().zip(admissions));
        for (Append { permit, tally, reply, .. }, count) in appends.into_iter().zip(counts) {
            let appended = match &mut outcomes {
                Ok(outcomes) => {
                    let runs: Vec<(Run, Admission)> = outcomes.take(count).collect();
                    for (run, admission) in &runs {
                        if let Admission::New(gaps) = *admission {
                            tally.count(run, gaps, &self.metrics);
                        }
                    }
                    Ok(Appended { runs, permit })
                }
                Err(error) => Err(error.clone()),
            };
            reply.send(appended).ok();
        }
        self.results_stored.notify_waiters();
    }

    fn report(&self, error: &Error) {
        self.metrics.store_failures.inc();
        if let Error::StoreGone(cause) = error {
            self.health.send_replace(Health::Gone(cause.clone()));
        } else if *self.health.borrow() == Health::Working {
            tracing::error!("not ready: {error}");
            self.health.send_replace(Health::Failing);
        }
    }
}
