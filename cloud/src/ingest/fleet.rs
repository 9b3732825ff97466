//! The devices that this replica has seen, and the limit on their streams.

use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex},
};

use lru::LruCache;
use sidewire_data::Time;
use sidewire_model::BundleId;
use sidewire_service::{delivery::Batch, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};

/// Past this many, a device's oldest stream is ended. It is most likely half-open.
const STREAMS_A_DEVICE: usize = 4;

#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) bundle: BundleId,
    pub(crate) last_seen: Time,
    /// Its clock less the cloud's, in milliseconds.
    pub(crate) clock_error: i64,
    pub(crate) payload_bytes: u64,
    /// The samples in the gaps of the epoch that was last stored.
    pub(crate) missing: u64,
    /// Samples whose numbers were others'.
    conflicts: u64,
    streams: Vec<CancellationToken>,
}

impl Device {
    /// Whether it has only ever sent frames, which need no connection.
    pub(crate) fn is_connectionless(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.streams.iter().any(|stream| !stream.is_cancelled())
    }
}

pub(crate) struct Fleet {
    devices: Mutex<LruCache<Arc<str>, Arc<Mutex<Device>>>>,
    places: Arc<Semaphore>,
    capacity: usize,
}

/// Adds to one device's counts.
#[derive(Clone)]
pub(super) struct DeviceCounts(Arc<Mutex<Device>>);

/// One open stream.
pub(crate) struct Presence {
    pub(super) counts: DeviceCounts,
    pub(crate) evicted: CancellationToken,
    _place: OwnedSemaphorePermit,
}

impl Fleet {
    pub(crate) fn new(streams: usize) -> Self {
        let remembered = NonZeroUsize::MIN.saturating_add(2 * streams);
        Self {
            devices: Mutex::new(LruCache::new(remembered)),
            places: Arc::new(Semaphore::new(streams)),
            capacity: streams,
        }
    }

    /// Notes that a device has been heard from.
    pub(super) fn visit(&self, name: &Arc<str>, bundle: BundleId) -> DeviceCounts {
        let last_seen = Time::now();
        let new = || {
            Arc::new(Mutex::new(Device {
                bundle,
                last_seen,
                clock_error: 0,
                payload_bytes: 0,
                missing: 0,
                conflicts: 0,
                streams: Vec::new(),
            }))
        };
        let device = Arc::clone(lock(&self.devices).get_or_insert(Arc::clone(name), new));
        let mut known = lock(&device);
        known.bundle = bundle;
        known.last_seen = last_seen;
        drop(known);
        DeviceCounts(device)
    }

    pub(crate) fn enter(
        &self,
        name: &Arc<str>,
        bundle: BundleId,
        clock_error: i64,
    ) -> Result<Presence> {
        let place = Arc::clone(&self.places)
            .try_acquire_owned()
            .map_err(|_| Error::Overloaded("it has too many streams"))?;
        let evicted = CancellationToken::new();
        let counts = self.visit(name, bundle);
        let mut known = lock(&counts.0);
        known.clock_error = clock_error;
        known.streams.retain(|stream| !stream.is_cancelled());
        known.streams.push(evicted.clone());
        if known.streams.len() > STREAMS_A_DEVICE {
            known.streams.remove(0).cancel();
        }
        drop(known);
        Ok(Presence { counts, evicted, _place: place })
    }

    pub(crate) fn streams(&self) -> usize {
        self.capacity - self.places.available_permits()
    }

    /// Every device, the most recently seen first.
    pub(crate) fn devices(&self) -> Vec<(Arc<str>, Device)> {
        let mut all: Vec<_> = lock(&self.devices)
            .iter()
            .map(|(name, device)| (Arc::clone(name), lock(device).clone()))
            .collect();
        all.sort_by_key(|(_, device)| std::cmp::Reverse(device.last_seen));
        all
    }
}

impl DeviceCounts {
    /// Returns whether to report them: the first, and then each time that their count has doubled.
    pub(super) fn add_conflicts(&self, count: u64) -> bool {
        let mut device = lock(&self.0);
        let before = device.conflicts;
        device.conflicts += count;
        device.conflicts.checked_ilog2() > before.checked_ilog2()
    }

    /// Returns the one before.
    pub(super) fn set_clock_error(&self, millis: i64) -> i64 {
        std::mem::replace(&mut lock(&self.0).clock_error, millis)
    }

    pub(super) fn add(&self, stored: &Batch, missing: u64) {
        let mut device = lock(&self.0);
        device.missing = missing;
        device.payload_bytes += stored.codes.bytes.len() as u64;
    }
}

impl Presence {
    pub(super) fn note_seen(&self) {
        lock(&self.counts.0).last_seen = Time::now();
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.evicted.cancel();
    }
}
