//! Times, and windows in time.

use crate::{
    room,
    support::{Outcome, QUICK, Scratch, edge, field},
};

/// `header` names the columns that each of `cells` fills.
fn read(scratch: &Scratch, header: &str, cells: &[&str], flags: &str) -> Outcome {
    let rows = cells.iter().map(|cell| format!("{cell},21.5,40"));
    scratch.write_lines("log.csv", std::iter::once(format!("{header},temp,rh")).chain(rows));
    scratch.run(&format!("predict model log.csv {flags}"))
}

fn times(outcome: Outcome) -> Vec<String> {
    field(&outcome.ok().lines(), "time")
}

#[test]
fn each_way_to_write_a_time_gives_the_same_instant() {
    let scratch = room::trained();
    for (header, cell, flags) in [
        ("t", "2025-07-09 11:30", "--time t --zone Europe/Berlin"),
        ("t", "2025-07-09 04:30", "--time t --zone -05:00"),
        ("t", "2025-07-09T09:30:00Z", "--time t --zone Asia/Tokyo"),
        (
            "\"Date Time, GMT-05:00\"",
            "07/09/25 04:30:00 AM",
            "--time 'Date Time, GMT-05:00' --date-order mdy",
        ),
        ("t (Asia/Kolkata)", "2025-07-09 15:00", "--time 't (Asia/Kolkata)'"),
        ("Date,Time", "09.07.25,09:30:00", "--time Date,Time"),
        ("Date,Time", "45847,0.3958333333", "--time Date,Time --time-unit days"),
        ("t", "45847.4791666667", "--time t --time-unit days --zone Europe/Berlin"),
        ("t", "1752053400000000", "--time t --time-unit us"),
        ("t", "2507090930", "--time t --time-format %y%m%d%H%M"),
    ] {
        let outcome = read(&scratch, header, &[cell], flags);
        assert!(!outcome.log.contains("WARN"), "{}", outcome.log);
        assert_eq!(times(outcome), ["2025-07-09T09:30:00Z"], "{cell}");
    }
}

#[test]
fn a_time_in_doubt_never_passes_in_silence() {
    let scratch = room::trained();
    read(&scratch, "t", &["45847.39"], "--time t").refused(&["day number", "--time-unit"]);
    read(&scratch, "t (CET)", &["2025-07-09 11:30"], "--time 't (CET)'").refused(&["--zone"]);
    read(&scratch, "Time zone: GMT+2\nt", &["2025-07-09 11:30"; 3], "--time t")
        .refused(&["--zone"]);
    read(&scratch, "t", &["2025-03-30 02:30"], "--time t --zone Europe/Berlin")
        .refused(&["summer time"]);
    read(&scratch, "t", &["1"], "--time t --zone Europe/Bonn").refused(&["--zone"]);
    for cell in ["12", "1970-01-01 00:04", "2165-01-01 00:00"] {
        read(&scratch, "t", &[cell], "--time t").ok().says(&["implausible"]);
    }
}

#[test]
fn the_hour_that_ends_summer_time_is_placed_by_the_order_of_the_rows() {
    let scratch = room::trained();
    let mut cells = ["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"]
        .map(|clock| format!("2025-10-26 {clock}"));
    let mut expected = vec!["2025-10-25T23:40:00Z".to_owned()];
    expected
        .extend((0..7).map(|step| format!("2025-10-26T{:02}:{:02}:00Z", step / 3, step % 3 * 20)));
    for _ in 0..2 {
        let outcome = read(
            &scratch,
            "t",
            &cells.each_ref().map(String::as_str),
            "--time t --zone Europe/Berlin",
        );
        assert_eq!(times(outcome.says(&["twice"])), expected);
        cells.reverse();
        expected.reverse();
    }
}

#[test]
fn a_timestamp_among_the_inputs_is_its_hour_and_weekday_in_the_bundles_zone() {
    // The office is busy on weekdays from 9 to 17, in Tokyo. 2025-03-03 is a Monday.
    let scratch = Scratch::new();
    let row = |n: usize| {
        let busy = n / 48 % 7 < 5 && (18..34).contains(&(n % 48));
        format!("2025-03-{:02} {:02}:{:02},{},{busy}", 3 + n / 48, n % 48 / 2, n % 2 * 30, n % 5)
    };
    scratch
        .write_lines("rows.csv", std::iter::once("at,noise,y".into()).chain((0..48 * 28).map(row)));
    let flags = "--x noise --side at --zone Asia/Tokyo --effort 0.6 --label y --out model --json";
    let found = scratch.ok(&format!("train rows.csv {flags} {QUICK}")).json();
    assert_eq!(found["columns"][1]["kind"], "time");

    scratch.write("new.csv", "id,at,noise\na,2026-06-03 13:10,1\nb,2026-06-03T04:10:00Z,1\nc,2026-06-03T13:10:00Z,1\nd,2026-06-06 13:10,1\n");
    let cloud = scratch.cloud("");
    scratch.ok(&format!("side new.csv --key id --cloud {}", cloud.url));
    for command in ["predict model new.csv", &edge(&cloud.url, "--input new.csv --key id")] {
        assert_eq!(
            field(&scratch.ok(command).lines(), "label"),
            ["true", "true", "false", "false"]
        );
    }
}

#[test]
fn windows_run_forward_in_any_file_and_never_span_a_gap() {
    let scratch = Scratch::new();
    let row = |n: i64| {
        let rising = n / 40 % 2 == 0;
        format!("{},{},{rising}", 1_700_000_000 + n, if rising { n % 8 } else { 7 - n % 8 })
    };
    let write = |name, rows: Vec<String>| {
        scratch.write_lines(name, std::iter::once("time,level,y".into()).chain(rows))
    };
    write("forward.csv", (0..1600).map(row).collect());
    write("backward.csv", (0..1600).rev().map(row).collect());
    let train = |name| {
        format!(
            "train {name} --x level --label y --window 8 --time time --out model --json {QUICK}"
        )
    };
    assert_eq!(
        scratch.ok(&train("backward.csv")).json()["id"],
        scratch.ok(&train("forward.csv")).json()["id"]
    );
    for command in
        ["predict model", "eval model --json", "edge --model model --print-codes --input"]
    {
        let [forward, backward] = ["forward.csv", "backward.csv"]
            .map(|name| scratch.ok(&format!("{command} {name} --time time")).out);
        assert_eq!(forward, backward, "{command}");
    }

    write("gap.csv", (0..4).chain(64..75).map(row).collect());
    assert_eq!(
        times(scratch.run("predict model gap.csv --time time").says(&["gap"])),
        ["2023-11-14T22:14:31Z"]
    );
    assert_eq!(
        times(scratch.run("predict model gap.csv --time time --max-gap 2m")),
        ["2023-11-14T22:14:27Z"]
    );
    let piped = scratch.shell("sidewire predict model - --format csv --time time < backward.csv");
    piped.refused(&["order of time"]);
}
