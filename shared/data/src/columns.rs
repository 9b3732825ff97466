use foldhash::HashMap;
use globset::GlobBuilder;

use crate::error::{Error, Result, quote};

/// Column names, looked up without regard to letter case or stray spaces.
#[derive(Debug, Clone, Default)]
pub struct Columns {
    names: Vec<String>,
    /// `None` marks a name that several columns share.
    exact: HashMap<String, Option<usize>>,
    folded: HashMap<String, Option<usize>>,
    /// Columns that hold an object, whose fields are columns too, as `parent.field`.
    parents: Vec<String>,
    /// How many of the last columns are such fields.
    nested: usize,
}

fn fold(name: &str) -> String {
    crate::vocabulary::plain(name).to_lowercase()
}

fn is_field_of(name: &str, parent: &str) -> bool {
    name.strip_prefix(parent).is_some_and(|rest| rest.starts_with('.'))
}

impl Columns {
    /// Columns with these names, in order.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut columns = Self::default();
        names.into_iter().for_each(|name| columns.push(name.as_ref()));
        columns
    }

    /// The last `nested` of `names` are fields of the others.
    pub(crate) fn with_nested(names: Vec<String>, nested: usize) -> Self {
        let fields = &names[names.len() - nested..];
        let prefixes =
            fields.iter().flat_map(|field| field.match_indices('.').map(|(at, _)| &field[..at]));
        let prefixes: foldhash::HashSet<&str> = prefixes.collect();
        let has_fields = |name: &&String| prefixes.contains(name.as_str());
        let parents = names[..names.len() - nested].iter().filter(has_fields).cloned().collect();
        Self { parents, nested, ..Self::new(&names) }
    }

    pub(crate) fn nested(&self) -> usize {
        self.nested
    }

    /// Adds those of `other` that are new.
    pub(crate) fn merge(&mut self, other: &Self) {
        for name in &other.names {
            if !self.contains(name) {
                self.push(name);
            }
        }
        for parent in &other.parents {
            if !self.parents.contains(parent) {
                self.parents.push(parent.clone());
            }
        }
    }

    fn push(&mut self, name: &str) {
        let name = name.trim();
        let index = Some(self.names.len());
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

    /// For a time that is not one column: the columns of its date and of its clock, which `names`
    /// lists with a comma between them.
    pub(crate) fn date_and_clock<'a>(&self, names: &'a str) -> Option<[&'a str; 2]> {
        let halves = names.match_indices(',').map(|(at, _)| [&names[..at], &names[at + 1..]]);
        let mut halves = halves.take_while(|_| !self.contains(names));
        halves.find(|halves| halves.iter().all(|name| self.contains(name)))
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
            Some(only) if self.names.len() == 1 && only.contains(' ') => {
                format!("The only column is {}. Pass --delimiter or --header-line", quote(only))
            }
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
        let mut selected: Vec<String> = Vec::new();
        for pattern in
            self.split(list).into_iter().map(str::trim).filter(|pattern| !pattern.is_empty())
        {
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

    /// Splits `list` at each comma that is not inside a column's name.
    fn split<'a>(&self, mut list: &'a str) -> Vec<&'a str> {
        let longest = self.names.iter().filter(|name| name.contains(',')).map(String::len).max();
        let mut patterns = Vec::new();
        while !list.is_empty() {
            let ends = list.match_indices(',').map(|(at, _)| at).chain([list.len()]);
            // The list may have other spaces than the name has.
            let within_reach = ends.take_while(|&end| end <= 2 * longest.unwrap_or(0));
            let of_a_name = within_reach.filter(|&end| self.contains(&list[..end])).last();
            let end = of_a_name.or(list.find(',')).unwrap_or(list.len());
            patterns.push(&list[..end]);
            list = list.get(end + 1..).unwrap_or_default();
        }
        patterns
    }

    /// An object's name stands for its fields, and a glob never matches the object itself.
    fn matches(&self, pattern: &str) -> Result<Vec<String>, String> {
        if self.contains(pattern) {
            let name = &self.names[self.position(pattern)?];
            if !self.parents.contains(name) {
                return Ok(vec![name.clone()]);
            }
            return Ok(self
                .names
                .iter()
                .filter(|field| is_field_of(field, name))
                .cloned()
                .collect());
        }
        let glob = GlobBuilder::new(pattern).case_insensitive(true).build();
        let glob = glob.map_err(|error| error.to_string())?.compile_matcher();
        let named =
            self.names.iter().filter(|name| !name.is_empty() && !self.parents.contains(name));
        let found: Vec<_> = named.filter(|name| glob.is_match(name)).cloned().collect();
        if found.is_empty() { Err(self.absent(pattern)) } else { Ok(found) }
    }
}
