//! `--update`: when to fetch the cloud's current bundle.

use std::time::Duration;

use sidewire_model::BundleId;
use tokio::time::Instant;

const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A bundle is large beside the samples, so a fetch that keeps failing is tried ever more rarely.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What is known of the cloud's current bundle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Current {
    NotHeard,
    Named(BundleId),
    /// It is not the device's, but a cloud of format version 1 does not say which it is.
    Unnamed,
}

pub struct Rollout {
    enabled: bool,
    current: Current,
    /// The last bundle that was fetched and that this device can never use.
    unsuitable: Option<BundleId>,
    /// After a failed fetch of `current`, when to try again and how long the wait was.
    retry: Option<(Instant, Duration)>,
}

impl Rollout {
    pub fn new(enabled: bool) -> Self {
        Self { enabled, current: Current::NotHeard, unsuitable: None, retry: None }
    }

    /// The cloud has said what is current, or with `None` only that the device's bundle is not served.
    pub fn hear(&mut self, current: Option<BundleId>) {
        let current = current.map_or(Current::Unnamed, Current::Named);
        if self.current != current {
            self.current = current;
            self.retry = None;
        }
    }

    /// The bundle that the cloud has named.
    pub fn current(&self) -> Option<BundleId> {
        if let Current::Named(id) = self.current { Some(id) } else { None }
    }

    /// When to fetch, if the device, whose bundle is `own`, should change it at all.
    pub fn fetch_at(&self, own: BundleId, now: Instant) -> Option<Instant> {
        let wanted = match self.current {
            Current::NotHeard => false,
            Current::Named(id) => id != own && Some(id) != self.unsuitable,
            Current::Unnamed => true,
        };
        (self.enabled && wanted).then(|| self.retry.map_or(now, |(at, _)| at))
    }

    /// Whether a fetch that has failed may yet give the device a bundle that the cloud serves.
    pub fn has_hope(&self, own: BundleId, now: Instant) -> bool {
        let declined_blindly = self.current == Current::Unnamed && self.unsuitable.is_some();
        self.fetch_at(own, now).is_some() && !declined_blindly
    }

    pub fn switched(&mut self) {
        self.current = Current::NotHeard;
        self.unsuitable = None;
        self.retry = None;
    }

    /// The device can never use the bundle that came. Any other is fetched once it is current.
    pub fn declined(&mut self, fetched: BundleId, now: Instant) {
        self.unsuitable = Some(fetched);
        self.failed(now);
    }

    pub fn failed(&mut self, now: Instant) {
        let wait = self.retry.map_or(FIRST_WAIT, |(_, last)| (2 * last).min(LONGEST_WAIT));
        self.retry = Some((now + wait, wait));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_fetch_is_tried_again_and_only_an_unsuitable_bundle_is_given_up() {
        let [own, first, second] = [1, 2, 3].map(BundleId);
        let now = Instant::now();
        let mut rollout = Rollout::new(true);
        rollout.hear(Some(first));
        rollout.failed(now);
        rollout.failed(now);
        assert_eq!(rollout.fetch_at(own, now), Some(now + 2 * FIRST_WAIT));
        rollout.declined(first, now);
        assert_eq!(rollout.fetch_at(own, now), None);
        rollout.hear(Some(second));
        assert_eq!(rollout.fetch_at(own, now), Some(now));
    }
}
