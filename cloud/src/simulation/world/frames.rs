//! The events of frames: from the radio over the air, and from the agents' spools through a broker.

use std::time::Duration;

use futures_util::future::join_all;
use rand::{RngExt, seq::SliceRandom};
use sidewire_edge::decisions::{Backlog, PublishStep, Publisher, PublisherSettings};
use sidewire_model::FrameOptions;
use tokio::time::{Instant, advance};

use super::World;
use crate::{
    ingest::Verdict,
    simulation::{
        bundles::BUNDLES,
        model::Taken,
        radio::{RADIO, names},
    },
    store::Arrival,
};

impl World {
    pub(super) async fn sense(&mut self) {
        for _ in 0..self.rng.random_range(1..6).min(256 - self.model.samples.len()) {
            advance(Duration::from_secs(12)).await;
            let name = self.model.samples.len() as u8;
            let time = self.started.elapsed().as_millis() as i64;
            let bundle = self.radio.bundle;
            self.model.samples.push(Taken { device: RADIO.into(), key: RADIO, time, bundle });
            // Nothing is promised of it until a frame has brought it.
            self.model.destroyed.insert(name);
            for frame in self.radio.take(vec![name, self.rng.random()], time) {
                let copies = self.rng.random_range(0..3);
                self.relayed.extend(std::iter::repeat_n(frame, copies));
            }
        }
    }

    pub(super) fn garble(&mut self) {
        let bytes = (0..self.rng.random_range(0..4)).map(|_| self.rng.random()).collect();
        self.relayed.push(Arrival { device: RADIO.into(), bytes, time: 0, is_timed: false });
    }

    /// An agent uses the broker for a while in place of its stream. Some acknowledgements are lost.
    pub(super) fn publish(&mut self, number: usize) {
        self.disconnect(number);
        let now = self.now(number);
        let agent = &mut self.agents[number];
        let mut frames = FrameOptions::default().with_size(self.rng.random_range(56..80));
        frames.repeat = Some(self.rng.random_range(0..2));
        frames.frame_samples = Some(self.rng.random_range(1..4));
        let origin = BUNDLES[agent.bundle].origin;
        let settings = PublisherSettings {
            frames,
            linger: None,
            ack_timeout: Duration::from_secs(30),
            origin,
        };
        let mut publisher = Publisher::new(settings, now.instant);

        let device = agent.disk.state().device.clone();
        let hurry = self.rng.random();
        let mut published = 0;
        while let PublishStep::Publish(frame, _) =
            publisher.next(&mut agent.disk, hurry, now).unwrap()
        {
            self.relayed.push(Arrival {
                device: device.as_str().into(),
                bytes: frame.bytes,
                time: 0,
                is_timed: false,
            });
            published += 1;
        }
        publisher.acknowledged(&mut agent.disk, self.rng.random_range(0..=published), now.instant);
        publisher.disconnected(&mut agent.disk, Instant::now());
        // It cannot know what a store later loses of these.
        self.model.copied.insert(device);
    }

    /// Each replica gets some of the frames, in any order and at once. Those of a failed call stay.
    pub(super) async fn relay(&mut self) {
        self.relayed.shuffle(&mut self.rng);
        let mut shares = Vec::new();
        for _ in &self.replicas {
            shares.push(self.relayed.split_off(self.rng.random_range(0..=self.relayed.len())));
        }
        let calls = self
            .replicas
            .iter()
            .zip(&shares)
            .map(|(replica, share)| replica.parts.frames.receive(share, None));
        let outcomes = join_all(calls).await;
        self.check_new_results();

        for (share, outcome) in shares.into_iter().zip(outcomes) {
            let Ok(verdicts) = outcome else {
                self.relayed.extend(share);
                continue;
            };
            for (frame, verdict) in share.iter().zip(verdicts) {
                let names = names(frame);
                let record = &mut self.model.record;
                let is_kept = match &verdict {
                    Verdict::Stored => names.iter().all(|name| record.results.contains_key(name)),
                    Verdict::Held(_) => {
                        record.held.extend(&names);
                        true
                    }
                    Verdict::Bad(_) => false,
                };
                if is_kept == names.is_empty() {
                    self.hold(Err(format!("promise 1: a frame of {names:?} is {verdict:?}")));
                }
            }
        }
    }

    /// With every bundle served, each sample that a frame has brought must get its result.
    pub(super) async fn heal_frames(&mut self) {
        while !self.relayed.is_empty() {
            self.relay().await;
        }
        self.replicas[0].parts.frames.catch_up(&[]).await.unwrap();
        self.check_new_results();
        let record = &self.model.record;
        if let Some(name) = record.held.iter().find(|name| !record.results.contains_key(name)) {
            self.hold(Err(format!("the held sample {name} was never answered")));
        }
    }
}
