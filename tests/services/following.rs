//! Files that grow, are rotated and come in numbers: each row becomes one sample.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, SystemTime},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::{QUICK, Scratch, Server, edge, field, until};

const HEADER: &str = "id,rh,temp\n";

fn row(n: usize) -> String {
    format!("r{n},{},{}.5\n", 30 + n % 50, 10 + n * 7 % 20)
}

fn rows(numbers: std::ops::Range<usize>) -> String {
    numbers.map(row).collect()
}

/// A scratch directory with a bundle for [`row`]s, and its cloud.
fn served() -> (Scratch, Server) {
    let scratch = Scratch::new();
    let labelled = (0..200).map(|n| format!("{},{}", row(n).trim_end(), n * 7 % 20 >= 10));
    scratch.write_lines("rows.csv", std::iter::once("id,rh,temp,warm".into()).chain(labelled));
    scratch.ok(&format!("train rows.csv --x rh,temp --label warm --out model {QUICK}"));
    let cloud = scratch.cloud("");
    (scratch, cloud)
}

fn append(scratch: &Scratch, name: &str, bytes: impl AsRef<[u8]>) {
    let mut file = File::options().create(true).append(true).open(scratch.path(name)).unwrap();
    file.write_all(bytes.as_ref()).unwrap();
}

/// Asserts that the store has one right answer for each of the first `count` rows, and no more.
#[track_caller]
fn assert_once_each(scratch: &Scratch, cloud: &Server, count: usize) {
    let results = scratch.results(cloud);
    let mut found: Vec<_> =
        field(&results, "key").into_iter().zip(field(&results, "label")).collect();
    let mut expected: Vec<_> =
        (0..count).map(|n| (format!("r{n}"), (n * 7 % 20 >= 10).to_string())).collect();
    found.sort();
    expected.sort();
    assert!(found == expected, "{} results for {count} rows", found.len());
}

fn wait_for(scratch: &Scratch, cloud: &Server, count: usize) {
    until("every row is stored", || scratch.results(cloud).len() >= count);
}

/// As logrotate does: older files move up, and the second is compressed.
fn rotate(scratch: &Scratch, by_copy: bool) {
    let older = "for n in $(seq 20 -1 2); do [ ! -e log.csv.$n.gz ] || mv log.csv.$n.gz log.csv.$((n + 1)).gz; done
        [ ! -e log.csv.1 ] || { mv log.csv.1 log.csv.2; gzip log.csv.2; }";
    let newest = if by_copy {
        "cp log.csv log.csv.1; : > log.csv"
    } else {
        "mv log.csv log.csv.1; : > log.csv"
    };
    scratch.shell(&format!("{older}\n{newest}")).ok();
}

#[test]
fn a_log_written_in_random_pieces_rotated_and_killed_gives_one_result_a_row() {
    const ROWS: usize = 1500;
    let seeds = std::env::var("SIDEWIRE_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (scratch, cloud) = served();
        let rng = &mut StdRng::seed_from_u64(seed);
        let command = edge(&cloud.url, "--input log.csv --follow --key id --no-results");
        let mut agent = scratch.spawn(&command);
        append(&scratch, "log.csv", HEADER.to_owned() + &row(0));
        wait_for(&scratch, &cloud, 1);

        let mut written = 1;
        while written < ROWS {
            let end = ROWS.min(written + rng.random_range(1..40));
            let text = rows(written..end);
            written = end;
            let (first, second) = text.split_at(rng.random_range(0..text.len()));
            for piece in [first, second] {
                append(&scratch, "log.csv", piece);
                std::thread::sleep(Duration::from_millis(rng.random_range(0..60)));
                if rng.random_bool(0.08) {
                    agent.kill();
                    agent = scratch.spawn(&command);
                }
            }
            if rng.random_bool(0.1) {
                let is_down = rng.random_bool(0.4);
                if is_down {
                    agent.kill();
                }
                rotate(&scratch, rng.random());
                // Some loggers never write their header again.
                append(&scratch, "log.csv", if rng.random() { HEADER } else { "" });
                if is_down {
                    agent = scratch.spawn(&command);
                }
            }
        }
        wait_for(&scratch, &cloud, ROWS);
        // Another start, and a last row that comes after anything that it might send again.
        agent.kill();
        let _agent = scratch.spawn(&command);
        append(&scratch, "log.csv", row(ROWS));
        wait_for(&scratch, &cloud, ROWS + 1);
        assert_once_each(&scratch, &cloud, ROWS + 1);
    }
}

#[test]
fn a_glob_follows_files_that_grow_side_by_side_and_leaves_older_rotations_alone() {
    let (scratch, cloud) = served();
    scratch.write("logs/a.csv.1", format!("{HEADER}old,30,10.5\n"));
    scratch.write("logs/a.csv", format!("{HEADER}{}", rows(0..10)));
    let mut agent =
        scratch.spawn(&edge(&cloud.url, "--input logs/*.csv --follow --key id --bad-rows skip"));
    wait_for(&scratch, &cloud, 10);

    scratch.write("logs/b.csv", format!("{HEADER}{}", rows(10..20)));
    append(&scratch, "logs/a.csv", format!("{}r99,3\0\0\0\n{}", rows(20..25), rows(25..30)));
    wait_for(&scratch, &cloud, 30);
    append(&scratch, "logs/b.csv", rows(30..40) + "r40,7");
    wait_for(&scratch, &cloud, 40);
    agent.lines(40);
    until("the spool is empty", || scratch.status("spool")["depth"] == 0);
    agent.stop().ok().says(&["1 bad rows were passed over"]);
    assert_once_each(&scratch, &cloud, 40);

    append(&scratch, "logs/b.csv", &row(40)[5..]);
    scratch.ok(&edge(&cloud.url, "--input logs/*.csv --key id"));
    assert_once_each(&scratch, &cloud, 41);
}

#[test]
fn a_half_written_line_waits_and_a_finished_file_without_an_ending_loses_no_row() {
    let (scratch, cloud) = served();
    let send = |name: &str| scratch.run(&edge(&cloud.url, &format!("--input {name} --key id")));
    let whole = format!("{HEADER}{}", rows(0..10));
    scratch.write("log.csv", &whole[..whole.len() - 4]);
    send("log.csv").unfinished().says(&["may be half written"]);
    assert_once_each(&scratch, &cloud, 9);
    // Its last cell now has as many decimals as the others.
    scratch.write("log.csv", whole.trim_end());
    send("log.csv").ok();
    append(&scratch, "log.csv", format!("\n{}", rows(10..12)));
    send("log.csv").ok();
    assert_once_each(&scratch, &cloud, 12);

    // This one does not look whole, but has lain for an hour. It waits only while a writer has it open.
    scratch.write("old.csv", format!("{HEADER}{}r13,43,22", row(12)));
    let writer = File::options().append(true).open(scratch.path("old.csv")).unwrap();
    writer.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    send("old.csv").unfinished();
    drop(writer);
    until("no child of this process has it either", || send("old.csv").status == Some(0));
    assert_once_each(&scratch, &cloud, 14);

    fs::copy(scratch.path("log.csv"), scratch.path("renamed.csv")).unwrap();
    for name in ["log.csv", "old.csv", "renamed.csv"] {
        send(name).ok().says(&["going on after"]);
    }
    assert_once_each(&scratch, &cloud, 14);
}

#[test]
fn csv_on_a_pipe_is_answered_line_by_line() {
    let (scratch, cloud) = served();
    let mut agent = scratch.spawn(&edge(&cloud.url, "--input - --format csv --key id"));
    agent.send(HEADER.trim_end());
    for n in 0..3 {
        agent.send(row(n).trim_end());
        assert_eq!(agent.lines(n + 1)[n]["key"], format!("r{n}"));
    }
    agent.finish().ok();
    assert_once_each(&scratch, &cloud, 3);
}

#[test]
fn a_log_that_lost_its_end_in_a_power_cut_goes_on_where_it_parts() {
    for (lost, stored_twice) in [(5, 0), (37, 3)] {
        let (scratch, cloud) = served();
        let send = || scratch.ok(&edge(&cloud.url, "--input log.csv --key id --bad-rows skip"));
        scratch.write("log.csv", format!("{HEADER}{}", rows(0..1000)));
        send();
        let kept = rows(0..1000 - lost);
        scratch.write("log.csv", format!("{HEADER}{kept}\0\0\0\n{}", rows(1000..1020)));
        assert_eq!(send().says(&["it goes on after"]).lines().len(), 20 + stored_twice);
        append(&scratch, "log.csv", row(1020));
        assert_eq!(field(&send().lines(), "key"), ["r1020"]);
    }
}

#[test]
fn a_copy_among_the_inputs_is_not_sent_again() {
    let (scratch, cloud) = served();
    scratch.write("logs/monday.csv", format!("{HEADER}{}", rows(0..100)));
    scratch.write("logs/tuesday.csv", format!("{HEADER}{}", rows(0..900)));
    for _ in 0..2 {
        scratch.ok(&edge(&cloud.url, "--input logs/*.csv --key id"));
    }
    let agent = scratch.spawn(&edge(&cloud.url, "--input logs/*.csv --key id --follow"));
    agent.logs("holds all of its samples");
    append(&scratch, "logs/tuesday.csv", row(900));
    wait_for(&scratch, &cloud, 901);
    assert_once_each(&scratch, &cloud, 901);
}

#[test]
fn a_line_that_was_cut_in_a_used_cell_is_sent_again_once_it_is_whole() {
    let (scratch, cloud) = served();
    let send = || scratch.ok(&edge(&cloud.url, "--input log.csv --key id")).lines();
    scratch.write("log.csv", "id,rh,temp,note\nr0,30,10.5,ok\nr1,30,2");
    let log = File::open(scratch.path("log.csv")).unwrap();
    log.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    assert_eq!(field(&send(), "label"), ["false", "false"]);
    append(&scratch, "log.csv", "8.5,ok\n");
    assert_eq!(field(&send(), "label"), ["true"]);
}

#[test]
fn another_hop_goes_on_after_the_readings_that_were_taken() {
    let (scratch, cloud) = served();
    scratch.ok(&format!(
        "train rows.csv --x rh,temp --label warm --window 4 --hop 2 --out model {QUICK}"
    ));
    until("the cloud has the bundle", || {
        cloud.http("/", None, None).1.contains(&scratch.id("model"))
    });
    let sent =
        |hop| scratch.ok(&edge(&cloud.url, &format!("--input log.csv --hop {hop}"))).lines().len();
    scratch.write("log.csv", format!("{HEADER}{}", rows(0..100)));
    assert_eq!([sent(2), sent(5)], [49, 0]);
    append(&scratch, "log.csv", rows(100..110));
    assert_eq!([sent(5), sent(2), sent(1)], [2, 1, 0]);
}
