CREATE TABLE side (
  key TEXT NOT NULL,
  time INTEGER NOT NULL, -- the least integer for a row without a time
  json TEXT NOT NULL,
  PRIMARY KEY (key, time)
) WITHOUT ROWID;

CREATE TABLE sources (
  device TEXT NOT NULL,
  epoch INTEGER NOT NULL,
  next_seq INTEGER NOT NULL,
  last_run INTEGER NOT NULL,
  PRIMARY KEY (device, epoch)
) WITHOUT ROWID;

-- One row for each run of consecutive results from one source.
CREATE TABLE runs (
  id INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, because cursors hold it
  previous INTEGER NOT NULL, -- the source's run before this, or 0
  stored_at INTEGER NOT NULL,
  device TEXT NOT NULL,
  epoch INTEGER NOT NULL,
  usual_key TEXT NOT NULL,
  samples BLOB NOT NULL, -- a BatchRecord
  answers BLOB NOT NULL -- an AnswersRecord, or empty once a later run has replaced this one
);

-- Results outlive their bundle.
CREATE TABLE bundles (
  id INTEGER PRIMARY KEY,
  labels TEXT NOT NULL -- a JSON list
);
