//! One suite, run against SQLite, real PostgreSQL and Redis servers, and the simulation's store.

use std::{
    net::TcpListener,
    ops::Range,
    process::{Child, Command, Stdio},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rustix::process::{Pid, Signal, kill_process};
use sidewire_model::{Basis, BundleId, Posterior, SensorSet, Suspect};
use sidewire_service::delivery::{Answer, Answers, Batch, BootId, Codes, Origin, Source};

use super::{
    ALWAYS, Address, Admission, Arrival, Expiry, Kept, Ledger, MissingCount, PageQuery, Position,
    Run, Score, Shelf, SideExpiry, SideRow, Store, StoredResult, Swap, Truth,
    contract::{Found, HELD_A_READ, MOST_HELD},
    memory::Memory,
    place_before,
    run::KEPT_LABELS,
};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // Unlike a kill, it frees PostgreSQL's shared memory.
        kill_process(Pid::from_child(&self.0), Signal::INT).ok();
        self.0.wait().unwrap();
    }
}

/// Waits for the server to start.
fn open_server(url: &str, name: &str) -> Address {
    // A name that a careless pattern would take for a glob, or careless SQL for its end.
    let address = Address::open(url, &format!("{name}[*\";"), None).unwrap();
    let mut store = address.connect().unwrap();
    let pause = |_: &_| std::thread::sleep(Duration::from_millis(20));
    assert!((0..3000).any(|_| store.probe().inspect_err(pause).is_ok()), "{:?}", store.probe());
    address
}

fn skip(program: &str) {
    assert!(std::env::var_os("SIDEWIRE_TEST_ALL").is_none(), "{program} is not installed");
    eprintln!("skipped in part: {program} is not installed");
}

/// Gives `test` a way to open new, empty stores of each real kind.
fn with_each_kind(test: impl Fn(&dyn Fn(&str) -> Address)) {
    let directory = tempfile::tempdir().unwrap();
    test(&|name| Address::open(directory.path().join(name).to_str().unwrap(), "", None).unwrap());
    on_redis(&test);
    on_postgres(&test);
}

fn on_postgres(test: impl Fn(&dyn Fn(&str) -> Address)) {
    if Command::new("pg_basebackup").arg("--version").output().is_err() {
        return skip("PostgreSQL");
    }
    let directory = tempfile::tempdir().unwrap();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/support/postgres.sh"));
    command.arg(directory.path()).arg(port.to_string()).stderr(Stdio::null());
    let _server = Server(command.spawn().unwrap());
    test(&|name| open_server(&format!("postgres://sidewire@127.0.0.1:{port}/postgres"), name));
}

fn on_redis(test: impl Fn(&dyn Fn(&str) -> Address)) {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("redis.sock");
    let start = |program| {
        Command::new(program)
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
    };
    let Ok(_server) = start("redis-server").or_else(|_| start("valkey-server")).map(Server) else {
        return skip("redis-server");
    };
    test(&|name| open_server(&format!("unix://{}", socket.display()), name));
}

fn with_each_store(test: impl Fn(&mut dyn Store)) {
    test(&mut Memory::default());
    with_each_kind(|open| test(&mut *open("store").connect().unwrap()));
}

fn source(device: &str, epoch: u64) -> Source {
    Source { device: device.into(), epoch }
}

fn run_with(source: Source, seqs: Range<u64>, posterior: &Posterior) -> Run {
    let count = seqs.clone().count();
    let times = seqs.clone().map(|seq| 10 * seq as i64).collect();
    let codes = Codes { k: 2, bytes: vec![7; count] };
    let batch = Batch {
        first_seq: seqs.start,
        boot: BootId(5),
        suspects: vec![Some(Suspect::Missing); count],
        ..Batch::new(Origin::from_numbers(u64::MAX, 3), codes, times)
    };
    let labels = (0..posterior.0.len()).map(|label| format!("é \"{label}\"")).collect();
    let mut answers = Answers::new(seqs.start, 2, BundleId(9), labels);
    let (label, confidence) = posterior.best();
    let answer = Answer {
        basis: Basis::Both,
        label: label as u32,
        confidence,
        estimate: None,
        side_time: Some(-4),
        sensors: SensorSet::from_bits(0b101),
    };
    answers.sensors = ["a", "b", "é"].map(str::to_owned).into();
    answers.each = vec![answer; count];
    answers.probabilities = posterior.0.repeat(count);
    let usual_key = "'; DROP TABLE runs; --".into();
    Run { source, usual_key, batch, answers, awaits_bundle: false, follows: None }
}

fn run(device: &str, epoch: u64, seqs: Range<u64>) -> Run {
    run_with(source(device, epoch), seqs, &Posterior(vec![0.3, 0.7]))
}

fn list(store: &mut dyn Store, mut query: PageQuery) -> Vec<(StoredResult, String)> {
    let mut results = Vec::new();
    query.limit = 3;
    loop {
        let page = store.page(&query).unwrap();
        results.extend(page.results);
        query.cursor = page.cursor;
        if page.end {
            return results;
        }
    }
}

fn seqs_in(store: &mut dyn Store, query: PageQuery) -> Vec<u64> {
    list(store, query).iter().map(|(result, _)| result.id.seq).collect()
}

fn side(key: &str, time: Option<i64>, json: impl ToString) -> SideRow {
    SideRow { key: key.into(), time, json: json.to_string() }
}

fn expire(store: &mut dyn Store, expiry: Expiry) {
    let mut next = Some(Position::default());
    while let Some(from) = next {
        next = store.expire_results(expiry, from).unwrap();
    }
}

#[test]
fn a_run_is_stored_only_if_all_its_numbers_are_free_whatever_the_order() {
    use Admission::{Forgotten, New, Overlaps};
    with_each_store(|store| {
        let after_a_loss = Run { follows: Some(7), ..run("d", 1, 20..21) };
        let runs = [
            run("d", 1, 9..12),
            run("e", 1, 0..2),
            run("d", 1, 0..4),
            run("d", 1, 2..6),
            run("d", 2, 2..3),
            after_a_loss,
        ];
        let with_gaps = |before, after| New(MissingCount { before, after });
        let whole = with_gaps(0, 0);
        let expected = [whole, whole, with_gaps(0, 5), Overlaps, whole, Forgotten];
        assert_eq!(store.append(&runs).unwrap(), expected);

        let ledger = store.ledger(&source("d", 1)).unwrap();
        assert_eq!(ledger.free(&(0..14)), [4..9, 12..14]);
        let stored = store.stored(&source("d", 1), 3..11).unwrap();
        let mut seqs: Vec<u64> = stored.iter().map(|result| result.id.seq).collect();
        seqs.sort_unstable();
        assert_eq!(seqs, [3, 9, 10]);
        assert_eq!(list(store, PageQuery::default()).len(), 10);

        let later = [run("d", 1, 5..7), run("d", 1, 20..21)];
        assert_eq!(store.append(&later).unwrap(), [with_gaps(5, 3), with_gaps(3, 11)]);
    });
}

#[test]
fn a_note_changes_only_from_the_value_that_was_read() {
    with_each_store(|store| {
        let name = "track é'\0 ";
        let swap =
            |old: &[u8], new: &[u8]| Swap { name: name.into(), old: old.into(), new: new.into() };
        let swaps = [swap(b"", b"\xff\0"), swap(b"", b"late"), swap(b"\xff\0", b"\0next")];
        assert_eq!(store.swap_notes(&swaps).unwrap(), [true, false, true]);
        assert_eq!(store.note(name).unwrap(), b"\0next");
        assert_eq!(store.note("track").unwrap(), b"");
    });
}

#[test]
fn frames_are_held_by_tag_and_in_order_until_they_are_released_or_pushed_out() {
    const LONG_TAG: u64 = 0x1_ffff_ffff;
    let arrival = |time: u64| Arrival {
        device: "é".into(),
        bytes: vec![0, 255],
        time: time as i64 - 9,
        is_timed: true,
    };
    with_each_store(|store| {
        let frames: Vec<_> = (0..24).map(|time| (LONG_TAG - time % 2, arrival(time))).collect();
        assert_eq!(store.hold(&frames).unwrap(), 0);
        let held = store.held(LONG_TAG).unwrap();
        let arrivals: Vec<Arrival> = held.iter().map(|frame| frame.arrival.clone()).collect();
        assert_eq!(arrivals, Vec::from_iter((0..24).step_by(2).map(arrival)));

        store.release(&[held[0].id, held[11].id]).unwrap();
        assert_eq!(store.held(LONG_TAG).unwrap(), held[1..11]);
        let flood = vec![(7, arrival(0)); MOST_HELD as usize / 10];
        assert_eq!((0..10).map(|_| store.hold(&flood).unwrap()).sum::<u64>(), 22);
        assert_eq!(
            (store.held(LONG_TAG).unwrap().len(), store.held(7).unwrap().len()),
            (0, HELD_A_READ)
        );
    });
}

#[test]
fn a_ledger_survives_its_bytes_and_past_its_limits_only_doubts() {
    let mut seqs: Vec<u64> = (0..6000).map(|number| 2 * number).collect();
    seqs[5000..].shuffle(&mut StdRng::seed_from_u64(1));
    let mut ledger = Ledger::default();
    for &seq in &seqs {
        let mut one = run("d", 1, seq..seq + 1);
        one.batch.boot = BootId::UNKNOWN;
        assert!(ledger.admit(&one).is_new());
    }
    assert_eq!(Ledger::read(&ledger.to_bytes(), ledger.next_seq()).unwrap(), ledger);
    assert!(ledger.to_bytes().len() < 10_000 && seqs.iter().all(|&seq| ledger.is_taken(seq)));

    let vouched = |seq| {
        let batch = run("d", 1, seq..seq + 1).batch;
        ledger.is_taken(seq) && ledger.vouches_for(batch.sample(0, ""), BootId::UNKNOWN, 0)
    };
    assert!(vouched(11_998) && (0..6000).all(|number| !vouched(2 * number + 1)));
}

#[test]
fn results_come_back_whole_by_page_device_time_and_cursor() {
    with_each_store(|store| {
        let big = (1 << 53) - 2;
        store.append(&[run("d", big, 0..7), run("e", 1, 0..5), run("d", big, 7..8)]).unwrap();
        let everything = PageQuery { probabilities: true, ..PageQuery::default() };
        let whole = list(store, everything.clone());
        let (fifth, cursor) = whole[4].clone();
        assert_eq!(fifth, run("d", big, 0..7).whole_result(4));
        assert_eq!(list(store, PageQuery { cursor, ..everything }), whole[5..]);

        let (since, until) = (Some(30), Some(71));
        let filter = PageQuery { device: "d".into(), since, until, ..PageQuery::default() };
        assert_eq!(seqs_in(store, filter), [3, 4, 5, 6, 7]);
    });
}

#[test]
fn a_result_among_many_labels_keeps_the_most_probable() {
    with_each_store(|store| {
        let posterior = Posterior((0..4096).map(|label| (label * 7 % 4096) as f32).collect());
        store.append(&[run_with(source("d", 1), 0..2, &posterior)]).unwrap();
        let kept = &store.stored(&source("d", 1), 1..2).unwrap()[0].probabilities;
        assert_eq!(kept.len(), KEPT_LABELS);
        for (label, probability) in kept {
            let label: usize = label.trim_matches(['é', ' ', '"']).parse().unwrap();
            assert!(
                *probability == posterior.0[label] && *probability >= (4096 - KEPT_LABELS) as f32
            );
        }
    });
}

#[test]
fn a_cursor_from_another_store_is_refused_by_name() {
    with_each_kind(|open| {
        let [mut first, mut second] = ["first", "second"].map(|name| open(name).connect().unwrap());
        for store in [&mut first, &mut second] {
            store.append(&[run("d", 1, 0..4), run("d", 1, 4..8)]).unwrap();
        }
        let (_, cursor) = list(&mut *first, PageQuery::default()).remove(2);
        let refusal =
            second.page(&PageQuery { cursor, limit: 1, ..PageQuery::default() }).unwrap_err();
        assert!(refusal.to_string().contains("from another history"), "{refusal}");
    });
}

#[test]
fn a_late_answer_replaces_its_rejection_once_and_reaches_a_follower() {
    with_each_store(|store| {
        let mut rejected = Run { awaits_bundle: true, ..run("d", 1, 0..3) };
        let origin = rejected.batch.origin;
        rejected.answers = Answers::new(0, 2, origin.bundle, [].into());
        rejected.answers.each = vec![Answer::REJECTED; 3];
        store.append(&[run("d", 1, 3..4), rejected]).unwrap();
        let (_, cursor) = list(store, PageQuery::default()).remove(3);
        assert_eq!(store.awaited().unwrap(), [origin]);

        let mut awaiting = store.awaiting(origin).unwrap().remove(0);
        awaiting.run.answers = run("d", 1, 0..3).answers;
        assert_eq!([(); 2].map(|()| store.replace(&awaiting).unwrap()), [true, false]);
        assert!(store.awaiting(origin).unwrap().is_empty() && store.awaited().unwrap().is_empty());

        assert_eq!(seqs_in(store, PageQuery::default()), [3, 0, 1, 2]);
        let followed = list(store, PageQuery { cursor, ..PageQuery::default() });
        assert_eq!(followed[0].0, run("d", 1, 0..3).result(0));
    });
}

#[test]
fn the_as_of_join_matches_a_naive_model_in_any_order_of_arrival() {
    with_each_store(|store| {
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

            let earlier =
                own().filter_map(|row| Some((row.time.filter(|&time| time < now)?, &*row.json)));
            let earlier = Vec::from_iter(std::collections::BTreeMap::from_iter(earlier));
            let found = store.rows_before(key, now, 3).unwrap();
            let found: Vec<_> = found.iter().map(|row| (row.time, &*row.json)).collect();
            assert_eq!(found, earlier[earlier.len().saturating_sub(3)..]);
        }
    });
}

#[test]
fn side_retention_takes_small_steps_and_keeps_the_window_in_force() {
    with_each_kind(|open| {
        let store = &mut *open("store").connect().unwrap();
        let history = (0..5000).map(|time| side("k", Some(time), format!("{time:100}")));
        let rows: Vec<_> = history.chain([side("k", None, 0), side("j", None, 4)]).collect();
        store.put_side(&rows).unwrap();

        let mut steps = 0;
        let mut next = Some(String::new());
        while let Some(from) = next {
            next = store.expire_side(SideExpiry { before: 4500, kept: 3 }, &from).unwrap();
            steps += 1;
        }
        assert!(steps > 3, "{steps}");
        let found = store.as_of(&[("k", 4497), ("k", 4498), ("k", 4501), ("j", 0)]).unwrap();
        let found: Vec<_> =
            found.iter().map(|found| found.json.as_deref().map(str::trim)).collect();
        assert_eq!(found, [None, Some("4498"), Some("4501"), Some("4")]);
    });
}

#[test]
fn results_expire_by_position_or_by_an_old_stamp_and_their_numbers_stay_taken() {
    with_each_store(|store| {
        let moments = [0..2, 2..4, 4..6].map(|seqs| {
            store.append(&[run("d", 1, seqs)]).unwrap();
            store.moment().unwrap()
        });
        let none = Expiry {
            through: Position::default(),
            by_stamp_through: moments[1].position,
            stamped_before: moments[0].time - 60_000,
        };
        let first = Expiry { through: moments[0].position, ..none };
        let after_a_jump = Expiry { stamped_before: i64::MAX / 2, ..none };
        for (expiry, left) in [(none, 0..6), (first, 2..6), (after_a_jump, 4..6)] {
            expire(store, expiry);
            assert_eq!(seqs_in(store, PageQuery::default()), Vec::from_iter(left));
        }
        assert_eq!(store.append(&[run("d", 1, 0..2)]).unwrap(), [Admission::Overlaps]);
    });
}

#[test]
fn a_replica_hears_of_a_side_row_that_another_program_wrote() {
    with_each_kind(|open| {
        let address = open("store");
        let mut store = address.connect().unwrap();
        store.probe().unwrap();
        let seen = store.changes(None).unwrap().version;
        assert_eq!(store.changes(Some(seen)).unwrap().keys, Some(Vec::new()));

        address.connect().unwrap().put_side(&[side("k", None, 0)]).unwrap();
        store.probe().unwrap();
        assert!(
            store
                .changes(Some(seen))
                .unwrap()
                .keys
                .is_none_or(|keys| keys.contains(&"k".to_owned()))
        );
    });
}

#[test]
fn kept_samples_come_back_by_time_and_the_last_of_each_counts() {
    let sample = |time: i64, truth: Truth| {
        let result = run_with(source("a\0", 1), 0..1, &Posterior(vec![0.5, 0.5])).result(0);
        let StoredResult { id, key, origin, k, code, bundle, .. } = result;
        let score = Some((bundle, Score::Number { error: -1.5, is_covered: true }));
        Kept {
            id,
            key,
            time,
            origin,
            k,
            code,
            is_side_stale: true,
            distance: 9,
            truth: Some(truth),
            score,
            raw: "{}".into(),
        }
    };
    with_each_store(|store| {
        let mut samples: Vec<Kept> =
            (-20..20).map(|time| sample(time, Truth::Number(0.0))).collect();
        store.keep(Shelf::Raw, &samples).unwrap();
        samples[21] = sample(1, Truth::Class("\0'".into()));
        store.keep(Shelf::Raw, &samples[21..22]).unwrap();

        let (start, end) = (place_before(i64::MIN), place_before(i64::MAX));
        assert_eq!(store.kept(Shelf::Labels, &start, &end).unwrap(), []);
        assert_eq!(store.kept(Shelf::Raw, &start, &end).unwrap(), samples[..32]);
        assert_eq!(store.kept(Shelf::Raw, &samples[31].place(), &end).unwrap(), samples[32..]);
        assert_eq!(
            store.kept(Shelf::Raw, &place_before(-1), &place_before(2)).unwrap(),
            samples[19..22]
        );
        let expired = [(); 3].map(|()| store.expire_kept(Shelf::Raw, &place_before(15)).unwrap());
        assert_eq!(expired, [32, 3, 0]);
        assert_eq!(store.kept(Shelf::Raw, &start, &end).unwrap(), samples[35..]);
    });
}

#[test]
fn a_skim_shows_each_result_once() {
    with_each_store(|store| {
        let posterior = Posterior(vec![0.25, 0.75]);
        let mut cursor = String::new();
        for seqs in [0..0, 0..9000, 9000..9003] {
            let run = run_with(source("a\0/é", 1), seqs.clone(), &posterior);
            store.append(&Vec::from_iter((!seqs.is_empty()).then_some(run))).unwrap();
            let mut times = Vec::new();
            loop {
                let skimmed = store.skim(&cursor, &mut |result| {
                    assert_eq!(
                        (result.device, result.label, result.code),
                        ("a\0/é", "é \"1\"", &[7][..])
                    );
                    assert_eq!(
                        (result.k, result.bundle, result.is_suspect),
                        (2, BundleId(9), true)
                    );
                    assert_eq!((result.answer.label, result.answer.confidence), (1, 0.75));
                    times.push(result.time);
                });
                let skimmed = skimmed.unwrap();
                cursor = skimmed.cursor;
                if skimmed.end {
                    break;
                }
            }
            assert_eq!(times, Vec::from_iter(seqs.map(|seq| 10 * seq as i64)));
        }
    });
}
