//! A small log of a room, and a bundle for it.

use crate::support::{Outcome, QUICK, Scratch};

pub(crate) const HEADER: &str = "time,temp,rh,state";

pub(crate) fn rows() -> Vec<String> {
    let row = |n: usize| {
        let temp = 10 + n * 7 % 20;
        let state = if temp < 20 { "cool" } else { "warm" };
        format!("2025-03-14T{:02}:{:02}:00Z,{temp}.5,{},{state}", n / 60, n % 60, 30 + n % 50)
    };
    (0..200).map(row).collect()
}

pub(crate) fn text() -> String {
    format!("{HEADER}\n{}\n", rows().join("\n"))
}

/// With `room.csv`, and `model` trained on it.
pub(crate) fn trained() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("room.csv", text());
    scratch.ok(&format!("train room.csv --x temp,rh --label state --out model {QUICK}"));
    scratch
}

/// `data` may have flags after it.
pub(crate) fn predict(scratch: &Scratch, data: &str) -> Outcome {
    scratch.run(&format!("predict model {data} --time time --probabilities"))
}
