use std::collections::HashMap;

use globset::GlobBuilder;

use crate::{Error, Result, error::quote};

/// Column names, looked up without regard to letter case or stray spaces.
#[derive(Debug, Clone, Default)]
pub struct Columns {
    names: Vec<String>,
    /// `None` marks a name that several columns share.
    exact: HashMap<String, Option<usize>>,
    folded: HashMap<String, Option<usize>>,
}

fn fold(name: &str) -> String {
    crate::vocabulary::plain(name).to_lowercase()
}

impl Columns {
    /// Columns with these names, in order.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut columns = Self::default();
        names.into_iter().for_each(|name| columns.push(name.as_ref()));
        columns
    }

    pub(crate) fn push(&mut self, name: &str) {
        let (name, index) = (name.trim(), Some(self.names.len()));
        self.exact.entry(name.to_owned()).and_modify(|at| *at = None).or_insert(index);
        self.folded.entry(fold(name)).and_modify(|at| *at = None).or_insert(index);
        self.names.push(name.to_owned());
    }

    /// The names, in the file's order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// `Some(None)` when several columns have the name.
    fn find(&self, name: &str) -> Option<Option<usize>> {
        self.exact.get(name).or_else(|| self.folded.get(&fold(name))).copied()
    }

    /// Whether any column has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// The position of the column `name`, or the reason that there is none.
    pub(crate) fn position(&self, name: &str) -> Result<usize, String> {
        match self.find(name) {
            Some(Some(index)) => Ok(index),
            Some(None) => Err(format!("several columns are named {}. Rename one", quote(name))),
            None => Err(self.absent(name)),
        }
    }

    fn absent(&self, name: &str) -> String {
        let likeness = |other: &&String| strsim::jaro_winkler(&fold(name), &fold(other));
        let nearest = self.names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = match nearest {
            Some(nearest) if likeness(&nearest) > 0.8 => {
                format!("Did you mean {}?", quote(nearest))
            }
            _ => {
                let shown: Vec<_> = self.names.iter().take(12).map(|name| quote(name)).collect();
                let more = if self.names.len() > shown.len() { ", ..." } else { "" };
                format!("The columns are {}{more}", shown.join(", "))
            }
        };
        format!("there is no column {}. {hint}", quote(name))
    }

    /// Expands a comma-separated list of names and globs. `place` names the file in errors.
    ///
    /// A glob's matches are sorted, so the order of a file's columns changes nothing.
    pub fn select(&self, list: &str, place: &str) -> Result<Vec<String>> {
        let patterns = if self.contains(list) { vec![list] } else { list.split(',').collect() };
        let mut selected: Vec<String> = Vec::new();
        for pattern in patterns.into_iter().map(str::trim).filter(|pattern| !pattern.is_empty()) {
            let mut matches = self.matches(pattern).map_err(|cause| Error::new(place, cause))?;
            matches.sort_by_cached_key(|name| fold(name));
            matches.retain(|name| !selected.contains(name));
            selected.extend(matches);
        }
        if selected.is_empty() {
            return Err(Error::new(place, format!("{} names no column", quote(list))));
        }
        Ok(selected)
    }

    fn matches(&self, pattern: &str) -> Result<Vec<String>, String> {
        if self.contains(pattern) {
            return Ok(vec![self.names[self.position(pattern)?].clone()]);
        }
        let glob = GlobBuilder::new(pattern).case_insensitive(true).build();
        let glob = glob.map_err(|error| error.to_string())?.compile_matcher();
        let named = self.names.iter().filter(|name| !name.is_empty());
        let found: Vec<_> = named.filter(|name| glob.is_match(name)).cloned().collect();
        if found.is_empty() { Err(self.absent(pattern)) } else { Ok(found) }
    }
}
