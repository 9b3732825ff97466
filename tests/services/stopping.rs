//! SIGTERM, and an output that nobody reads.

use crate::{
    relay::Relay,
    support::{Process, Scratch, edge, field, until},
};

#[test]
fn a_stop_stores_every_line_that_has_left_the_pipe_even_in_a_full_spool() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    let rows = scratch.keyed("s", 3000);
    scratch.write_lines("rows.jsonl", &rows);
    scratch.shell("mkfifo fifo").ok();
    let _writer =
        Process::spawn(scratch.script("exec 3<> fifo; cat rows.jsonl >&3; exec sleep 600"));
    let line = edge(&relay.url, "--input - --key id --spool-max 4KB --no-results < fifo");
    for _ in 0..2 {
        let mut agent = scratch.spawn(&line);
        agent.logs("the spool is full");
        assert!(!agent.stop().unfinished().log.contains("skipped"));
    }

    let cloud = scratch.cloud("");
    relay.point_at(&[cloud.address()]);
    let mut agent = scratch.spawn(&line);
    until("every line is stored", || cloud.metric("results_total") == 3000.0);
    until("and acknowledged", || scratch.status("spool")["depth"] == 0);
    agent.stop().ok();
    assert_eq!(field(&scratch.results(&cloud), "key"), field(&rows, "id"));
}

#[test]
fn a_stop_is_obeyed_while_the_output_is_stalled() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    scratch.write_samples("rows.csv", 30_000);
    scratch.shell("mkfifo unread").ok();
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input rows.csv 1<> unread"));
    until("the output is full", || cloud.metric("results_total") > 1000.0);
    agent.stop().unfinished();

    scratch.ok(&edge(&cloud.url, "--input rows.csv --no-results"));
    assert_eq!(cloud.metric("results_total"), 30_000.0);
}

#[test]
fn samples_are_still_sent_when_the_output_is_closed() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    scratch.write_samples("rows.csv", 30_000);
    let line = edge(&cloud.url, "--input rows.csv");
    scratch
        .shell(&format!("set -o pipefail; sidewire {line} | head -1"))
        .ok()
        .says(&["cannot print"]);
    assert_eq!(cloud.metric("results_total"), 30_000.0);
}

#[test]
fn a_stop_of_a_side_feed_stores_what_it_has_read_and_leaves_the_rest() {
    let scratch = Scratch::with_bundles();
    let cloud = scratch.cloud("");
    scratch.write_lines("rows.jsonl", scratch.keyed("s", 40_000));
    scratch.shell("mkfifo fifo").ok();
    let _writer =
        Process::spawn(scratch.script("exec 3<> fifo; cat rows.jsonl >&3; exec sleep 600"));
    let line = format!("side fifo --key id --cloud {}", cloud.url);
    let mut feed = scratch.spawn(&line);
    until("some rows are stored", || cloud.metric("side_rows_total") > 0.0);
    feed.stop().ok();
    let _feed = scratch.spawn(&line);
    until("every row is stored", || cloud.metric("side_rows_total") == 40_000.0);
}

#[test]
fn a_hang_up_is_a_stop_except_under_nohup() {
    let scratch = Scratch::with_bundles();
    let command = edge("http://127.0.0.1:1", "--input -");
    for (start, depth) in [("env --default-signal=HUP", 1), ("nohup", 3)] {
        let mut agent = Process::spawn(scratch.script(&format!("exec {start} sidewire {command}")));
        let row = &scratch.rows(1)[0];
        let before = scratch.status("spool")["depth"].as_u64().unwrap_or(0);
        agent.send(row);
        until("it is accepted", || scratch.status("spool")["depth"] == before + 1);
        scratch.shell(&format!("kill -HUP {}", agent.id())).ok();
        if start == "nohup" {
            agent.send(row);
            until("it goes on", || scratch.status("spool")["depth"] == depth);
        } else {
            until("it stops", || !agent.is_running());
            agent.finish().unfinished();
        }
    }
}
