//! Each device's recent samples, and how far they have drifted.

use std::collections::HashMap;

use prost::Message;
use sidewire_model::{
    Basis, BundleId, Sensor,
    drift::{Outcome, Window},
};

use crate::{
    bundles::{Catalog, Served},
    store::Glance,
};

/// A device's rung and basis can vary, and each has a window of its own. So many are kept.
const WINDOWS_A_DEVICE: usize = 3;
/// Where room is short, a device is forgotten after this many milliseconds without a sample.
const FORGOTTEN_AFTER: i64 = 30 * 86_400_000;
/// Further devices are not watched.
const MOST_DEVICES: usize = 100_000;

struct Watch {
    bundle: BundleId,
    /// Its position among the bundle's.
    profile: usize,
    window: Window,
}

#[derive(Default)]
struct Device {
    /// The last used first.
    watches: Vec<Watch>,
    /// About when its last sample was stored.
    seen_at: i64,
    drift: Option<f32>,
    /// Whether `drift` is from before the last block of samples.
    is_outdated: bool,
}

#[derive(Default)]
pub(super) struct Watches(HashMap<String, Device>);

#[derive(Message)]
struct WatchRecord {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(sint64, tag = "2")]
    seen_at: i64,
    #[prost(fixed64, tag = "3")]
    bundle: u64,
    #[prost(uint32, tag = "4")]
    profile: u32,
    #[prost(uint64, tag = "5")]
    samples: u64,
    #[prost(float, repeated, tag = "6")]
    sums: Vec<f32>,
}

#[derive(Message)]
struct WatchesRecord {
    #[prost(message, repeated, tag = "1")]
    watches: Vec<WatchRecord>,
}

/// One device's drift, where 1 is an alarm.
pub(super) struct Reading<'a> {
    pub(super) device: &'a str,
    pub(super) drift: f32,
    pub(super) seen_at: i64,
}

impl Device {
    /// One device may carry all of the bundle's `sensors`.
    fn watch(&mut self, bundle: BundleId, sensors: usize, profile: usize) -> &mut Window {
        match self
            .watches
            .iter()
            .position(|watch| watch.bundle == bundle && watch.profile == profile)
        {
            Some(at) => self.watches[..=at].rotate_right(1),
            None => {
                // What another bundle made of the device no longer says how well it is served.
                self.watches.retain(|watch| watch.bundle == bundle);
                self.watches.truncate(WINDOWS_A_DEVICE.max(sensors) - 1);
                self.watches.insert(0, Watch { bundle, profile, window: Window::default() });
                self.is_outdated = true;
            }
        }
        &mut self.watches[0].window
    }

    /// That of its worst sensor, each by its last used window that has enough samples.
    fn measure(&self, catalog: &Catalog) -> Option<f32> {
        let mut drifts = [None; Sensor::MOST];
        for watch in &self.watches {
            let profile = catalog
                .get(watch.bundle)
                .and_then(|served| served.drift.profiles.get(watch.profile));
            if let Some(profile) = profile
                && let Some(drift @ None) = drifts.get_mut(profile.sensor)
            {
                *drift = watch.window.drift(profile);
            }
        }
        drifts.into_iter().flatten().reduce(f32::max)
    }
}

impl Watches {
    /// `served` answered it, with `label` as the class or the nearest knot.
    pub(super) fn add(&mut self, result: &Glance<'_>, served: &Served, label: usize, seen_at: i64) {
        let quantiser = served.manifest().quantiser;
        let code =
            quantiser.rung(result.k as usize).and_then(|rung| quantiser.code(result.code, rung));
        let sensor =
            served.encoders.iter().position(|&own| Some(own) == result.encoder).unwrap_or(0);
        let profile =
            served.drift.position(sensor, result.k as usize, result.answer.basis == Basis::Both);
        let (Ok(code), Some(profile)) = (code, profile) else { return };
        let has_room = self.0.len() < MOST_DEVICES;
        let device = match self.0.get_mut(result.device) {
            Some(device) => device,
            None if has_room => self.0.entry(result.device.to_owned()).or_default(),
            None => return,
        };

        let traits = served.drift.profiles[profile].traits;
        let confidence =
            if result.answer.estimate.is_some() { 0.0 } else { result.answer.confidence };
        let window = device.watch(served.id(), served.encoders.len(), profile);
        let ends_a_block = window.add(traits, code.values(), Outcome { label, confidence });
        device.is_outdated |= ends_a_block;
        device.seen_at = device.seen_at.max(seen_at);
    }

    /// Of the devices that have enough samples. It logs each new alarm.
    pub(super) fn readings(&mut self, catalog: &Catalog) -> impl Iterator<Item = Reading<'_>> {
        self.0.iter_mut().filter_map(|(name, device)| {
            let alarmed = device.drift >= Some(1.0);
            if std::mem::take(&mut device.is_outdated) {
                device.drift = device.measure(catalog);
            }
            let drift = device.drift?;
            if drift >= 1.0 && !alarmed {
                tracing::warn!(
                    "the device {name:?} has drifted: its samples are unlike those of any class"
                );
            }
            Some(Reading { device: name, drift, seen_at: device.seen_at })
        })
    }

    pub(super) fn forget_the_silent(&mut self, now: i64) {
        if self.0.len() > MOST_DEVICES / 2 {
            self.0.retain(|_, device| now - device.seen_at < FORGOTTEN_AFTER);
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let records = self.0.iter().flat_map(|(name, device)| {
            device.watches.iter().map(|Watch { bundle, profile, window }| WatchRecord {
                device: name.clone(),
                seen_at: device.seen_at,
                bundle: bundle.0,
                profile: *profile as u32,
                samples: window.samples,
                sums: window.sums.clone(),
            })
        });
        WatchesRecord { watches: records.collect() }.encode_to_vec()
    }

    /// Damaged bytes cost only the samples that the windows need to fill again.
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let mut watches = Self::default();
        for record in WatchesRecord::decode(bytes).unwrap_or_default().watches {
            let device = watches.0.entry(record.device).or_default();
            let window = Window { sums: record.sums, samples: record.samples };
            device.watches.push(Watch {
                bundle: BundleId(record.bundle),
                profile: record.profile as usize,
                window,
            });
            device.seen_at = record.seen_at;
            device.is_outdated = true;
        }
        watches
    }
}
