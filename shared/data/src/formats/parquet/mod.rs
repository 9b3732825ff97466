//! Apache Parquet: one file, or a directory of parts.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::Opened;
use crate::{
    context::FileContext,
    error::{Error, Result},
    options::{Format, InputOptions},
    value::Value,
};

mod cells;
mod part;

use part::{Part, Partition};

/// What Hive calls a partition whose value is null.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// Adds the Parquet files below `directory`. Writers hide what is not data with `_` or `.`.
fn find_parts(directory: &Path, parts: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(['_', '.']) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            find_parts(&entry.path(), parts)?;
        } else if Format::by_ending(&entry.path()) == Some(Format::Parquet) {
            parts.push(entry.path());
        }
    }
    Ok(())
}

/// The columns that directories such as `site=north` give.
fn partitions(root: &Path, part: &Path) -> Vec<Partition> {
    let directories = part.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten();
    let named = directories.filter_map(|directory| directory.to_str()?.split_once('='));
    let partition = |(name, value): (&str, &str)| {
        let text = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
        let value = if value == NO_VALUE { Value::Missing } else { Value::text(&text) };
        Partition { name: name.to_owned(), value }
    };
    named.map(partition).collect()
}

pub(crate) fn open(path: &Path, context: FileContext, options: &InputOptions) -> Result<Opened> {
    let mut parts = Vec::new();
    if path.is_dir() {
        find_parts(path, &mut parts).map_err(|error| Error::new(&context.name, error))?;
        // By length first, so that part.10 comes after part.9.
        parts.sort_by_cached_key(|part| {
            (part.parent().map(Path::to_owned), part.as_os_str().len(), part.clone())
        });
    } else {
        parts.push(path.to_owned());
    }

    let no_parts = Error::new(&context.name, "it is a directory, and holds no Parquet files");
    let root = path.to_owned();
    let options = options.clone();
    let mut parts = parts
        .into_iter()
        .map(move |part| Part::open(&part, partitions(&root, &part), context.clone(), &options));
    let first = parts.next().ok_or(no_parts)??;
    let columns = first.context.columns.clone();
    let later = parts.flat_map(|part| {
        let error = part.as_ref().err().cloned();
        part.into_iter().flatten().chain(error.map(Err))
    });
    Ok(Opened::new(Some(columns), first.chain(later)))
}
