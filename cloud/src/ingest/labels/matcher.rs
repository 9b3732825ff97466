//! Which of some labels belongs to a result.

use std::collections::{BTreeMap, HashMap};

use sidewire_service::delivery::SampleId;

use crate::store::{StoredResult, Truth};

/// The samples that a label is for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Subject {
    Id(SampleId),
    /// The samples with this key and time.
    Moment {
        key: String,
        time: i64,
    },
    /// Every sample with this key.
    Key(String),
}

#[derive(Debug, Clone)]
pub(crate) struct Label {
    pub(crate) subject: Subject,
    pub(crate) truth: Truth,
}

/// Each list holds the places of the labels for one subject, in their order.
#[derive(Default)]
pub(super) struct Matcher<'a> {
    by_id: BTreeMap<&'a SampleId, Vec<usize>>,
    by_moment: HashMap<&'a str, BTreeMap<i64, Vec<usize>>>,
    by_key: HashMap<&'a str, Vec<usize>>,
    /// Of `by_moment`, rising.
    times: Vec<i64>,
    /// How far a label's time may be from its sample's, in milliseconds.
    within: i64,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(labels: &'a [Label], within: i64) -> Self {
        let mut matcher = Self { within, ..Self::default() };
        for (place, label) in labels.iter().enumerate() {
            let alike = match &label.subject {
                Subject::Id(id) => matcher.by_id.entry(id).or_default(),
                Subject::Key(key) => matcher.by_key.entry(key).or_default(),
                Subject::Moment { key, time } => {
                    matcher.times.push(*time);
                    matcher.by_moment.entry(key).or_default().entry(*time).or_default()
                }
            };
            alike.push(place);
        }
        matcher.times.sort_unstable();
        matcher
    }

    /// In their order.
    pub(super) fn ids(&self) -> Vec<&'a SampleId> {
        self.by_id.keys().copied().collect()
    }

    /// Every id has been found, or is known to have no result.
    pub(super) fn forget_ids(&mut self) {
        self.by_id.clear();
    }

    /// Whether a result with a time from `earliest` to `latest` could match.
    pub(super) fn may_match(&self, earliest: i64, latest: i64) -> bool {
        let next = self.times.partition_point(|&time| time < earliest.saturating_sub(self.within));
        let has_time =
            self.times.get(next).is_some_and(|&time| time <= latest.saturating_add(self.within));
        has_time || !self.by_id.is_empty() || !self.by_key.is_empty()
    }

    fn nearest_moment(&self, result: &StoredResult) -> Option<&Vec<usize>> {
        let moments = self.by_moment.get(result.key.as_str())?;
        let around =
            [moments.range(..result.time).next_back(), moments.range(result.time..).next()];
        let distance = |time: i64| time.abs_diff(result.time);
        let (&time, places) =
            around.into_iter().flatten().min_by_key(|&(&time, _)| distance(time))?;
        (distance(time) <= self.within as u64).then_some(places)
    }

    /// The places of the labels that fit `result`. The greatest is the one that holds.
    pub(super) fn places(&self, result: &StoredResult) -> impl Iterator<Item = usize> {
        let lists = [
            self.by_id.get(&result.id),
            self.nearest_moment(result),
            self.by_key.get(result.key.as_str()),
        ];
        lists.into_iter().flatten().flatten().copied()
    }
}
