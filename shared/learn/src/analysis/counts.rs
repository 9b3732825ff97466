//! Sparse counts of (x, s, y). No one-hot matrix is built.

use std::borrow::Cow;

use foldhash::HashMap;
use sidewire_data::{Record, Tally, Vocabulary};

use super::Roles;
use crate::{Error, LetterCase, Result, Settings};

/// Several columns make one category.
pub(super) fn joint<'a>(
    record: &'a Record,
    columns: &'a [String],
) -> sidewire_data::Result<Cow<'a, str>> {
    let mut parts = columns.iter().map(|column| record.optional_cell(column)?.category());
    let first = parts.next().unwrap_or(Ok("".into()))?;
    parts.try_fold(first, |joined, part| Ok(format!("{joined} | {}", part?).into()))
}

/// The positions of x, s and y, and their count.
pub(super) type Cell = ([u32; 3], f64);

#[derive(Debug, Clone)]
pub(super) struct Counts {
    pub(super) place: String,
    pub(super) columns: Roles,
    pub(super) names: [Vocabulary; 3],
    /// Sorted, and each above 0.
    pub(super) cells: Vec<Cell>,
}

/// Counts by spelling, in order of appearance.
#[derive(Default)]
pub(super) struct Counter {
    spellings: [HashMap<String, u32>; 3],
    cells: Vec<Cell>,
    merged: usize,
}

fn merge(cells: &mut Vec<Cell>) {
    cells.sort_unstable_by_key(|cell| cell.0);
    cells.dedup_by(|next, kept| {
        kept.1 += if next.0 == kept.0 { next.1 } else { 0.0 };
        next.0 == kept.0
    });
}

impl Counter {
    pub(super) fn add(&mut self, names: [&str; 3], count: f64) {
        let at = std::array::from_fn(|role| {
            let known = &mut self.spellings[role];
            let next = known.len() as u32;
            known
                .get(names[role])
                .copied()
                .unwrap_or_else(|| *known.entry(names[role].to_owned()).or_insert(next))
        });
        self.cells.push((at, count));
        if self.cells.len() > 2 * self.merged + (1 << 20) {
            merge(&mut self.cells);
            self.merged = self.cells.len();
        }
    }

    /// Merges spellings. With `in_order`, categories stay as the file has them; else they are sorted.
    pub(super) fn finish(
        mut self,
        place: &str,
        columns: Roles,
        in_order: bool,
        settings: &Settings,
    ) -> Result<Counts> {
        let mut names: [Vocabulary; 3] = Default::default();
        self.cells.retain(|cell| cell.1 > 0.0);
        if self.cells.is_empty() {
            return Err(Error::data(place, "every count is 0"));
        }
        for (role, spellings) in self.spellings.iter().enumerate() {
            let mut rows = vec![0; spellings.len()];
            let mut tally = Tally::default();
            self.cells.iter().for_each(|cell| rows[cell.0[role] as usize] += 1);
            let mut listed: Vec<_> = spellings.iter().collect();
            listed.sort_unstable_by_key(|&(_, id)| id);
            listed
                .iter()
                .zip(&rows)
                .filter(|(_, rows)| **rows > 0)
                .for_each(|((name, _), &rows)| tally.add_many(name, rows));
            if settings.letter_case.is_none()
                && let Some((a, b)) = tally.case_clash()
            {
                tracing::warn!(
                    "{place}: {a:?} and {b:?} count as one category. --letter-case keep tells them apart"
                );
            }
            names[role] = tally.vocabulary(settings.letter_case == Some(LetterCase::Keep), 1);
            if in_order {
                let mut values = names[role].values().to_vec();
                values.sort_by_key(|value| spellings[value]);
                names[role] = values.into();
            }
            let positions: Vec<_> =
                listed.iter().map(|(name, _)| names[role].position(name)).collect();
            let empty: Vec<_> = listed
                .iter()
                .zip(&positions)
                .filter(|(_, at)| at.is_none())
                .map(|((name, _), _)| name)
                .collect();
            if !empty.is_empty() {
                tracing::warn!(
                    "{place}: dropped {} empty categories: {:?}",
                    empty.len(),
                    &empty[..empty.len().min(8)]
                );
            }
            self.cells.iter_mut().for_each(|cell| {
                cell.0[role] = positions[cell.0[role] as usize].unwrap_or(0) as u32
            });
        }
        merge(&mut self.cells);
        Ok(Counts { place: place.to_owned(), columns, names, cells: self.cells })
    }
}

impl Counts {
    pub(super) fn of_records(
        place: &str,
        records: impl Iterator<Item = sidewire_data::Result<Record>>,
        roles: &Roles,
        weight: Option<&str>,
        settings: &Settings,
    ) -> Result<Self> {
        let mut counter = Counter::default();
        let mut blank = 0;
        for record in records {
            let record = record?;
            let [x, side, y] = roles.each_ref().map(|columns| joint(&record, columns));
            let x = x?;
            let side = side?;
            let y = y?;
            // Such as a row of totals. Counted, it would be a perfect correlation.
            if [&x, &y].iter().all(|name| name.split(" | ").all(str::is_empty)) {
                blank += 1;
                continue;
            }
            counter.add(
                [&x, &side, &y],
                weight.map_or(Ok(1.0), |column| record.cell(column)?.count())?,
            );
        }
        if blank > 0 {
            tracing::warn!("{place}: {blank} rows have neither X nor Y, and are left out");
        }
        counter.finish(place, roles.clone(), false, settings).inspect(Self::warn_of_strays)
    }

    fn warn_of_strays(&self) {
        for role in [0, 2] {
            let names = self.names[role].values();
            let column = self.columns[role].join(",");
            let mut totals = vec![0.0; names.len()];
            self.cells.iter().for_each(|cell| totals[cell.0[role] as usize] += cell.1);
            if let Some(at) = totals.iter().position(|&total| total == 1.0) {
                tracing::warn!(
                    "in {column:?}, {:?} occurs only once. Such a category can take an axis of its own",
                    names[at]
                );
            }
            if self.names[role].position("").is_some() {
                tracing::warn!("in {column:?}, a missing value counts as a category");
            }
        }
    }

    /// The cells of `other` by these categories. One that is not among them is past the last.
    pub(super) fn align(&self, other: &Self) -> Vec<Cell> {
        let position = |role: usize, at: u32| {
            self.names[role]
                .position(&other.names[role].values()[at as usize])
                .map_or(u32::MAX, |at| at as u32)
        };
        other
            .cells
            .iter()
            .map(|&(at, count)| (std::array::from_fn(|role| position(role, at[role])), count))
            .collect()
    }
}

/// The counts of X and S, with S in the place of Y.
pub(super) fn side_as_y(cells: &[Cell]) -> Vec<Cell> {
    let mut pairs = cells.iter().map(|&([x, side, _], count)| ([x, 0, side], count)).collect();
    merge(&mut pairs);
    pairs
}
