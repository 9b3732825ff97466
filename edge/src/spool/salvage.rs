//! Opens a spool's database, and copies what is sound out of a damaged one.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags, params};
use sidewire_data::Time;

use super::{
    database::{self, Checked, Commit, FILE, SELECT_COMMITS, is_damage},
    files,
    legend::Legend,
    sealed::{seal, unseal},
};

/// A whole copy that is about to take the database's place.
pub(super) const REPAIRED: &str = "repaired.db";

/// A damaged file is set aside only once its copy is whole, so a repair can be interrupted at any
/// point.
pub(super) fn open(directory: &Path) -> Result<Checked> {
    let path = directory.join(FILE);
    let repaired = directory.join(REPAIRED);
    let aside = directory.join(format!("damaged-{}.db", Time::now().millis()));
    if path.exists() || !repaired.exists() {
        fs::remove_file(&repaired).ok();
        let damage = match database::check(&path) {
            Err(error) if is_damage(&error) => error,
            sound => return sound,
        };
        copy_what_is_sound(&path, &repaired)
            .inspect_err(|_| drop(fs::remove_file(&repaired)))
            .with_context(|| format!("it is damaged ({damage}), and is repaired by a copy"))?;
        tracing::error!(
            "{} is damaged ({damage}). It is set aside as {}",
            path.display(),
            aside.display()
        );
        fs::rename(&path, &aside)?;
    }
    fs::rename(path.with_extension("db-wal"), aside.with_extension("db-wal")).ok();
    fs::rename(&repaired, &path)?;
    database::check(&path)
}

/// Each table is read apart from the others, so damage to one costs nothing of the rest.
fn copy_what_is_sound(damaged: &Path, repaired: &Path) -> Result<()> {
    let old = Connection::open_with_flags(damaged, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // With this, SQLite reads what is left of a file that is shorter than its header says.
    old.execute_batch("PRAGMA writable_schema = ON; PRAGMA locking_mode = EXCLUSIVE").ok();
    let mut new = database::connect(repaired)?;
    // Without a log, the one file is the whole copy.
    new.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = FULL")?;

    let copy = new.transaction()?;
    if let Ok(Some(state)) = database::read_state(&old) {
        copy.execute("INSERT INTO state VALUES (1, ?)", [seal(&state)])?;
    }
    for (bundle, line) in readable_legends(&old).unwrap_or_default() {
        copy.execute("REPLACE INTO legends VALUES (?, ?)", params![bundle, line])?;
    }
    files::copy(&old, &copy)?;
    copy_commits(&old, &copy)?;
    Ok(copy.commit()?)
}

fn readable_legends(old: &Connection) -> rusqlite::Result<Vec<(i64, String)>> {
    let mut query = old.prepare("SELECT bundle, json FROM legends")?;
    let rows = query.query_map([], |row| <(i64, String)>::try_from(row))?.map_while(Result::ok);
    Ok(rows.filter(|(_, line)| unseal::<Legend>(line).is_some()).collect())
}

/// How far a scan of the commits got.
struct Scan {
    /// The end of the last sound commit that it met.
    reached: Option<i64>,
    /// Whether it met a page that cannot be read.
    blocked: bool,
}

/// A scan stops at a bad page. So this leaps ever further until it can read again, and from there
/// goes back to the bad page, and on to the next.
fn copy_commits(old: &Connection, new: &Connection) -> Result<()> {
    let mut known = 0;
    let mut leap = 0;
    while leap < 1 << 53 {
        let from = known + leap;
        let forward = scan(old, new, "end_seq > ?2 ORDER BY end_seq", [known, from])?;
        if leap > 0 && (forward.reached.is_some() || !forward.blocked) {
            scan(old, new, "end_seq > ?1 AND end_seq <= ?2 ORDER BY end_seq DESC", [known, from])?;
        }
        if !forward.blocked {
            break;
        }
        match forward.reached.filter(|&reached| reached > from) {
            Some(reached) => {
                known = reached;
                leap = 1;
            }
            None => leap += leap / 4 + 1,
        }
    }
    Ok(())
}

/// Copies the sound commits that `selection` finds. It fails only if the copy does.
fn scan(old: &Connection, new: &Connection, selection: &str, bounds: [i64; 2]) -> Result<Scan> {
    let mut scan = Scan { reached: None, blocked: true };
    let Ok(mut query) = old.prepare(&format!("{SELECT_COMMITS} WHERE {selection}")) else {
        return Ok(scan);
    };
    let mut rows = query.query(bounds)?;
    while let Ok(row) = rows.next() {
        let Some(row) = row else { return Ok(Scan { blocked: false, ..scan }) };
        if let Ok(Commit { batch, accepted_at }) = Commit::read(row) {
            Commit::insert(new, &batch, accepted_at)?;
            scan.reached = Some(batch.seqs().end as i64);
        }
    }
    Ok(scan)
}

#[cfg(test)]
mod tests {
    use sidewire_service::delivery::{Batch, Codes, Origin};

    use super::*;

    const PAGE: usize = 4096;

    /// A file of `commits` commits of one sample each, whose code has `code_bytes`.
    fn file_with(commits: u64, code_bytes: usize) -> Vec<u8> {
        let directory = tempfile::tempdir().unwrap();
        let database = open(directory.path()).unwrap().database;
        database.execute_batch("BEGIN").unwrap();
        for first_seq in 0..commits {
            let codes = Codes { k: 1, bytes: vec![7; code_bytes] };
            let batch = Batch::new(Origin::from_numbers(1, 1), codes, vec![0]);
            Commit::insert(&database, &Batch { first_seq, ..batch }, 0).unwrap();
        }
        database.execute_batch("COMMIT").unwrap();
        drop(database);
        fs::read(directory.path().join(FILE)).unwrap()
    }

    fn samples_kept(file: &[u8]) -> u64 {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(FILE), file).unwrap();
        open(directory.path()).unwrap().held.iter().map(|(seqs, _)| seqs.end - seqs.start).sum()
    }

    #[test]
    fn a_file_cut_at_any_length_keeps_the_commits_before_the_cut() {
        let whole = file_with(3, 10_000);
        let lengths = (0..whole.len()).step_by(1500);
        let counts: Vec<u64> = lengths.map(|length| samples_kept(&whole[..length])).collect();
        assert!(counts.is_sorted(), "{counts:?}");
        assert_eq!((counts[0], samples_kept(&whole[..whole.len() - 1])), (0, 2));
    }

    #[test]
    fn a_bad_page_costs_only_the_commits_on_it() {
        let whole = file_with(100, 300);
        // The pages before these hold the schema, the state, the legends and the commits' root.
        for page in (2..4).chain(5..whole.len() / PAGE) {
            let mut damaged = whole.clone();
            damaged[page * PAGE..][..8].fill(0xee);
            let on_the_page = if page < 4 { 0 } else { (PAGE / 300) as u64 };
            assert!(samples_kept(&damaged) >= 100 - on_the_page, "page {page}");
        }
    }
}
