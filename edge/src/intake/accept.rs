//! Puts samples on disk, and decides what happens when they do not fit.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use sidewire_service::delivery::{Batch, BootId};
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    metrics::Metrics,
    model::Model,
    options::WhenFull,
    output::Accepted,
    spool::{Backlog, Durability, Inflow, Placement, SharedSpool, Spool},
};

/// How often a full spool or disk is tried again.
const RETRY: Duration = Duration::from_millis(200);

pub(crate) struct Acceptor {
    pub(crate) spool: Arc<SharedSpool>,
    pub(crate) boot: BootId,
    pub(crate) spool_max: u64,
    pub(crate) when_full: WhenFull,
    /// Whether the input goes on for ever, as with `--follow`, so that the agent outlasts a refusal.
    pub(crate) is_endless: bool,
    /// Is told of each commit, with `--deadline`.
    pub(crate) offline: Option<mpsc::Sender<Accepted>>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) stop: CancellationToken,
}

/// Why the input has to wait.
enum Obstacle {
    SpoolFull,
    Disk(anyhow::Error),
}

impl Acceptor {
    /// A commit stays small beside the spool's cap, and far below the limit on a message.
    pub(super) fn commit_bytes(&self) -> usize {
        (self.spool_max / 8).min(128 << 10) as usize
    }

    /// Waits until the samples are on disk. After a stop it does not wait: a file's samples are
    /// left for the next run, and it returns false.
    pub(super) fn accept(&self, mut batch: Batch, model: Arc<Model>, from: Placement) -> bool {
        batch.boot = self.boot;
        let mut spool = self.spool.lock();
        let mut stalled = false;
        loop {
            if self.stop.is_cancelled() {
                if from == Placement::Live {
                    self.accept_last(&mut spool, batch, &model);
                }
                return from == Placement::Live;
            }
            let Err(obstacle) = self.try_accept(&mut spool, &mut batch, &model, from) else {
                break;
            };
            if !std::mem::replace(&mut stalled, true) {
                self.report(&obstacle);
                if from != Placement::Live && !self.is_endless {
                    self.spool.set_inflow(Inflow::Blocked);
                }
            }
            spool = self.spool.wait_for_room(spool, RETRY);
        }
        // Before the unlock, so that the uplink never takes a file that can go on for a blocked one.
        self.spool.set_inflow(Inflow::Open);
        drop(spool);

        self.metrics.accepted.inc_by(batch.count() as u64);
        if let Some(offline) = &self.offline {
            offline.blocking_send(Accepted { seqs: batch.seqs(), at: Instant::now(), model }).ok();
        }
        true
    }

    fn try_accept(
        &self,
        spool: &mut Spool,
        batch: &mut Batch,
        model: &Model,
        from: Placement,
    ) -> Result<(), Obstacle> {
        while spool.state().bytes >= self.spool_max && !spool.state().waiting.is_empty() {
            match self.when_full {
                WhenFull::Block => return Err(Obstacle::SpoolFull),
                WhenFull::DropOldest => spool.drop_oldest().map_err(Obstacle::Disk)?,
            }
        }
        spool.append(batch, &model.legend, from).map_err(Obstacle::Disk)
    }

    /// Lines that have left a pipe cannot be read again, so they pass `--spool-max`.
    fn accept_last(&self, spool: &mut Spool, mut batch: Batch, model: &Model) {
        let count = batch.count() as u64;
        match spool.append_last(&mut batch, &model.legend, Placement::Live) {
            Ok(()) => _ = self.metrics.accepted.inc_by(count),
            Err(error) => {
                tracing::error!(
                    "{count} samples are lost, as the spool cannot be written: {error:#}"
                );
                self.metrics.lost_at_stop.inc_by(count);
                spool.state_mut().lost += count;
                spool.save(Durability::Synced);
            }
        }
    }

    /// Counts each stall, and logs ever fewer.
    fn report(&self, obstacle: &Obstacle) {
        if self.metrics.stalls.inc().count_ones() > 1 {
            return;
        }
        match obstacle {
            Obstacle::SpoolFull => tracing::warn!(
                "the spool is full, so the input waits. See --spool-max and --when-full"
            ),
            Obstacle::Disk(error) => {
                tracing::error!("cannot write to the spool, so the input waits: {error:#}");
            }
        }
    }
}
