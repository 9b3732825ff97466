//! A SQLite store that fills, a clock that jumps, and syncs that fail.

use crate::support::{Process, Scratch, Server, edge, field, has, until};

fn is_ready(cloud: &Server) -> bool {
    cloud.http("/v2/health/ready", None, None).0 == 200
}

/// A cloud whose store is alone on a disk of 6 MiB, and the path of that disk from outside.
fn cloud_on_a_small_disk(scratch: &Scratch, flags: &str) -> Option<(Server, String)> {
    // A container may forbid this, so CI does not insist.
    if scratch.shell("mkdir disk; unshare -rm mount -t tmpfs none disk").status != Some(0) {
        eprintln!("skipped, because no file system can be mounted");
        return None;
    }
    let line = format!("cloud --model model --listen 127.0.0.1:0 --store disk/cloud.db {flags}");
    let script = format!(
        "exec unshare -rm sh -c 'mount -t tmpfs -o size=6m none disk && exec sidewire {line}'"
    );
    let cloud = Server::new(Process::spawn(scratch.script(&script)), "listening on ");
    let disk = format!("/proc/{}/cwd/disk", cloud.process.id());
    Some((cloud, disk))
}

#[test]
fn retention_frees_a_store_that_has_filled_its_disk() {
    let scratch = Scratch::with_bundles();
    let Some((cloud, _)) = cloud_on_a_small_disk(&scratch, "--results-retention 3s") else {
        return;
    };
    scratch.write_lines("rows.jsonl", scratch.keyed(&"k".repeat(900), 12_000));
    scratch.ok(&edge(&cloud.url, "--input rows.jsonl --key id --no-results"));
    cloud.process.logs("its disk is full");
    assert_eq!(cloud.metric("results_total"), 12_000.0);
}

#[test]
fn retention_works_on_a_disk_that_another_program_has_filled() {
    let scratch = Scratch::with_bundles();
    let Some((cloud, disk)) = cloud_on_a_small_disk(&scratch, "--results-retention 4s") else {
        return;
    };
    scratch.write_lines("rows.jsonl", scratch.keyed(&"k".repeat(900), 2000));
    scratch.ok(&edge(&cloud.url, "--input rows.jsonl --key id --no-results"));
    scratch.shell(&format!("cat /dev/zero > {disk}/hog"));
    until("not ready", || !is_ready(&cloud));
    until("the results are deleted", || scratch.results(&cloud).is_empty());
    until("ready", || is_ready(&cloud));
    assert_eq!(scratch.ok(&edge(&cloud.url, "--input test.csv")).lines().len(), 2000);
}

#[test]
fn a_store_that_refuses_real_writes_stays_unready_and_says_so_at_its_end() {
    let scratch = Scratch::with_bundles();
    let mut cloud = scratch.loaded_cloud("");
    cloud.process.stop().ok();
    let mut cloud = scratch.cloud("");
    // Room in the log for a few pages.
    cloud.process.limit_files(Some(60_000));
    scratch.write_samples("one.csv", 1);
    scratch.ok(&edge(&cloud.url, "--input one.csv"));
    let agent = scratch.spawn(&edge(&cloud.url, "--input test.csv --key id"));
    until("many failures", || cloud.metric("store_failures_total") > 10.0);
    drop(agent);
    assert!(!is_ready(&cloud));

    cloud.process.limit_files(Some(1));
    let outcome = cloud.process.stop().says(&["cloud.db-wal: keep it"]);
    assert!(outcome.status == Some(1) && !outcome.log.contains("works again"), "{}", outcome.log);
    assert_eq!(scratch.results(&scratch.cloud("")).len(), 1);
}

#[test]
fn results_stamped_in_the_future_expire_and_hold_up_no_others() {
    let scratch = Scratch::with_bundles();
    let mut cloud = scratch.cloud("");
    for device in ["future", "past", "now"] {
        scratch
            .ok(&edge(&cloud.url, &format!("--input test.csv --device {device} --spool {device}")));
    }
    cloud.process.stop().ok();
    let restamp = "UPDATE runs SET stored_at = 4294967296000 WHERE device = 'future';
                   UPDATE runs SET stored_at = stored_at - 7200000 WHERE device = 'past'";
    rusqlite::Connection::open(scratch.path("cloud.db")).unwrap().execute_batch(restamp).unwrap();

    let mut cloud = scratch.cloud("--results-retention 1h");
    until("the old ones are deleted", || scratch.results(&cloud).len() == 4000);
    assert!(!field(&scratch.results(&cloud), "device").contains(&"past".to_owned()));
    cloud.process.stop().ok();
    let cloud = scratch.cloud("--results-retention 1s");
    until("all are deleted", || scratch.results(&cloud).is_empty());
}

/// Makes every sync of `process` fail, until it is stopped.
fn fail_syncs(scratch: &Scratch, process: &Process) -> Process {
    let syncs = "fsync,fdatasync";
    let line = format!("exec strace -f -e {syncs} -e inject={syncs}:error=EIO -p {}", process.id());
    let tracer = Process::spawn(scratch.script(&line));
    tracer.logs("attached");
    tracer
}

#[test]
fn nothing_is_accepted_or_acknowledged_until_it_is_synced() {
    if !has("strace -V") {
        return;
    }
    let scratch = Scratch::with_bundles();
    let (cloud, rows) = (scratch.cloud(""), scratch.rows(2));
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input -"));
    agent.send(&rows[0]);
    agent.lines(1);

    let mut edge_tracer = fail_syncs(&scratch, &agent);
    let mut cloud_tracer = fail_syncs(&scratch, &cloud.process);
    agent.send(&rows[1]);
    agent.logs("cannot write to the spool");
    assert_eq!(scratch.status("spool")["accepted"], 1);

    edge_tracer.stop();
    agent.logs("the store failed");
    assert!(agent.lines(1).len() == 1 && scratch.status("spool")["depth"] == 1);

    cloud_tracer.stop();
    agent.finish().ok();
    assert_eq!(field(&scratch.results(&cloud), "seq"), ["0", "1"]);
}
