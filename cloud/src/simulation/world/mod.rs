//! Devices, links, replicas and a store, and what can happen to them.

mod frames;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::future::join_all;
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use sidewire_edge::decisions::{Backlog, Durability, Now, State, Step};
use sidewire_model::Basis;
use sidewire_service::{
    CLOCK_TOLERANCE,
    delivery::{Batch, Codes, Receipt},
};
use tokio::time::{Instant, advance};

use super::{
    agent::{Agent, Image},
    bundles::{BUNDLES, FEATURES, number_of},
    model::{Model, Record, Taken},
    radio::{RADIO, Radio, names},
    replica::{CACHE_BYTES, Replica, catalog},
};
use crate::{
    bundles::Bundles,
    error::Error,
    ingest::Session,
    metrics::Metrics,
    sides::FRESHNESS,
    store::{
        Arrival, Expiry, PageQuery, SideRow, Store,
        memory::{Condition, Contents, Memory},
    },
};

const KEYS: [&str; 3] = ["a", "b", "c"];
const MOST_AGENTS: usize = 4;
/// A spool drops its oldest commit to stay within this many samples.
const SPOOL_SAMPLES: u64 = 24;

#[derive(Debug, Clone, Copy)]
enum Event {
    TakeSamples,
    /// An agent connects or sends, the cloud takes it, and the reply arrives.
    Exchange,
    Send,
    /// Several links deliver at once, among them some that their agents have given up.
    Deliver,
    Reply,
    BreakLink,
    PassTime,
    PutSide,
    KillAgent,
    CutPower,
    DamageSpool,
    FillDeviceDisk,
    StepClock,
    BackUpSpool,
    RestoreSpool,
    CloneDevice,
    CrashReplica,
    /// One replica's bundles change: a rollout, a lag, a rollback or a retirement.
    ChangeBundles,
    AnswerLate,
    ImpairStore,
    BackUpStore,
    RestoreStore,
    ExpireResults,
    /// The radio takes samples, and the air loses or repeats its frames.
    Sense,
    RebootRadio,
    /// Something that is no frame arrives.
    Garble,
    Publish,
    Relay,
}

/// The events that every history has, with how often they happen.
const TRAFFIC: [(Event, u32); 8] = [
    (Event::TakeSamples, 16),
    (Event::Exchange, 16),
    (Event::Send, 14),
    (Event::Deliver, 10),
    (Event::Reply, 6),
    (Event::BreakLink, 3),
    (Event::PassTime, 4),
    (Event::PutSide, 3),
];
/// Each history has a random half of these, so that some meet a fault many times.
const FAULTS: [&[(Event, u32)]; 13] = [
    &[(Event::KillAgent, 2), (Event::CutPower, 2)],
    &[(Event::DamageSpool, 1)],
    &[(Event::FillDeviceDisk, 2)],
    &[(Event::StepClock, 2)],
    &[(Event::BackUpSpool, 3), (Event::RestoreSpool, 2)],
    &[(Event::CloneDevice, 2)],
    &[(Event::CrashReplica, 2)],
    &[(Event::ChangeBundles, 8), (Event::AnswerLate, 2)],
    &[(Event::ImpairStore, 3)],
    &[(Event::BackUpStore, 2), (Event::RestoreStore, 2)],
    &[(Event::ExpireResults, 3)],
    &[(Event::Sense, 10), (Event::Relay, 6), (Event::RebootRadio, 1), (Event::Garble, 1)],
    &[(Event::Publish, 6), (Event::Relay, 6)],
];

/// A stream. The cloud's end lasts until its last batch has arrived, even if the agent has gone.
struct Link {
    agent: Option<usize>,
    replica: usize,
    session: Session,
    epoch: u64,
    /// The agent's clock less true time, as its hello reported it.
    reported_clock_error: i64,
    up: VecDeque<Batch>,
    down: VecDeque<Receipt>,
    failed: bool,
}

pub(super) struct World {
    seed: u64,
    rng: StdRng,
    weights: Vec<(Event, u32)>,
    history: Vec<Event>,
    started: Instant,
    model: Model,
    agents: Vec<Agent>,
    spool_backups: Vec<Image>,
    links: Vec<Link>,
    radio: Radio,
    /// The frames at the broker. It keeps each until the cloud has given a verdict.
    relayed: Vec<Arrival>,
    replicas: Vec<Replica>,
    store: Memory,
    store_backup: (Contents, Record),
    pub(super) metrics: Arc<Metrics>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let faults = FAULTS.into_iter().filter(|_| rng.random()).flatten().copied();
        let weights = TRAFFIC.into_iter().chain(faults).collect();
        let empty = |device| Image { state: State::new(device, 1), commits: Vec::new() };
        let spool_backups = vec![empty("pump"), empty("fan")];
        let agents =
            spool_backups.iter().map(|image| Agent::start(image.clone(), 0, &mut rng)).collect();
        let store = Memory::default();
        let metrics = Arc::default();
        let replica = || Replica::start(Bundles::new(catalog(&[0], &[])), &store, &metrics);
        Self {
            seed,
            rng,
            weights,
            history: Vec::new(),
            started: Instant::now(),
            model: Model::default(),
            agents,
            spool_backups,
            links: Vec::new(),
            radio: Radio::start(0, 0),
            relayed: Vec::new(),
            replicas: vec![replica(), replica()],
            store,
            store_backup: Default::default(),
            metrics,
        }
    }

    pub(super) fn samples(&self) -> u64 {
        self.model.samples.len() as u64
    }

    #[track_caller]
    fn hold(&self, promise: Result<(), String>) {
        if let Err(broken) = promise {
            panic!("seed {}: {broken}, after {:?}", self.seed, self.history);
        }
    }

    fn now(&self, agent: usize) -> Now {
        let elapsed = self.started.elapsed().as_millis() as i64;
        Now { instant: Instant::now(), clock: elapsed + self.agents[agent].clock_error }
    }

    fn link_of(&self, agent: usize) -> Option<usize> {
        self.links.iter().position(|link| link.agent == Some(agent))
    }

    pub(super) async fn step(&mut self) {
        let (event, _) =
            *self.weights.choose_weighted(&mut self.rng, |(_, weight)| *weight).unwrap();
        self.history.push(event);
        let agent = self.rng.random_range(0..self.agents.len());
        let replica = self.rng.random_range(0..self.replicas.len());
        match event {
            Event::TakeSamples => self.take_samples(agent),
            Event::Exchange => self.exchange(agent, replica).await,
            Event::Send => self.send(agent, replica).await,
            Event::Deliver => {
                let some: Vec<bool> =
                    self.links.iter().map(|_| self.rng.random_bool(0.7)).collect();
                self.deliver(&some).await;
            }
            Event::Reply => self.reply(agent),
            Event::BreakLink => self.disconnect(agent),
            Event::PassTime => advance(Duration::from_secs(self.rng.random_range(1..40))).await,
            Event::PutSide => self.put_side(replica).await,
            Event::KillAgent => self.restart(agent, self.agents[agent].disk.written.clone()),
            Event::CutPower => self.restart(agent, self.agents[agent].disk.synced.clone()),
            Event::DamageSpool => self.damage_spool(agent),
            Event::FillDeviceDisk => self.agents[agent].disk.full ^= true,
            Event::StepClock => {
                self.agents[agent].clock_error = self.rng.random_range(-2..3) * 500_000
            }
            Event::BackUpSpool => {
                self.spool_backups[agent] = self.agents[agent].disk.written.clone()
            }
            Event::RestoreSpool => self.restore_spool(agent),
            Event::CloneDevice => self.clone_device(agent),
            Event::CrashReplica => self.crash_replica(replica),
            Event::ChangeBundles => self.change_bundles(replica),
            Event::AnswerLate => {
                self.replicas[replica].parts.late_answers.catch_up().await.ok();
                self.replicas[replica].parts.frames.catch_up(&[]).await.ok();
            }
            Event::Sense => self.sense().await,
            Event::RebootRadio => self.radio.reboot(self.rng.random_range(0..BUNDLES.len())),
            Event::Garble => self.garble(),
            Event::Publish => self.publish(agent),
            Event::Relay => self.relay().await,
            Event::ImpairStore => {
                let conditions =
                    [Condition::Sound, Condition::Sound, Condition::Full, Condition::LosesReplies];
                self.store.server().condition = *conditions.choose(&mut self.rng).unwrap();
            }
            Event::BackUpStore => {
                self.store_backup = (self.store.server().backup(), self.model.record.clone());
            }
            Event::RestoreStore => self.restore_store().await,
            Event::ExpireResults => {
                let through = self.store.moment().unwrap().position;
                let expiry = Expiry { through, by_stamp_through: through, stamped_before: 0 };
                self.store.expire_results(expiry, through).unwrap();
            }
        }
        self.check();
    }

    fn check_new_results(&mut self) {
        let journal = std::mem::take(&mut self.store.server().journal);
        for result in journal {
            let promise = self.model.stored(&result);
            self.hold(promise);
        }
    }

    fn check(&mut self) {
        self.check_new_results();
        // Whether the agent runs on, is killed or loses power, nothing may be missing.
        let disks = || self.agents.iter().map(|agent| &agent.disk);
        let relayed: Vec<u8> = self.relayed.iter().flat_map(names).collect();
        let in_memory = disks().flat_map(|disk| disk.memory.waiting());
        self.hold(self.model.check_nothing_vanished(in_memory.chain(relayed.clone())));
        let synced = disks().flat_map(|disk| disk.synced.waiting());
        self.hold(self.model.check_nothing_vanished(synced.chain(relayed)));

        let queued: usize = self.replicas.iter().map(|one| one.parts.queue.held_bytes()).sum();
        let cached = self.metrics.cache_bytes.get() as u64;
        let deepest = disks().map(|disk| disk.state().depth()).max().unwrap_or(0);
        if queued > 0 || cached > CACHE_BYTES || deepest > SPOOL_SAMPLES {
            self.hold(Err(format!("promise 5: queue {queued}, cache {cached}, spool {deepest}")));
        }
    }

    fn take_samples(&mut self, agent: usize) {
        let count = self.rng.random_range(1..5);
        let time = self.now(agent).clock;
        let Agent { disk, boot, bundle, .. } = &mut self.agents[agent];
        if disk.full || self.model.samples.len() + count > 256 {
            return;
        }
        while disk.state().depth() + count as u64 > SPOOL_SAMPLES {
            let oldest = disk.memory.commits.remove(0);
            let waiting =
                oldest.samples("").filter(|one| disk.state().waiting.contains_key(&one.seq));
            self.model.destroyed.extend(waiting.map(|sample| sample.code[0]));
            disk.state_mut().drop_samples(oldest.seqs());
        }

        let origin = BUNDLES[*bundle].origin;
        let mut batch =
            Batch::new(origin, Codes { k: FEATURES, bytes: Vec::new() }, vec![time; count]);
        for _ in 0..count {
            let key = *KEYS.choose(&mut self.rng).unwrap();
            batch.codes.bytes.extend([self.model.samples.len() as u8, self.rng.random()]);
            batch.keys.push(key.to_owned());
            let device = disk.state().device.clone();
            self.model.samples.push(Taken { device, key, time, bundle: *bundle });
        }
        batch.boot = *boot;
        batch.first_seq = disk.state_mut().accept(count, origin).start;
        disk.memory.commits.push(Arc::new(batch));
        disk.save(Durability::Synced);
    }

    async fn connect(&mut self, number: usize, replica: usize) {
        let now = self.now(number);
        let agent = &mut self.agents[number];
        let hello =
            agent.sender.hello(agent.disk.state(), BUNDLES[agent.bundle].origin, FEATURES, now);
        match self.replicas[replica].parts.sessions.open(&hello).await {
            Ok((session, welcome)) => {
                agent.sender.welcomed(&mut agent.disk, &welcome, now);
                self.links.push(Link {
                    agent: Some(number),
                    replica,
                    session,
                    epoch: hello.source.epoch,
                    reported_clock_error: agent.clock_error,
                    up: VecDeque::new(),
                    down: VecDeque::new(),
                    failed: false,
                });
                self.tell_news(number);
            }
            Err(error) => {
                agent.sender.disconnected(&mut agent.disk);
                if let Error::UnknownBundle { current, .. } = error {
                    agent.rollout.hear(Some(current));
                }
            }
        }
    }

    fn tell_news(&mut self, agent: usize) {
        let Some(link) = self.link_of(agent) else { return };
        let Ok(news) = self.links[link].session.news() else { return self.disconnect(agent) };
        self.agents[agent].sender.hear(&news);
        self.agents[agent].rollout.hear(Some(news.current));
    }

    /// Fetches the current bundle if that is due, which sometimes fails.
    fn update(&mut self, number: usize) {
        let now = Instant::now();
        let agent = &mut self.agents[number];
        if agent.rollout.fetch_at(BUNDLES[agent.bundle].id(), now).is_none_or(|at| at > now) {
            return;
        }
        if self.rng.random_bool(0.2) {
            return agent.rollout.failed(now);
        }
        agent.bundle = number_of(agent.rollout.current().unwrap());
        agent.rollout.switched();
        self.disconnect(number);
    }

    async fn send(&mut self, number: usize, replica: usize) {
        self.update(number);
        if self.link_of(number).is_none() {
            self.connect(number, replica).await;
        }
        while let Some(link) = self.link_of(number) {
            let now = self.now(number);
            let agent = &mut self.agents[number];
            match agent.sender.next(&mut agent.disk, false, now).unwrap() {
                Step::Send(batch) => {
                    agent.sender.spend(batch.codes.bytes.len(), now.instant);
                    let link = &mut self.links[link];
                    link.up.push_back(batch);
                    if agent.clock_error.abs_diff(link.reported_clock_error) > CLOCK_TOLERANCE {
                        self.hold(Err("promise 3: a step of the clock was not reported".into()));
                    }
                }
                Step::Wait(_) => break,
                Step::Reopen | Step::TimedOut => self.disconnect(number),
            }
        }
    }

    /// Gives the cloud the next batch of each chosen link, all at once.
    async fn deliver(&mut self, chosen: &[bool]) {
        let links =
            self.links.iter_mut().enumerate().filter(|(at, link)| chosen[*at] && !link.failed);
        let mut due: Vec<_> =
            links.filter_map(|(at, link)| Some((at, link.up.pop_front()?, link))).collect();
        due.shuffle(&mut self.rng);
        let taking = due.into_iter().map(async |(at, batch, link)| {
            let receipt = link.session.take(batch.clone(), None, Instant::now()).await;
            (at, batch, receipt)
        });
        let taken = join_all(taking).await;
        self.check_new_results();
        for (at, batch, receipt) in taken {
            match receipt {
                Ok(receipt) => {
                    self.hold(self.model.acknowledged(&batch, self.links[at].epoch, &receipt));
                    self.links[at].down.push_back(receipt);
                }
                Err(_) => self.links[at].failed = true,
            }
        }
        self.links.retain(|link| link.agent.is_some() || !(link.failed || link.up.is_empty()));
    }

    fn reply(&mut self, number: usize) {
        let Some(link) = self.link_of(number) else { return };
        let agent = &mut self.agents[number];
        match self.links[link].down.pop_front() {
            Some(receipt) => {
                drop(agent.sender.acknowledged(&mut agent.disk, &receipt, Instant::now()))
            }
            None if self.links[link].failed => self.disconnect(number),
            None => self.tell_news(number),
        }
    }

    async fn exchange(&mut self, agent: usize, replica: usize) {
        self.send(agent, replica).await;
        while let Some(link) = self.link_of(agent) {
            let idle = self.links[link].up.is_empty() && self.links[link].down.is_empty();
            let only: Vec<bool> = (0..self.links.len()).map(|at| at == link).collect();
            self.deliver(&only).await;
            self.reply(agent);
            if idle {
                break;
            }
        }
    }

    /// The agent gives up its link. Replies on their way are lost, and batches may still arrive.
    fn disconnect(&mut self, number: usize) {
        if let Some(link) = self.link_of(number) {
            self.links[link].agent = None;
        }
        let agent = &mut self.agents[number];
        agent.sender.disconnected(&mut agent.disk);
        self.links.retain(|link| link.agent.is_some() || !link.up.is_empty());
    }

    fn restart(&mut self, agent: usize, image: Image) {
        self.disconnect(agent);
        self.agents[agent] = Agent::start(image, self.agents[agent].bundle, &mut self.rng);
    }

    fn damage_spool(&mut self, agent: usize) {
        let mut image = self.agents[agent].disk.written.clone();
        if !image.commits.is_empty() {
            let commit = image.commits.remove(self.rng.random_range(0..image.commits.len()));
            self.model.destroyed.extend(commit.samples("").map(|sample| sample.code[0]));
            self.restart(agent, image);
        }
    }

    /// What waited only in the spool that is overwritten is gone, and nothing can know of it.
    fn restore_spool(&mut self, agent: usize) {
        let disk = &self.agents[agent].disk;
        self.model.destroyed.extend(disk.memory.waiting());
        self.model.copied.insert(disk.state().device.clone());
        self.restart(agent, self.spool_backups[agent].clone());
    }

    fn clone_device(&mut self, original: usize) {
        if self.agents.len() < MOST_AGENTS {
            let image = self.agents[original].disk.written.clone();
            self.model.copied.insert(image.state.device.clone());
            self.spool_backups.push(image.clone());
            self.agents.push(Agent::start(image, self.agents[original].bundle, &mut self.rng));
        }
    }

    fn crash_replica(&mut self, replica: usize) {
        for link in self.links.iter_mut().filter(|link| link.replica == replica) {
            link.failed = true;
        }
        let bundles = self.replicas[replica].bundles.clone();
        self.replicas[replica] = Replica::start(bundles, &self.store, &self.metrics);
    }

    fn change_bundles(&mut self, replica: usize) {
        let mut numbers = [0, 1, 2, 3];
        numbers.shuffle(&mut self.rng);
        let (served, absent) = numbers.split_at(self.rng.random_range(1..4));
        let retired = if self.rng.random_bool(0.3) { absent } else { &[] };
        self.model.retired.extend(retired);
        self.replicas[replica].bundles.publish(catalog(served, retired));
    }

    async fn put_side(&mut self, replica: usize) {
        let key =
            if self.rng.random_bool(0.2) { RADIO } else { KEYS.choose(&mut self.rng).unwrap() };
        let time =
            self.started.elapsed().as_millis() as i64 + self.rng.random_range(-40..10) * 1000;
        let value: u32 = self.rng.random_range(0..100);
        let row =
            SideRow { key: key.into(), time: Some(time), json: format!("{{\"s\": {value}}}") };
        let replica = &self.replicas[replica];
        replica.parts.side_rows.put(vec![row], replica.bundles.catalog()).await.ok();
        if self.store.server().condition != Condition::Full {
            self.model.record.side.insert((key, time), value);
        }
        advance(FRESHNESS).await;
    }

    async fn restore_store(&mut self) {
        let (contents, record) = self.store_backup.clone();
        let undone =
            self.model.record.results.keys().filter(|name| !record.results.contains_key(name));
        self.model.destroyed.extend(undone.chain(self.model.record.held.difference(&record.held)));
        self.model.record = record;
        self.store.server().restore(contents);
        advance(FRESHNESS).await;
    }

    /// Ends every fault. Then each spool must drain, and each loss must have been counted.
    pub(super) async fn heal(&mut self) {
        self.store.server().condition = Condition::Sound;
        for replica in &self.replicas {
            replica.bundles.publish(catalog(&[0, 1, 2, 3], &[]));
        }
        self.heal_frames().await;
        for agent in 0..self.agents.len() {
            self.agents[agent].disk.full = false;
            self.disconnect(agent);
            for round in 0.. {
                self.exchange(agent, 0).await;
                self.check();
                if self.link_of(agent).is_some()
                    && self.agents[agent].disk.state().waiting.is_empty()
                {
                    break;
                }
                if round == 200 {
                    self.hold(Err(format!("the spool of the agent {agent} never drains")));
                }
                advance(Duration::from_secs(25)).await;
            }
            self.disconnect(agent);
        }
        self.replicas[0].parts.late_answers.catch_up().await.unwrap();
        self.check();

        let page =
            self.store.page(&PageQuery { limit: usize::MAX, ..PageQuery::default() }).unwrap();
        if page.results.iter().any(|(result, _)| result.answer.basis == Basis::Rejected) {
            self.hold(Err("a sample is still rejected, though its bundle is served".into()));
        }
        for Agent { disk, .. } in &self.agents {
            let state = disk.state();
            self.hold(self.model.check_counted(&state.device, state.dropped + state.lost));
        }
    }
}
