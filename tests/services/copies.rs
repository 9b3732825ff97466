//! Spools and stores that are restored, cloned, replaced or deleted.

use std::{collections::BTreeSet, fs};

use serde_json::Value;
use sidewire_proto::v1::{Batch, Open};

use crate::{
    grpc::{Stream, batch, block_on, client, open},
    redis::{Redis, each_store},
    relay::Relay,
    support::{Scratch, edge, field, until},
};

/// Each line's sample id, with its key.
fn identities(lines: &[Value]) -> BTreeSet<String> {
    lines.iter().map(|line| format!("{} {} {}", line["epoch"], line["seq"], line["key"])).collect()
}

#[test]
fn a_restored_spool_that_took_samples_offline_has_them_all_stored() {
    let scratch = Scratch::with_bundles();
    let redis = Redis::start(&scratch);
    scratch.write_lines("first.jsonl", scratch.keyed("first", 50));
    scratch.write_lines("second.jsonl", scratch.keyed("second", 50));
    // More than the original sent after the backup, so that some of its numbers are free.
    scratch.write_lines("restored.jsonl", scratch.keyed("restored", 70));
    for (name, store) in each_store(&redis) {
        let cloud = scratch.cloud(&store);
        let flags =
            |input: &str, spool: &str| format!("--input {input}.jsonl --key id --spool {spool}");
        scratch.ok(&edge(&cloud.url, &flags("first", name)));
        let backup = format!("{name}-backup");
        scratch.copy(name, &backup);
        scratch.ok(&edge(&cloud.url, &flags("second", name)));

        let mut offline = scratch.spawn(&edge(&Relay::new(&[]).url, &flags("restored", &backup)));
        until("they are accepted", || scratch.status(&backup)["depth"] == 70);
        offline.stop().unfinished();
        let drained = scratch.ok(&edge(&cloud.url, &format!("--spool {backup}")));

        let stored = scratch.results(&cloud);
        assert_eq!(field(&stored, "key").into_iter().collect::<BTreeSet<_>>().len(), 170);
        assert_eq!(
            identities(&drained.says(&["it is a copy", "lost=0"]).lines()),
            identities(&stored[100..])
        );
        assert_eq!(cloud.metric("conflicts_total"), 50.0);
    }
}

#[test]
fn live_agents_on_copies_of_one_spool_each_get_their_own_answers() {
    let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
    scratch.write_lines("shared.jsonl", scratch.keyed("shared", 10));
    let mut original = scratch.spawn(&edge(&relay.url, "--input shared.jsonl --key id"));
    until("the backlog is accepted", || scratch.status("spool")["depth"] == 10);
    original.stop().unfinished();
    scratch.copy("spool", "clone");

    let cloud = scratch.cloud("");
    let start =
        |spool| scratch.spawn(&edge(&cloud.url, &format!("--input - --key id --spool {spool}")));
    let mut agents = ["spool", "clone"].map(start);
    let rows = ["a", "b"].map(|prefix| scratch.keyed(prefix, 20));
    for number in 0..20 {
        for (agent, rows) in agents.iter_mut().zip(&rows) {
            agent.send(&rows[number]);
            agent.lines(10 + number + 1);
        }
    }
    let printed = agents.map(|mut agent| agent.finish().ok().lines()).concat();
    let stored = scratch.results(&cloud);
    assert_eq!(stored.len(), 10 + 2 * 20);
    assert_eq!(identities(&printed), identities(&stored));
}

#[test]
fn samples_are_deduplicated_in_any_order_and_only_if_they_are_the_same() {
    let scratch = Scratch::with_bundles();
    let redis = Redis::start(&scratch);
    let usual = open(&scratch, "pump");
    for (_, store) in each_store(&redis) {
        let cloud = scratch.cloud(&store);
        let other_code = Batch { codes: vec![0x11; 4], ..batch(21, 2) };
        let sends =
            [batch(20, 5), batch(0, 5), batch(3, 19), other_code.clone(), other_code, batch(0, 25)];
        let moved = block_on(async {
            let mut moved = Vec::new();
            for batch in sends {
                let mut stream =
                    Stream::new(&mut client(&cloud).await, usual.clone()).await.unwrap();
                moved.extend(stream.ask(batch).await.unwrap().moved);
            }
            let later = Open { time: usual.time + 1, ..usual.clone() };
            let mut stream = Stream::new(&mut client(&cloud).await, later).await.unwrap();
            assert_eq!(stream.ask(batch(0, 1)).await.unwrap().moved.len(), 1);
            moved
        });
        assert!(moved.len() == 2 && moved[0] == moved[1], "{moved:?}");
        let stored = scratch.results(&cloud);
        assert_eq!([stored.len(), identities(&stored).len()], [25 + 2 + 1; 2]);
    }
}

#[test]
fn a_restored_store_is_counted_as_a_loss_and_its_lost_cursors_are_refused() {
    let scratch = Scratch::with_bundles();
    let mut redis = Redis::with(&scratch, "");
    for (name, store) in each_store(&redis).collect::<Vec<_>>() {
        let send = |count: usize| {
            let mut cloud = scratch.cloud(&store);
            scratch.write_samples("rows.csv", count);
            let sent =
                scratch.ok(&edge(&cloud.url, &format!("--input rows.csv --again --spool {name}")));
            let last = scratch.results(&cloud).pop().unwrap();
            let counted = cloud.metric("lost_results_total");
            cloud.process.stop().ok();
            (sent, last["cursor"].clone(), counted)
        };
        let (_, surviving_cursor, _) = send(5);
        let back_up =
            if name == "redis" { "redis-cli -s redis.sock SAVE" } else { "cp cloud.db backup.db" };
        scratch.shell(back_up).ok();
        let (_, lost_cursor, _) = send(30);
        if name == "redis" {
            drop(redis.take());
            redis = Redis::with(&scratch, "");
        } else {
            scratch.shell("cp backup.db cloud.db").ok();
        }

        let (noticed, _, counted) = send(40);
        noticed.says(&["30 samples are lost", "lost=30"]);
        assert_eq!(counted, 30.0);
        send(1).0.says(&["lost=30"]);
        let cloud = scratch.cloud(&store);
        let from =
            |cursor| scratch.run(&format!("results --cloud {} --cursor {cursor}", cloud.url));
        from(lost_cursor).refused(&["is from another history"]);
        assert_eq!(from(surviving_cursor).ok().lines().len(), 41);
    }
}

#[test]
fn a_store_that_is_emptied_under_an_open_stream_is_noticed() {
    let scratch = Scratch::with_bundles();
    let Some(redis) = Redis::start(&scratch) else { return };
    let (cloud, rows) = (scratch.cloud(&redis.flag()), scratch.rows(4));
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input -"));
    rows[..3].iter().for_each(|row| agent.send(row));
    agent.lines(3);
    scratch.shell("redis-cli -s redis.sock FLUSHALL").ok();
    agent.send(&rows[3]);
    agent.finish().ok().says(&["3 samples are lost"]);
    assert_eq!(field(&scratch.results(&cloud), "seq"), ["3"]);
}

#[test]
fn a_cloud_whose_store_is_deleted_or_replaced_acknowledges_nothing_more() {
    for harm in
        ["rm -r data", "cp data/cloud.db copy; mv copy data/cloud.db", "rm data/cloud.db-wal"]
    {
        let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
        let mut cloud = scratch.cloud("--store data/cloud.db");
        relay.point_at(&[cloud.address()]);
        let mut agent = scratch.spawn(&edge(&relay.url, "--input -"));
        agent.logs("connected");
        scratch.shell(harm).ok();
        agent.send(&scratch.rows(1)[0]);
        assert_eq!(cloud.process.finish().says(&["was deleted or replaced"]).status, Some(1));
        assert!(agent.lines(0).is_empty());

        let cloud = scratch.cloud("--store data/cloud.db");
        relay.point_at(&[cloud.address()]);
        agent.finish().ok();
        assert_eq!(scratch.results(&cloud).len(), 1);
    }
}

#[test]
fn a_spool_that_is_deleted_or_replaced_under_its_agent_is_written_again() {
    for (harm, set_aside) in [("rm -r spool", 0), ("cp -r spool old; rm -r spool; mv old spool", 1)]
    {
        let (scratch, relay) = (Scratch::with_bundles(), Relay::new(&[]));
        let mut agent = scratch.spawn(&edge(&relay.url, "--input -"));
        let rows = scratch.rows(20);
        rows[..10].iter().for_each(|row| agent.send(row));
        until("they are accepted", || scratch.status("spool")["depth"] == 10);
        scratch.shell(harm).ok();
        rows[10..].iter().for_each(|row| agent.send(row));
        agent.logs("It is written again");
        until("all are accepted", || scratch.status("spool")["depth"] == 20);
        agent.kill();

        let cloud = scratch.cloud("");
        assert_eq!(scratch.ok(&edge(&cloud.url, "")).lines().len(), 20);
        let entries = fs::read_dir(scratch.path("spool")).unwrap().flatten();
        assert_eq!(entries.filter(|entry| entry.path().is_dir()).count(), set_aside);
    }
}

#[test]
fn a_backup_that_is_copied_over_a_running_agents_spool_costs_only_counted_samples() {
    let scratch = Scratch::with_bundles();
    let mut agent = scratch.spawn(&edge("http://127.0.0.1:1", "--input - --key id"));
    let rows = scratch.rows(30);
    let mut send = |count: usize, depth: usize| {
        rows[count - 10..count].iter().for_each(|row| agent.send(row));
        until("they are accepted", || scratch.status("spool")["depth"] == depth);
    };
    send(10, 10);
    scratch.shell("cp -a spool backup").ok();
    send(20, 20);
    scratch.shell("cp -a backup/. spool/").ok();
    send(30, 20);
    agent.stop().unfinished().says(&["was overwritten", "lost=10"]);

    let cloud = scratch.cloud("");
    let kept = [&rows[..10], &rows[20..]].concat();
    assert_eq!(field(&scratch.ok(&edge(&cloud.url, "")).lines(), "key"), field(&kept, "id"));
}
