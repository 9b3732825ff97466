//! The categories of a column, however their spelling varies.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

/// `1.0` and `1` are one category, as are `a  b` and `a b`, and the two encodings of `é`.
fn canonical(text: &str) -> String {
    match text.split_once(['.', ',']) {
        Some((whole, zeros)) if whole.parse::<i64>().is_ok() && (zeros == "0" || zeros == "00") => {
            whole.to_owned()
        }
        _ => plain(text),
    }
}

pub(crate) fn plain(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").nfc().collect()
}

fn fold(text: &str) -> String {
    canonical(text).to_lowercase()
}

/// Counts the spellings in a column.
#[derive(Debug, Default)]
pub struct Tally(HashMap<String, usize>);

impl Tally {
    /// Counts one occurrence.
    pub fn add(&mut self, spelling: &str) {
        self.add_many(spelling, 1);
    }

    /// Counts several occurrences.
    pub fn add_many(&mut self, spelling: &str, count: usize) {
        match self.0.get_mut(spelling) {
            Some(total) => *total += count,
            None => drop(self.0.insert(spelling.to_owned(), count)),
        }
    }

    /// The number of distinct spellings.
    pub fn spellings(&self) -> usize {
        self.0.len()
    }

    /// Two spellings that differ only in letter case, if there are any.
    pub fn case_clash(&self) -> Option<(String, String)> {
        let mut seen = HashMap::new();
        self.vocabulary(true, 0).values.into_iter().find_map(|value| {
            seen.insert(fold(&value), value.clone()).map(|earlier| (earlier, value))
        })
    }

    /// The categories seen at least `least` times, sorted, each in its most frequent spelling.
    pub fn vocabulary(&self, keep_case: bool, least: usize) -> Vocabulary {
        let mut groups: BTreeMap<String, Vec<(usize, &String)>> = BTreeMap::new();
        for (spelling, &count) in &self.0 {
            let key = if keep_case { canonical(spelling) } else { fold(spelling) };
            groups.entry(key).or_default().push((count, spelling));
        }
        let frequent = groups
            .into_values()
            .filter(|group| group.iter().map(|(count, _)| count).sum::<usize>() >= least);
        let usual = frequent.filter_map(|group| {
            group.into_iter().min_by_key(|&(count, spelling)| (usize::MAX - count, spelling))
        });
        usual.map(|(_, spelling)| spelling.clone()).collect::<Vec<_>>().into()
    }
}

/// Categories with their positions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Vocabulary {
    values: Vec<String>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

impl Vocabulary {
    /// The categories, in order.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// The position of a category: by its spelling, or else in any letter case, or else without
    /// the zeros that end `1.50`.
    pub fn position(&self, text: &str) -> Option<usize> {
        let exact = self.exact.get(text).or_else(|| self.exact.get(&canonical(text)));
        let shortest = || text.contains('.').then(|| text.parse::<f64>().ok()).flatten();
        let as_number = || self.exact.get(&shortest()?.to_string());
        exact.or_else(|| self.folded.get(&fold(text))).or_else(as_number).copied()
    }
}

impl From<Vec<String>> for Vocabulary {
    fn from(values: Vec<String>) -> Self {
        let index = |key: fn(&str) -> String| values.iter().map(|v| key(v)).zip(0..).collect();
        Self { exact: index(canonical), folded: index(fold), values }
    }
}

impl From<Vocabulary> for Vec<String> {
    fn from(vocabulary: Vocabulary) -> Self {
        vocabulary.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_merge_but_leading_zeros_do_not() {
        let mut tally = Tally::default();
        ["1", "1.0", "1", "007", "7", "Oak", "oak", "Oak"].iter().for_each(|text| tally.add(text));
        let merged = tally.vocabulary(false, 1);
        assert_eq!(merged.values(), ["007", "1", "7", "Oak"]);
        assert_eq!((merged.position("1.0"), merged.position("OAK")), (Some(1), Some(3)));
        assert_eq!(tally.case_clash(), Some(("Oak".into(), "oak".into())));
        let kept = tally.vocabulary(true, 1);
        assert_ne!(kept.position("Oak"), kept.position("oak"));
        assert_eq!(Vocabulary::from(vec!["\u{e9}".to_owned()]).position("e\u{301}"), Some(0));
    }
}
