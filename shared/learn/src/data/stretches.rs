//! Holds out stretches of time. Rows of a log resemble their neighbours, so rows held out at
//! random would be answered from memory.

use std::{collections::HashMap, ops::Range};

use rand::RngExt;
use sidewire_data::{KeyColumns, Record, SideWindow, Time, WindowShape};

use super::rows::{Partition, Rows};
use crate::{error::Result, layers::Rng};

/// Tried in turn, until the gaps leave enough rows. Few and long stretches are the most like the
/// future, and several see more of what varies.
const STRETCHES: [usize; 3] = [4, 2, 1];
/// The share of the rows that is left out on each side of a stretch.
const GAP: f64 = 0.01;
/// The share of the rows that are not held out which the gaps should leave for training.
const ENOUGH: f64 = 0.6;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Train,
    HeldOut,
    Gap,
}

/// The order of a task's rows in time, and which of them share readings.
pub(super) struct Timeline {
    /// Every row, earliest first. Without times, that is the file's order.
    order: Vec<usize>,
    /// For each row, if a column gives it.
    times: Vec<Option<Time>>,
    /// The rows of each key, earliest first.
    series: Vec<Vec<usize>>,
    /// A sample shares readings of X or of S with at most this many on each side of it in its series.
    overlap: usize,
}

impl Timeline {
    pub(super) fn new(
        records: &[&Record],
        columns: &KeyColumns,
        window: Option<WindowShape>,
        side_window: Option<&SideWindow>,
    ) -> Result<Self> {
        let times = records.iter().map(|record| columns.sample_time(record));
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let mut order: Vec<usize> = (0..records.len()).collect();
        order.sort_by_key(|&row| times[row]);

        let mut series: HashMap<_, Vec<usize>> = HashMap::new();
        if window.is_some() || side_window.is_some() {
            for &row in &order {
                series.entry(columns.key(records[row])?).or_default().push(row);
            }
        }
        let series: Vec<Vec<usize>> = series.into_values().collect();

        let mut overlap = window.map_or(0, |shape| (shape.length - 1) / shape.hop);
        for (rows, side_window) in series.iter().zip(side_window.into_iter().cycle()) {
            let own: Vec<i64> =
                rows.iter().filter_map(|&row| times[row]).map(Time::millis).collect();
            for (position, time) in own.iter().enumerate() {
                let first_sharing =
                    own.partition_point(|earlier| time - earlier > side_window.span_ms());
                overlap = overlap.max(position - first_sharing);
            }
        }
        Ok(Self { order, times, series, overlap })
    }

    /// Holds out about `fraction` of the rows, and says which in words. Rows in the gaps are on
    /// neither side.
    pub(super) fn hold_out(
        &self,
        all: &Rows,
        labels: &[u32],
        fraction: f64,
        rng: &mut Rng,
    ) -> (Partition, String) {
        let mut roles = Vec::new();
        let mut description = String::new();
        let count = |roles: &[Role], role| roles.iter().filter(|&&own| own == role).count();
        for stretches in STRETCHES {
            let spans = self.spans(stretches, fraction, rng);
            roles = self.assign(&spans);
            let moved = self.balance_classes(&mut roles, labels, fraction);
            self.part_windows(&mut roles);

            let gaps = count(&roles, Role::Gap);
            description = self.describe(&spans, moved, gaps);
            let train = count(&roles, Role::Train);
            if train as f64 >= ENOUGH * (train + gaps) as f64 {
                break;
            }
        }
        let with = |role| all.iter().filter(|&(row, _)| roles[row] == role).collect();
        (Partition { kept: with(Role::Train), held: with(Role::HeldOut) }, description)
    }

    /// One stretch of `order` in each equal part. The last is the latest rows. The others start at
    /// random, so that they do not all fall on the same hour of a daily cycle.
    fn spans(&self, stretches: usize, fraction: f64, rng: &mut Rng) -> Vec<Range<usize>> {
        let rows = self.order.len();
        let span = |part: usize| {
            let part_start = part * rows / stretches;
            let part_end = (part + 1) * rows / stretches;
            let length = ((part_end - part_start) as f64 * fraction).ceil() as usize;
            let latest = part_end - length;
            let start =
                if part + 1 == stretches { latest } else { rng.random_range(part_start..=latest) };
            start..start + length
        };
        (0..stretches).map(span).collect()
    }

    fn assign(&self, spans: &[Range<usize>]) -> Vec<Role> {
        let rows = self.order.len();
        let gap = (GAP * rows as f64) as usize;
        let mut roles = vec![Role::Train; rows];
        for (margin, role) in [(gap, Role::Gap), (0, Role::HeldOut)] {
            for span in spans {
                let around = span.start.saturating_sub(margin)..(span.end + margin).min(rows);
                self.order[around].iter().for_each(|&row| roles[row] = role);
            }
        }
        roles
    }

    /// Where classes were recorded one after another, the stretches miss some and swallow others.
    /// Such a class gives its own latest rows instead. Returns how many do.
    fn balance_classes(&self, roles: &mut [Role], labels: &[u32], fraction: f64) -> usize {
        let mut by_class = self.order.clone();
        by_class.sort_by_key(|&row| labels[row]);
        let mut moved = 0;
        for class in by_class.chunk_by(|&a, &b| labels[a] == labels[b]) {
            let share = |role| {
                class.iter().filter(|&&row| roles[row] == role).count() as f64 / class.len() as f64
            };
            if share(Role::HeldOut) >= fraction / 4.0
                && share(Role::Train) >= (1.0 - fraction) / 2.0
            {
                continue;
            }
            let held = (class.len() as f64 * fraction).round() as usize;
            let first_held = (class.len() - held).max(1);
            let first_in_gap = (first_held - held / 10).max(1);
            for (position, &row) in class.iter().enumerate() {
                roles[row] = match position {
                    _ if position >= first_held => Role::HeldOut,
                    _ if position >= first_in_gap => Role::Gap,
                    _ => Role::Train,
                };
            }
            moved += 1;
        }
        moved
    }

    /// Leaves out each training window that shares a reading with a held-out one.
    fn part_windows(&self, roles: &mut [Role]) {
        let mut sweep = |rows: &mut dyn Iterator<Item = &usize>| {
            let mut since_held_out = usize::MAX;
            for &row in rows {
                since_held_out =
                    if roles[row] == Role::HeldOut { 0 } else { since_held_out.saturating_add(1) };
                if (1..=self.overlap).contains(&since_held_out) {
                    roles[row] = Role::Gap;
                }
            }
        };
        for series in &self.series {
            sweep(&mut series.iter());
            sweep(&mut series.iter().rev());
        }
    }

    fn describe(&self, spans: &[Range<usize>], moved: usize, gaps: usize) -> String {
        let mut text = match spans.len() {
            1 => "the latest stretch of time".to_owned(),
            count => format!("{count} stretches of time, the latest among them"),
        };
        let latest = spans.last().and_then(|span| self.order.get(span.start));
        if let Some(time) = latest.and_then(|&row| self.times[row]) {
            text += &format!(" (from {time})");
        }
        if moved > 0 {
            text += &format!(", and the latest rows of {moved} classes that those miss or swallow");
        }
        text + &format!(", with {gaps} samples left out as gaps")
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use sidewire_data::{Table, Value};

    use super::*;

    /// Two machines take turns, and the file has the newest row first.
    fn split(labels: &[u32], window: Option<WindowShape>, seed: u64) -> Partition {
        let row = |row: i64| vec![Value::Integer(row % 2), Value::Integer(1_700_000_000 - row / 2)];
        let table = Table::from_rows("log", &["key", "time"], (0..labels.len() as i64).map(row));
        let columns = KeyColumns { key: Some("key".into()), time: Some("time".into()) };
        let records: Vec<&Record> = table.records.iter().collect();
        let all = (0..labels.len()).map(|row| (row, 1.0)).collect();
        let timeline = Timeline::new(&records, &columns, window, None).unwrap();
        timeline.hold_out(&all, labels, 0.2, &mut Rng::seed_from_u64(seed)).0
    }

    #[test]
    fn no_reading_is_on_both_sides_and_the_latest_rows_are_held_out() {
        for (seed, rows) in (0..20).zip([300, 2000].into_iter().cycle()) {
            let labels: Vec<u32> = (0..rows).map(|row| row / 14 % 3).collect();
            let shape = WindowShape { length: 100, hop: 5 };
            let Partition { kept, held } = split(&labels, Some(shape), seed);
            assert!(held.indices.contains(&0) && kept.indices.len() > rows as usize * 2 / 5);
            for (a, b) in kept.indices.iter().flat_map(|a| held.indices.iter().map(move |b| (a, b)))
            {
                assert!(
                    a % 2 != b % 2 || a.abs_diff(*b) / 2 * shape.hop >= shape.length,
                    "{a} {b}"
                );
            }
        }
    }

    #[test]
    fn classes_recorded_one_after_another_are_all_on_both_sides() {
        let labels: Vec<u32> = (0..3000).map(|row| row / 100).collect();
        let Partition { kept, held } = split(&labels, None, 0);
        for class in 0..30 {
            let count =
                |rows: &Rows| rows.indices.iter().filter(|&&row| labels[row] == class).count();
            assert!(count(&kept) >= 40 && count(&held) >= 5, "class {class}");
        }
    }
}
