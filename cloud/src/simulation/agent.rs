//! One device: the real decisions and bookkeeping, on a disk in memory.

use std::{ops::Range, sync::Arc, time::Duration};

use rand::{RngExt, rngs::StdRng};
use sidewire_edge::decisions::{Backlog, Durability, Rollout, Sender, Settings, State};
use sidewire_model::{Bits, BundleId};
use sidewire_service::delivery::{Batch, BootId, Reply};
use tokio::time::Instant;

/// A spool's files at one instant. A clone is a backup, or a cloned device.
#[derive(Clone)]
pub(super) struct Image {
    pub(super) state: State,
    pub(super) commits: Vec<Arc<Batch>>,
}

impl Image {
    /// The first byte of each waiting sample's code, which is the model's name for that sample.
    pub(super) fn waiting(&self) -> impl Iterator<Item = u8> {
        let samples = self.commits.iter().flat_map(|commit| commit.samples(""));
        samples
            .filter(|sample| self.state.waiting.contains_key(&sample.seq))
            .map(|sample| sample.code[0])
    }
}

pub(super) struct Disk {
    pub(super) memory: Image,
    /// What is left after the agent is killed.
    pub(super) written: Image,
    /// What is left after a power cut.
    pub(super) synced: Image,
    pub(super) full: bool,
}

impl Backlog for Disk {
    fn state(&self) -> &State {
        &self.memory.state
    }

    fn state_mut(&mut self) -> &mut State {
        &mut self.memory.state
    }

    fn save(&mut self, durability: Durability) {
        if self.full {
            return;
        }
        let Image { state, commits } = &mut self.memory;
        commits.retain(|commit| state.waiting.overlaps(&commit.seqs()));
        self.written = self.memory.clone();
        if durability == Durability::Synced {
            self.synced = self.memory.clone();
        }
    }

    fn read(&self, seqs: Range<u64>, most: usize) -> anyhow::Result<Batch> {
        let mut commits = self.memory.commits.iter();
        let commit = commits.find(|commit| commit.seqs().contains(&seqs.start)).unwrap();
        Ok(commit.slice(seqs.start..seqs.end.min(commit.seqs().end).min(seqs.start + most as u64)))
    }

    fn bits(&mut self, _: BundleId) -> Option<Bits> {
        Some(Bits::default())
    }
}

pub(super) struct Agent {
    pub(super) disk: Disk,
    pub(super) sender: Sender,
    pub(super) rollout: Rollout,
    pub(super) boot: BootId,
    /// The number of the bundle that it encodes with.
    pub(super) bundle: usize,
    /// How far its clock is out, in milliseconds.
    pub(super) clock_error: i64,
}

impl Agent {
    pub(super) fn start(mut image: Image, bundle: usize, rng: &mut StdRng) -> Self {
        let held = image.commits.iter().map(|commit| (commit.seqs(), commit.origin)).collect();
        image.state.resume(&held);
        let settings = Settings {
            boot: BootId(rng.random_range(1..u64::MAX)),
            reply: Reply::Labels,
            linger: Duration::from_secs(rng.random_range(0..2) * 20),
            ack_timeout: Duration::from_secs(30),
            // So low that the same sample is sent at one rung, and again at another.
            max_rate: rng.random_bool(0.3).then_some(8),
        };
        Self {
            disk: Disk {
                written: image.clone(),
                synced: image.clone(),
                memory: image,
                full: false,
            },
            boot: settings.boot,
            sender: Sender::new(settings, Instant::now()),
            rollout: Rollout::new(true),
            bundle,
            clock_error: 0,
        }
    }
}
