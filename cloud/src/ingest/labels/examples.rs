//! Kept samples with their side rows, as training reads them.

use sidewire_data::limits::{MESSAGE_BYTES, SIDE_WINDOW};
use sidewire_model::Sensor;

use crate::{
    error::{Error, Result},
    sides::{Freshness, SensorCode, find_codes},
    store::{ALWAYS, Kept, Shelf, SideRow, Store, place_before},
};

/// A page ends once it has this much, which leaves room for one more example.
const PAGE_BYTES: usize = MESSAGE_BYTES / 4;
/// Side rows are looked up for so many samples at once.
const LOOKUPS_AT_ONCE: usize = 32;

pub(crate) struct ExampleQuery {
    pub(crate) shelf: Shelf,
    /// Empty means from the first.
    pub(crate) cursor: String,
    pub(crate) since: Option<i64>,
    pub(crate) until: Option<i64>,
    /// The most that an example is given.
    pub(crate) side_rows: usize,
    /// Those whose codes an example is given.
    pub(crate) sensors: Vec<String>,
}

pub(crate) struct Example {
    pub(crate) sample: Kept,
    /// Its key's latest as of its time, oldest first.
    pub(crate) side: Vec<SideRow>,
    /// Each sensor's name and its latest code as of that time, unless that is stale or suspect.
    pub(crate) codes: Vec<(String, SensorCode)>,
}

pub(crate) struct ExamplePage {
    /// In the order of their times.
    pub(crate) examples: Vec<Example>,
    pub(crate) cursor: String,
    pub(crate) end: bool,
}

fn with_side_rows(store: &mut dyn Store, samples: &[Kept], count: usize) -> Result<Vec<Example>> {
    let asked: Vec<(&str, i64)> =
        samples.iter().map(|sample| (&*sample.key, sample.time)).collect();
    let mut examples = Vec::new();
    let mut bytes = 0;
    for (sample, newest) in samples.iter().zip(store.as_of(&asked)?) {
        let row = |time, json| SideRow {
            key: String::new(),
            time: (time != ALWAYS).then_some(time),
            json,
        };
        let mut side = Vec::new();
        if let Some(json) = newest.json.filter(|_| count > 0 && !sample.is_side_stale) {
            if count > 1 {
                let earlier = store.rows_before(&sample.key, newest.from, count - 1)?;
                side.extend(earlier.into_iter().map(|earlier| row(earlier.time, earlier.json)));
            }
            side.push(row(newest.from, json));
        }
        let example = Example { sample: sample.clone(), side, codes: Vec::new() };
        bytes += example.bytes();
        examples.push(example);
        if bytes >= PAGE_BYTES {
            break;
        }
    }
    Ok(examples)
}

fn add_codes(
    store: &mut dyn Store,
    examples: &mut [Example],
    sensor: &str,
    freshness: Freshness,
) -> Result<()> {
    let asked =
        Vec::from_iter(examples.iter().map(|example| (&*example.sample.key, example.sample.time)));
    let found = find_codes(store, sensor, &asked, freshness)?;
    for (example, found) in examples.iter_mut().zip(found) {
        example.codes.extend(
            found.code.filter(|code| !code.is_suspect).map(|code| (sensor.to_owned(), code)),
        );
    }
    Ok(())
}

impl Example {
    fn bytes(&self) -> usize {
        let side: usize = self.side.iter().map(|row| 24 + row.json.len()).sum();
        let codes: usize =
            self.codes.iter().map(|(name, own)| 32 + name.len() + own.code.len()).sum();
        self.sample.bytes() + side + codes
    }
}

pub(super) fn read_page(
    store: &mut dyn Store,
    query: ExampleQuery,
    freshness: Freshness,
) -> Result<ExamplePage> {
    let ExampleQuery { shelf, mut cursor, since, until, side_rows, sensors } = query;
    if sensors.len() > Sensor::MOST {
        return Err(Error::Invalid(format!("a bundle has at most {} sensors", Sensor::MOST)));
    }
    if !cursor.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(Error::invalid("that is not a cursor among labels"));
    }
    if side_rows > SIDE_WINDOW {
        return Err(Error::Invalid(format!("a sample has at most {SIDE_WINDOW} side rows")));
    }
    let start = place_before(since.unwrap_or(i64::MIN)).max(cursor.clone());
    let samples = store.kept(shelf, &start, &place_before(until.unwrap_or(i64::MAX)))?;

    let mut examples = Vec::new();
    let mut bytes = 0;
    while examples.len() < samples.len() && bytes < PAGE_BYTES {
        let rest = &samples[examples.len()..];
        let mut more = with_side_rows(store, &rest[..rest.len().min(LOOKUPS_AT_ONCE)], side_rows)?;
        for sensor in &sensors {
            add_codes(store, &mut more, sensor, freshness)?;
        }
        bytes += more.iter().map(Example::bytes).sum::<usize>();
        examples.extend(more);
    }
    if shelf == Shelf::Raw {
        for Example { sample, .. } in &mut examples {
            sample.truth = store.with_label(sample)?.and_then(|labelled| labelled.truth);
        }
    }
    if let Some(last) = examples.last() {
        cursor = last.sample.place();
    }
    let end = examples.len() == samples.len() && samples.len() < shelf.step();
    Ok(ExamplePage { examples, cursor, end })
}
