-- Samples that have a late label, and those that have raw X, each in the order of their times.
CREATE TABLE IF NOT EXISTS labels (
  place TEXT PRIMARY KEY,
  sample BLOB NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS raw_samples (
  place TEXT PRIMARY KEY,
  sample BLOB NOT NULL
);
