//! Rows that are not data, and tables in other shapes.

use serde_json::json;

use crate::{
    room::{self, HEADER, predict},
    support::{QUICK, Scratch, assert_near, numbers},
};

#[test]
fn rows_that_are_not_data_change_nothing() {
    let scratch = room::trained();
    let expected = predict(&scratch, "room.csv").ok().out;
    let rows = room::rows();
    let [first, second] = [&rows[..90], &rows[90..]].map(|half| half.join("\n"));
    let reversed = |text: &str| -> String {
        text.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect()
    };
    let named: String = rows.iter().zip(1..).map(|(row, n)| format!("\"{n}\",{row}\n")).collect();
    let logger = format!("TOA5,station,CR300,1001,os,program\n{HEADER}\nTS,Deg C,%,\n,Avg,Smp,\n");
    for (text, flags) in [
        (format!("{HEADER}\n{first}\n\u{feff}{HEADER}\n{second}\n"), ""),
        (format!("{HEADER}\n{first}\n{}", reversed(&format!("{HEADER}\n{second}"))), ""),
        (format!("{}Total,4000,9000,\nAverage,20,45,\n", room::text()), ""),
        (format!("{HEADER},note\n{first},checked\n{second}\n"), ""),
        (format!("\"time\",\"temp\",\"rh\",\"state\"\n{named}"), ""),
        (format!("{HEADER}\n{}", named.replace('"', "")), "--row-names"),
        (format!("{first}\n{second}\n"), "--columns time,temp,rh,state"),
        (format!("{logger}{first}\n{logger}{second}\n"), "--header-line 2 --data-line 5"),
        (
            format!("{HEADER}\n{first}\n2025-03-1\0\0\0\n2025-03-14T09:00:00Z,2\n{second}\n"),
            "--bad-rows skip",
        ),
    ] {
        scratch.write("variant.csv", &text);
        assert_eq!(
            predict(&scratch, &format!("variant.csv {flags}")).ok().out,
            expected,
            "{text:.200}"
        );
    }
    predict(&scratch, "variant.csv --bad-rows skip").says(&["2 bad rows were passed over"]);
    predict(&scratch, "variant.csv").refused(&["row 92", "NUL bytes", "--bad-rows skip"]);

    scratch.write("units.csv", format!("{HEADER}\n,°C,%,\n{first}\n"));
    predict(&scratch, "units.csv").refused(&["row 2", "--data-line 3"]);
    scratch.shell("gzip -c room.csv | head -c 600 > cut.csv.gz").ok();
    predict(&scratch, "cut.csv.gz --bad-rows skip").refused(&["cut.csv.gz"]);
}

#[test]
fn arrays_nested_objects_and_names_with_commas_train_as_the_plain_table_does() {
    let scratch = room::trained();
    let expected = scratch.ok("inspect model --json").json()["validation"].clone();
    let object = |row: &String| {
        let cells: Vec<&str> = row.split(',').collect();
        let [temp, rh] = [1, 2].map(|at| cells[at].parse::<f64>().unwrap());
        json!({"sensor": {"a": {"temp": temp}, "rh": rh}, "state": cells[3]})
    };
    let objects: Vec<_> = room::rows().iter().map(object).collect();
    scratch.write("array.json", serde_json::to_string_pretty(&objects).unwrap());
    scratch.write_lines("lines.jsonl", &objects);
    scratch.write("commas.csv", room::text().replacen("temp,rh", "\"Temp, (C)\",\"RH, (%)\"", 1));
    for flags in [
        "array.json --x sensor.a.temp,sensor.rh",
        "lines.jsonl --x sensor",
        "lines.jsonl --x sensor*",
        "commas.csv --x 'Temp, (C),RH, (%)'",
    ] {
        let found =
            scratch.ok(&format!("train {flags} --label state --out other --json {QUICK}")).json();
        assert_eq!(found["validation"], expected, "{flags}");
    }
    scratch.write("cut.json", &scratch.read("array.json")[..3000]);
    scratch.run("analyze cut.json --x sensor.rh --y state").refused(&["cut.json", "array"]);
}

#[test]
fn a_crosstabs_margins_are_left_out_and_its_supplementary_columns_placed() {
    let scratch = Scratch::new();
    let rows = ["68,20,15,5", "119,84,54,29", "26,17,14,14", "7,94,10,16"];
    // The column `copy` repeats the first, and `All` is what pandas calls a margin.
    let line =
        |(name, row): (char, &str)| format!("{name},{row},{}", row.split(',').next().unwrap());
    scratch.write_lines(
        "extra.csv",
        std::iter::once(",w,x,y,z,copy".into()).chain("abcd".chars().zip(rows).map(line)),
    );
    scratch.write(
        "margins.csv",
        ",w,x,y,z,All\na,68,20,15,5,108\nb,119,84,54,29,286\nc,26,17,14,14,71\nd,7,94,10,16,127\nAll,220,215,93,64,592\n",
    );
    let [margins, extra] = ["margins.csv", "extra.csv --supplementary copy"]
        .map(|flags| scratch.ok(&format!("analyze {flags} --crosstab --json --out out")).json());
    for found in [&margins, &extra] {
        assert_near(&numbers(&found["correlations"]), &[0.45691646, 0.14908593, 0.05097489], 1e-7);
    }
    assert_eq!(
        (&extra["y"][4]["name"], &extra["y"][4]["supplementary"]),
        (&"copy".into(), &true.into())
    );
    assert_near(&numbers(&extra["y"][4]["principal"]), &numbers(&extra["y"][0]["principal"]), 1e-9);
}
