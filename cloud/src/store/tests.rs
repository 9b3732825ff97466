//! One suite, run against SQLite and against a real Redis server.

use std::process::{Child, Command, Stdio};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use sidewire_data::Time;
use sidewire_proto::{Samples, v1::Answers};

use super::*;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn with_each_store(test: impl Fn(&mut dyn Store, &Address)) {
    let directory = tempfile::tempdir().unwrap();
    let sqlite = Address::open(directory.path().join("store.db").to_str().unwrap(), "").unwrap();
    test(&mut *sqlite.connect().unwrap(), &sqlite);

    let socket = directory.path().join("redis.sock");
    let start = |program| {
        Command::new(program)
            .args(["--port", "0", "--unixsocket"])
            .arg(&socket)
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
    };
    let Ok(_server) = start("redis-server").or_else(|_| start("valkey-server")).map(Server) else {
        assert!(std::env::var_os("SIDEWIRE_TEST_ALL").is_none(), "redis-server is not installed");
        return eprintln!("skipped on Redis: redis-server is not installed");
    };
    let redis = Address::open(&format!("unix://{}", socket.display()), "test").unwrap();
    let mut store = redis.connect().unwrap();
    assert!((0..500).any(|_| {
        store
            .probe()
            .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(20)))
            .is_ok()
    }));
    test(&mut *store, &redis);
}

fn run(device: &str, epoch: u64, seqs: Range<u64>, label: u32) -> Run {
    let (count, first_seq) = (seqs.clone().count(), seqs.start);
    Run {
        source: Source { device: device.into(), epoch },
        usual_key: "'; DROP TABLE runs; --".into(),
        samples: Samples {
            first_seq,
            bundle: u64::MAX,
            k: 2,
            codes: vec![7; count],
            times: seqs.map(|seq| 10 * seq as i64).collect(),
            keys: vec![],
        },
        answers: Answers {
            first_seq,
            k: 2,
            bases: vec![1; count],
            labels: vec![label; count],
            confidences: vec![0.7; count],
            probabilities: [0.3, 0.7].repeat(count),
            reason: String::new(),
        },
        labels: ["a \"b\"".to_owned(), "é".to_owned()].into(),
    }
}

fn all(store: &mut dyn Store, mut request: ListResultsRequest) -> Vec<StoredResult> {
    let mut results = Vec::new();
    loop {
        request.limit = 3;
        let page = store.page(&request).unwrap();
        results.extend(page.results);
        request.cursor = page.cursor;
        if page.end {
            return results;
        }
    }
}

fn side(key: &str, time: Option<i64>, json: impl ToString) -> SideRow {
    SideRow { key: key.into(), time, json: json.to_string() }
}

#[test]
fn a_resent_sample_keeps_its_first_result() {
    with_each_store(|store, _| {
        let marks = store
            .append(&[run("d", 1, 0..4, 0), run("e", 1, 0..2, 0), run("d", 1, 2..6, 1)])
            .unwrap();
        assert_eq!(marks, [0, 0, 4]);
        assert_eq!(
            store
                .append(&[run("d", 1, 0..6, 1), run("d", 2, 0..1, 1), run("d", 1, 9..10, 1)])
                .unwrap(),
            [6, 0, 6]
        );
        let source = Source { device: "d".into(), epoch: 1 };
        assert_eq!(store.next_seq(&source).unwrap(), 10);
        let stored: Vec<_> = store
            .stored(&source, 3..8)
            .unwrap()
            .iter()
            .map(|result| (result.seq, result.label_index))
            .collect();
        assert_eq!(stored, [(3, 0), (4, 1), (5, 1)]);
        assert_eq!(all(store, Default::default()).len(), 10);
    });
}

#[test]
fn results_come_back_whole_by_page_device_time_and_cursor() {
    with_each_store(|store, _| {
        let big = (1 << 53) - 2;
        store
            .append(&[run("d", big, 0..7, 1), run("e", 1, 0..5, 0), run("d", big, 7..8, 0)])
            .unwrap();
        let whole = all(store, ListResultsRequest { probabilities: true, ..Default::default() });
        assert_eq!(
            StoredResult { cursor: String::new(), ..whole[4].clone() },
            run("d", big, 0..7, 1).result(4, true)
        );
        let filter = ListResultsRequest {
            device: "d".into(),
            since: Some(30),
            until: Some(71),
            ..Default::default()
        };
        assert_eq!(
            all(store, filter).iter().map(|result| result.seq).collect::<Vec<_>>(),
            [3, 4, 5, 6, 7]
        );
        let rest = ListResultsRequest {
            cursor: whole[4].cursor.clone(),
            probabilities: true,
            ..Default::default()
        };
        assert_eq!(all(store, rest), whole[5..]);
    });
}

#[test]
fn the_as_of_join_matches_a_naive_model_in_any_order_of_arrival() {
    with_each_store(|store, _| {
        let (mut rng, mut written) = (StdRng::seed_from_u64(1), Vec::new());
        for number in 0..300 {
            let keys = ["007", "7", "a b", "{x}", "never"];
            let time = rng.random_bool(0.9).then(|| rng.random_range(-30..30));
            written.push(side(keys[rng.random_range(0..4)], time, number % 7));
            store.put_side(&written[number..]).unwrap();
            let (key, now) = (keys[rng.random_range(0..5)], rng.random_range(-35..35));
            let own = || written.iter().filter(|row| row.key == key);
            let latest = own().filter(|row| row.time <= Some(now)).max_by_key(|row| row.time);
            let expected = Found {
                json: latest.map(|row| row.json.clone()),
                from: latest.and_then(|row| row.time).unwrap_or(ALWAYS),
                until: own()
                    .filter_map(|row| row.time)
                    .filter(|&time| time > now)
                    .min()
                    .unwrap_or(i64::MAX),
            };
            assert_eq!(store.as_of(&[(key, now)]).unwrap(), [expected]);
        }
    });
}

#[test]
fn retention_keeps_the_side_row_in_force_and_the_deduplication() {
    with_each_store(|store, _| {
        store
            .put_side(&[
                side("k", None, 0),
                side("k", Some(10), 1),
                side("k", Some(20), 2),
                side("k", Some(40), 3),
                side("j", None, 4),
            ])
            .unwrap();
        let mut from = Some(String::new());
        while let Some(start) = from {
            from = store.expire_side(30, &start).unwrap();
        }
        let found = store.as_of(&[("k", 15), ("k", 30), ("k", 40), ("j", 0)]).unwrap();
        assert_eq!(
            found.iter().map(|found| found.json.as_deref()).collect::<Vec<_>>(),
            [None, Some("2"), Some("3"), Some("4")]
        );

        store.append(&[run("d", 1, 0..4, 0)]).unwrap();
        for (offset, left) in [(-60_000, 4), (60_000, 0)] {
            while store.expire_results(Time::now().millis() + offset).unwrap() {}
            assert_eq!(all(store, Default::default()).len(), left);
        }
        store.append(&[run("d", 1, 0..5, 0)]).unwrap();
        assert_eq!(all(store, Default::default()).len(), 1);
    });
}

#[test]
fn a_shared_store_tells_a_replica_of_anothers_writes() {
    with_each_store(|store, address| {
        let seen = store.changes(None).unwrap().version;
        address.connect().unwrap().put_side(&[side("k", None, 0)]).unwrap();
        let expected =
            if matches!(address, Address::Redis(..)) { vec!["k".to_owned()] } else { vec![] };
        assert_eq!(store.changes(Some(seen)).unwrap().keys, Some(expected));
    });
}
