-- Empty for a source that only format version 1 has written.
ALTER TABLE sources ADD COLUMN ledger BLOB NOT NULL DEFAULT x'';

-- A cloud draws a new name each time it starts to write, so a restored store gives the same run
-- ids other names. A run has the name in the last row at or before its id, or else 0.
CREATE TABLE history (
  first_run INTEGER PRIMARY KEY,
  name INTEGER NOT NULL
);

-- Runs that were rejected for want of their bundle.
CREATE TABLE awaiting (
  run INTEGER PRIMARY KEY,
  bundle INTEGER NOT NULL,
  encoder INTEGER NOT NULL -- 0 if it is not known
);
CREATE INDEX awaiting_by_origin ON awaiting (bundle, encoder);

-- Written and emptied, to learn whether a write of some size fits.
CREATE TABLE probe (padding BLOB NOT NULL);
