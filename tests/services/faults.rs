//! Promises 1 and 2 under a seeded series of faults.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use serde_json::Value;

use crate::{
    postgres::{Pair, Postgres},
    redis::Redis,
    relay::{Harm, Relay},
    support::{Process, Scratch, Server, edge, field, until},
};

/// A sample takes more than this on the wire: 2 bytes of code, its key and its time.
const LEAST_BYTES: usize = 10;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Link(Harm),
    KillEdge,
    /// SIGTERM.
    StopEdge,
    StopCloud,
    KillCloud,
    EdgeDiskFull,
    /// The cloud's disk is full, or its store's server is killed, and is started again or replaced by its standby.
    StoreFails,
    TruncateSpool,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    File,
    /// A FIFO that stays open, as under systemd. What has left it cannot be read again, so the
    /// promises cover a stop, but neither a kill nor damage.
    Pipe,
}

enum Store {
    Sqlite,
    Redis(Redis),
    Postgres(Postgres),
    Standby(Box<Pair>),
}

impl Store {
    fn flag(&self) -> String {
        match self {
            Self::Sqlite => String::new(),
            Self::Redis(redis) => redis.flag(),
            Self::Postgres(postgres) => postgres.flag(),
            Self::Standby(pair) => pair.flag(),
        }
    }
}

struct System {
    input: Input,
    edge: Process,
    clouds: Vec<Server>,
    relay: Relay,
    store: Store,
    /// Counted by clouds that have been killed since.
    replays: f64,
    scratch: Scratch,
}

fn agent(relay: &Relay, input: &str) -> String {
    edge(
        &relay.url,
        &format!("--input {input} --key id --bytes 2 --ack-timeout 2s --spool-max 200KiB"),
    )
}

impl Input {
    fn path(self) -> &'static str {
        if self == Self::File { "samples.csv" } else { "samples.fifo" }
    }
}

impl System {
    fn aim_relay(&self) {
        self.relay.point_at(&self.clouds.iter().map(Server::address).collect::<Vec<_>>());
    }

    fn start_edge(&mut self) {
        self.edge = self.scratch.spawn(&agent(&self.relay, self.input.path()));
    }

    fn inject(&mut self, fault: Fault, rng: &mut StdRng) {
        let (replica, outage) = (
            rng.random_range(0..self.clouds.len()),
            Duration::from_millis(rng.random_range(50..500)),
        );
        match (fault, &mut self.store) {
            (Fault::Link(harm), _) => self.relay.harm(harm),
            (Fault::StopEdge, _) => {
                until("the edge is past its start", || self.edge.catches_sigterm());
                self.edge.stop().unfinished();
                self.start_edge();
            }
            (Fault::KillCloud | Fault::StopCloud, _) => {
                self.replays += self.clouds[replica].metric("duplicates_total");
                if matches!(fault, Fault::StopCloud) {
                    self.clouds[replica].process.stop().ok();
                }
                self.clouds[replica].process.kill();
                self.clouds[replica] = self.scratch.cloud(&self.store.flag());
                self.aim_relay();
            }
            (Fault::StoreFails, Store::Standby(pair)) => pair.fail_over(),
            (Fault::StoreFails, Store::Postgres(postgres)) => {
                postgres.kill();
                sleep(outage);
                postgres.restart();
            }
            (Fault::StoreFails, Store::Redis(redis)) => {
                redis.process.kill();
                sleep(outage);
                redis.restart(&self.scratch);
            }
            (Fault::EdgeDiskFull | Fault::StoreFails, _) => {
                let process = if matches!(fault, Fault::StoreFails) {
                    &self.clouds[replica].process
                } else {
                    &self.edge
                };
                process.limit_files(Some(rng.random_range(0..8192)));
                sleep(outage);
                process.limit_files(None);
            }
            (Fault::KillEdge | Fault::TruncateSpool, _) => {
                self.edge.kill();
                let file = self
                    .scratch
                    .path(["spool/spool.db", "spool/spool.db-wal"][rng.random_range(0..2)]);
                let share: f64 = rng.random();
                if let (Fault::TruncateSpool, Ok(file)) =
                    (fault, std::fs::File::options().write(true).open(file))
                {
                    file.set_len((share * file.metadata().unwrap().len() as f64) as u64).unwrap();
                }
                self.start_edge();
            }
        }
    }

    /// The relay lets through too little for the edge to finish, so every fault meets traffic.
    fn suffer(&mut self, samples: usize, count: usize) {
        let rng = &mut StdRng::seed_from_u64(samples as u64);
        let links = [Harm::Reset, Harm::BlackHole, Harm::LoseReplies, Harm::Delay].map(Fault::Link);
        let others = [
            Fault::StopEdge,
            Fault::KillCloud,
            Fault::StopCloud,
            Fault::EdgeDiskFull,
            Fault::StoreFails,
        ];
        let abrupt = match self.input {
            Input::File => [Fault::KillEdge, Fault::TruncateSpool],
            Input::Pipe => [Fault::StopEdge; 2],
        };
        let all = links.into_iter().chain(others).chain(abrupt);
        let mut faults: Vec<Fault> = all.cycle().take(count).collect();
        faults.shuffle(rng);
        let round = samples * LEAST_BYTES / count;
        for fault in faults {
            let left = rng.random_range(round / 2..round);
            self.relay.state().allowance = Some(round);
            until("traffic", || {
                self.relay.state().allowance <= Some(left) || !self.edge.is_running()
            });
            assert!(self.edge.is_running(), "the edge ended before {fault:?}");
            self.inject(fault, rng);
            until("more traffic", || {
                self.relay.state().allowance == Some(0) || !self.edge.is_running()
            });
        }
        self.relay.state().allowance = None;
    }
}

/// `start` gives no store if its server is not installed.
fn run(samples: usize, faults: usize, start: fn(&Scratch) -> Option<Store>, input: Input) {
    let scratch = Scratch::with_bundles();
    let Some(store) = start(&scratch) else { return };
    scratch.write_samples("samples.csv", samples);
    let expected = scratch.ok("predict model test.csv --key id --bytes 2").lines();
    let replicas = if matches!(store, Store::Sqlite) { 1 } else { 2 };
    let clouds = (0..replicas).map(|_| scratch.loaded_cloud(&store.flag())).collect();
    let relay = Relay::new(&[]);
    relay.state().allowance = Some(0);
    let _writer = (input == Input::Pipe).then(|| {
        scratch.write_lines("samples.jsonl", scratch.rows(2000).iter().cycle().take(samples));
        scratch.shell("mkfifo samples.fifo").ok();
        let write_and_stay = "exec 3<> samples.fifo; cat samples.jsonl >&3; exec sleep 3600";
        Process::spawn(scratch.script(write_and_stay))
    });
    let edge = scratch.spawn(&agent(&relay, input.path()));
    let mut system = System { input, edge, clouds, relay, store, replays: 0.0, scratch };
    system.aim_relay();

    system.suffer(samples, faults);
    if input == Input::Pipe {
        until("every line is sent", || {
            let status = system.scratch.status("spool");
            status["accepted"] == samples && status["depth"] == 0
        });
        system.edge.stop().ok();
    } else {
        system.edge.finish().ok();
    }

    let System { scratch, clouds, relay, replays, .. } = &system;
    let stored = scratch.ok(&format!("results --cloud {}", clouds[0].url)).out;
    let mut results_of = vec![0; samples];
    let mut epoch = None;
    for line in stored.lines() {
        let result: Value = serde_json::from_str(line).unwrap();
        assert_eq!(&result["epoch"], epoch.get_or_insert(result["epoch"].clone()));
        let seq = result["seq"].as_u64().unwrap() as usize;
        for name in ["key", "label", "basis", "k"] {
            assert_eq!(result[name], expected[seq % expected.len()][name], "{line}");
        }
        results_of[seq] += 1;
    }
    assert_eq!(results_of.iter().position(|&count| count != 1), None);
    let replays =
        replays + clouds.iter().map(|cloud| cloud.metric("duplicates_total")).sum::<f64>();
    assert!(replays > 0.0, "no sample was sent twice, so the faults proved nothing");
    let status = scratch.ok("edge --spool spool --status").json();
    assert_eq!([&status["depth"], &status["lost"], &status["dropped"]], [0, 0, 0]);

    let mut fresh = scratch.spawn(&agent(relay, "-"));
    fresh.send(&scratch.rows(1)[0]);
    assert_eq!(field(&fresh.lines(1), "seq"), [samples.to_string()]);
    println!(
        "{samples} samples, {faults} faults, {replays} samples sent again, 0 lost, 0 duplicated"
    );
}

#[test]
fn every_sample_has_one_result_on_sqlite() {
    run(100_000, 22, |_| Some(Store::Sqlite), Input::File);
}

#[test]
fn every_sample_has_one_result_with_two_replicas_on_redis() {
    run(100_000, 22, |scratch| Redis::start(scratch).map(Store::Redis), Input::File);
}

#[test]
fn every_sample_has_one_result_with_two_replicas_on_postgres() {
    run(100_000, 22, |_| Postgres::start().map(Store::Postgres), Input::File);
}

#[test]
fn every_sample_has_one_result_through_failovers_to_a_synchronous_standby() {
    run(100_000, 22, |_| Pair::start().map(Box::new).map(Store::Standby), Input::File);
}

#[test]
fn every_line_of_a_live_pipe_has_one_result() {
    run(100_000, 22, |_| Some(Store::Sqlite), Input::Pipe);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_samples_survive_200_faults_on_sqlite() {
    run(1_000_000, 200, |_| Some(Store::Sqlite), Input::File);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_samples_survive_200_faults_from_a_pipe_on_redis() {
    run(1_000_000, 200, |scratch| Redis::start(scratch).map(Store::Redis), Input::Pipe);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_samples_survive_200_faults_on_postgres_with_a_standby() {
    run(1_000_000, 200, |_| Pair::start().map(Box::new).map(Store::Standby), Input::File);
}
