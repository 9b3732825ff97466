//! The spool at its limits.

use std::{fs, os::unix::fs::FileExt};

use crate::{
    relay::{Harm, Relay},
    support::{Process, Scratch, Server, edge, field, has, until},
};

/// An agent that has accepted `count` samples, and cannot reach its cloud.
fn offline(scratch: &Scratch, relay: &Relay, flags: &str, count: u64) -> Process {
    let agent = scratch.spawn(&edge(&relay.url, flags));
    until("the samples are accepted", || {
        scratch.status("spool")["accepted"].as_u64() >= Some(count)
    });
    agent
}

fn spool_bytes(scratch: &Scratch) -> u64 {
    let files =
        ["spool/spool.db", "spool/spool.db-wal"].map(|name| fs::metadata(scratch.path(name)));
    files.iter().flatten().map(fs::Metadata::len).sum()
}

#[test]
fn an_agent_that_starts_offline_connects_later_and_its_spool_shrinks() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    scratch.write_samples("many.csv", 100_000);
    let mut agent = offline(&scratch, &relay, "--input many.csv --no-results", 100_000);
    let full = spool_bytes(&scratch);
    assert!(
        scratch.status("spool")["depth"] == 100_000
            && scratch.status("spool")["age_seconds"].as_f64() > Some(0.0)
    );

    let cloud = scratch.cloud("");
    relay.point_at(&[cloud.address()]);
    assert_eq!(agent.finish().ok().out, "");
    assert_eq!(cloud.metric("results_total"), 100_000.0);
    assert!(spool_bytes(&scratch) < full / 4, "{} of {full}", spool_bytes(&scratch));
}

#[test]
fn a_file_is_not_sent_twice_unless_it_is_asked_for_or_changes() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    let sent = |flags: &str| {
        scratch.ok(&edge(&cloud.url, &format!("--input rows.csv {flags}"))).lines().len()
    };
    scratch.write_samples("rows.csv", 10);
    assert_eq!((sent(""), sent("")), (10, 0));
    scratch.write_samples("rows.csv", 15);
    assert_eq!((sent(""), sent("--again")), (5, 15));
    scratch.write("rows.csv", scratch.read("rows.csv").replace("r04436,", "x04436,"));
    assert_eq!(
        scratch
            .ok(&edge(&cloud.url, "--input rows.csv"))
            .says(&["so all of it is sent"])
            .lines()
            .len(),
        15
    );
}

#[test]
fn a_new_spool_or_a_stale_copy_starts_a_new_epoch() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    scratch.write_samples("rows.csv", 5);
    let send = |spool: &str| {
        scratch.ok(&edge(&cloud.url, &format!("--input rows.csv --again --spool {spool}")))
    };
    send("first");
    scratch.copy("first", "copy");
    send("first");
    send("copy").says(&["new epoch"]);
    send("new");
    let mut epochs = field(&scratch.results(&cloud), "epoch");
    assert_eq!(epochs.len(), 20);
    epochs.dedup();
    assert_eq!(epochs.len(), 3);
}

#[test]
fn a_full_spool_blocks_or_drops_the_oldest_and_counts_them() {
    for when_full in ["block", "drop-oldest"] {
        let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
        let flags = format!(
            "--input test.csv --spool-max 4KiB --when-full {when_full} --metrics-listen 127.0.0.1:0"
        );
        let mut agent = Server::new(
            offline(&scratch, &relay, &flags, if when_full == "block" { 1 } else { 2000 }),
            "metrics are on ",
        );
        agent.process.logs("the spool is full");
        let dropped = agent.metric("dropped_total");
        assert_eq!(dropped == 0.0, when_full == "block");
        assert!(agent.metric("spool_bytes") < 5000.0 && agent.metric("spool_depth") > 100.0);

        let cloud = scratch.cloud("");
        relay.point_at(&[cloud.address()]);
        agent.process.finish().ok();
        let kept: Vec<_> = (dropped as u64..2000).map(|seq| seq.to_string()).collect();
        assert_eq!(field(&scratch.results(&cloud), "seq"), kept);
    }
}

#[test]
fn damage_that_destroys_live_samples_is_reported_and_the_agent_carries_on() {
    for file in ["spool/spool.db", "spool/spool.db-wal"] {
        let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
        let mut agent = offline(&scratch, &relay, "--input -", 0);
        scratch.rows(50).iter().for_each(|row| agent.send(row));
        until("the samples are accepted", || scratch.status("spool")["accepted"] == 50);
        if file.ends_with("wal") {
            agent.kill()
        } else {
            drop(agent.stop().unfinished())
        }
        fs::File::options().write(true).open(scratch.path(file)).unwrap().set_len(5000).unwrap();

        let cloud = scratch.cloud("");
        let mut agent = scratch.spawn(&edge(&cloud.url, "--input -"));
        agent.send(&scratch.rows(1)[0]);
        agent.finish().ok().says(&["destroyed 50 samples", "lost=50"]);
        assert_eq!(field(&scratch.results(&cloud), "seq"), ["50"]);
        let aside = fs::read_dir(scratch.path("spool"))
            .unwrap()
            .flatten()
            .any(|entry| entry.file_name().to_string_lossy().starts_with("damaged-"));
        assert_eq!(aside, !file.ends_with("wal"));
    }
}

#[test]
fn damage_to_the_labels_or_the_bookkeeping_costs_no_sample() {
    // SQLite gives the state and the legends the third and the fourth page.
    for (page, mark) in [(2, "mark"), (3, "mark"), (2, "lost")] {
        let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
        scratch.write_samples("rows.csv", 50);
        offline(&scratch, &relay, "--input rows.csv", 50).stop().unfinished();
        fs::rename(scratch.path("spool/mark"), scratch.path("spool").join(mark)).unwrap();
        let file = fs::File::options().write(true).open(scratch.path("spool/spool.db")).unwrap();
        file.write_all_at(&[0xee; 8], page * 4096).unwrap();

        let cloud = scratch.cloud("");
        scratch.ok(&edge(&cloud.url, "--max-rate 1MB")).says(&["is set aside", "lost=0"]);
        assert_eq!(scratch.results(&cloud).len(), 50);
    }
}

#[test]
fn a_repair_that_is_interrupted_loses_nothing() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    let mut agent = offline(&scratch, &relay, "--input -", 0);
    scratch.rows(50).iter().for_each(|row| agent.send(row));
    until("the samples are accepted", || scratch.status("spool")["accepted"] == 50);
    agent.stop().unfinished();
    let (file, repaired) = (scratch.path("spool/spool.db"), scratch.path("spool/repaired.db"));
    // As a crash between the repair's two renames leaves it.
    fs::rename(&file, &repaired).unwrap();
    let mut agent = scratch.spawn(&edge(&relay.url, ""));
    until("the repair is finished", || file.exists() && !repaired.exists());
    agent.kill();
    rusqlite::Connection::open(&file).unwrap().execute("UPDATE state SET json = ''", []).unwrap();

    let cloud = scratch.cloud("");
    let cramped = || {
        let line = format!("trap '' XFSZ; ulimit -S -f 16; exec sidewire {}", edge(&cloud.url, ""));
        let agent = Process::spawn(scratch.script(&line));
        agent.logs("waits for disk space");
        agent
    };
    cramped().kill();
    let mut agent = cramped();
    agent.limit_files(None);
    agent.finish().ok().says(&["is set aside"]);
    assert_eq!(scratch.results(&cloud).len(), 50);
    assert_eq!(scratch.status("spool")["lost"], 0);
}

#[test]
fn a_disk_that_is_really_full_still_drains() {
    // A container may forbid this, so CI does not insist.
    let scratch = Scratch::with_bundles();
    if scratch.shell("mkdir disk; unshare -rm mount -t tmpfs none disk").status != Some(0) {
        return eprintln!("skipped, because no file system can be mounted");
    }
    let (relay, cloud) = (Relay::new(&[]), scratch.cloud(""));
    scratch.write_samples("many.csv", 200_000);
    let line = edge(&relay.url, "--input many.csv --spool disk/spool --no-results");
    let script = format!(
        "exec unshare -rm sh -c 'mount -t tmpfs -o size=2m none disk && exec sidewire {line}'"
    );
    let mut agent = Process::spawn(scratch.script(&script));
    agent.logs("cannot write to the spool, so the input waits");
    relay.point_at(&[cloud.address()]);
    agent.finish().ok();
    assert_eq!(cloud.metric("results_total"), 200_000.0);
}

#[test]
fn a_backlog_of_long_keys_is_sent_in_messages_below_the_limit() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    scratch.write_samples("rows.csv", 5000);
    scratch.write(
        "rows.csv",
        scratch.read("rows.csv").replace("\nr0", &format!("\n{}", "k".repeat(1020))),
    );
    offline(&scratch, &relay, "--input rows.csv --key id", 5000).kill();
    let cloud = scratch.cloud("");
    assert_eq!(scratch.ok(&edge(&cloud.url, "")).lines().len(), 5000);
}

#[test]
fn a_half_open_stream_is_given_up_at_both_ends() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("--keepalive 500ms");
    let relay = Relay::new(&[cloud.address()]);
    let patient = scratch.spawn(&edge(&relay.url, "--input - --keepalive 400ms --ack-timeout 1h"));
    patient.logs("connected");
    relay.harm(Harm::BlackHole);
    until("the cloud lets go", || cloud.metric("streams") == 0.0 || relay.state().harms.len() > 1);
    drop(patient);

    let cloud = scratch.cloud("--store second.db");
    let relay = Relay::new(&[cloud.address()]);
    let idle = scratch.spawn(&edge(&relay.url, "--input - --keepalive 200ms --ack-timeout 1s"));
    idle.logs("connected");
    relay.harm(Harm::BlackHole);
    until("the edge connects again", || idle.log().matches("connected, with").count() > 1);
}

#[test]
fn a_spool_serves_one_agent_and_is_never_a_directory_of_other_files() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    scratch.run(&edge(&relay.url, "--spool model")).refused(&["holds other files"]);
    scratch.run(&edge(&relay.url, "--spool typo")).refused(&["no spool typo to drain"]);
    let mut agent = offline(&scratch, &relay, "--input test.csv", 2000);
    scratch.run(&edge(&relay.url, "")).refused(&["another agent"]);
    agent.stop().unfinished().says(&["waiting=2000"]);
    scratch.run(&edge(&relay.url, "--device fan")).refused(&["samples of the device \"pump\""]);
}

#[test]
fn a_missing_runtime_library_fails_at_once_or_falls_back() {
    let scratch = Scratch::with_bundles();
    scratch.write("libonnxruntime.so", "not a library");
    let predict =
        "SIDEWIRE_RUNTIME=ort sidewire predict model test.csv --ort-library ./libonnxruntime.so";
    assert_eq!(
        scratch
            .shell(predict)
            .says(&["./libonnxruntime.so does not load", "--runtime tract"])
            .status,
        Some(1)
    );
    let unset = predict.replace("SIDEWIRE_RUNTIME=ort", "env -u SIDEWIRE_RUNTIME");
    scratch.shell(&unset).ok().says(&["runtime: tract", "./libonnxruntime.so"]);
    if has("python3 -c 'import onnxruntime'") {
        scratch
            .shell("env -u SIDEWIRE_RUNTIME -u ORT_DYLIB_PATH sidewire eval model test.csv")
            .ok()
            .says(&["runtime: ort"]);
    }
}
