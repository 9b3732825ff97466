-- One row. A write of results locks it until its commit, so ids become visible in their order.
CREATE TABLE head (
  format integer NOT NULL,
  last_id bigint NOT NULL DEFAULT 0,
  -- No result up to this id is shown. Its partition may not have been dropped yet.
  expired_through bigint NOT NULL DEFAULT 0,
  -- When the partition of last_id was made, or null if the next result starts another.
  partition_since timestamptz
);

-- A partition holds the ids whose upper 32 bits are its number.
CREATE TABLE partitions (
  number integer PRIMARY KEY,
  last_id bigint -- null while it is the newest
);

CREATE TABLE stored_results (
  id bigint NOT NULL PRIMARY KEY,
  epoch bigint NOT NULL,
  seq bigint NOT NULL,
  time timestamptz NOT NULL, -- no earlier than PostgreSQL allows
  time_ms bigint NOT NULL,
  side_time_ms bigint,
  stored_at timestamptz NOT NULL,
  value double precision,
  low double precision,
  high double precision,
  confidence real,
  label_index integer,
  k integer NOT NULL,
  device text COLLATE "C" NOT NULL,
  key text COLLATE "C" NOT NULL,
  label text,
  basis text NOT NULL,
  suspect text,
  reason text,
  bundle text NOT NULL,
  made_by text, -- the bundle that made the code, if it is another
  encoder text,
  code bytea NOT NULL,
  probabilities real[] NOT NULL, -- in the order of bundles.labels, or else of kept_labels
  kept_labels integer[],
  sensors text[] -- those whose codes were used, where the bundle has several
) PARTITION BY RANGE (id);
CREATE INDEX ON stored_results (device, epoch, seq);

CREATE VIEW results AS
  SELECT * FROM stored_results WHERE id > (SELECT expired_through FROM head);

CREATE TABLE sources (
  device text COLLATE "C" NOT NULL,
  epoch bigint NOT NULL,
  ledger bytea NOT NULL,
  PRIMARY KEY (device, epoch)
) WITH (fillfactor = 50);

-- Results outlive their bundle.
CREATE TABLE bundles (
  id text PRIMARY KEY,
  labels text[] NOT NULL
);

-- A connection draws a new name before it first writes, so a restored store gives the same ids other
-- names. A result has the name in the last row at or before its id.
CREATE TABLE history (
  first_id bigint PRIMARY KEY,
  name bigint NOT NULL
);

-- Runs that were rejected for want of their bundle.
CREATE TABLE awaiting (
  first_id bigint PRIMARY KEY,
  last_id bigint NOT NULL,
  bundle bigint NOT NULL,
  encoder bigint NOT NULL -- 0 if it is not known
);
CREATE INDEX ON awaiting (bundle, encoder);

-- One row, which a write of side rows locks as a write of results does the head.
CREATE TABLE side_head (version bigint NOT NULL);
INSERT INTO side_head VALUES (0);

CREATE TABLE side (
  key text COLLATE "C" NOT NULL,
  time_ms bigint NOT NULL, -- the least integer for a row without a time
  version bigint NOT NULL,
  json text NOT NULL,
  PRIMARY KEY (key, time_ms)
);
CREATE INDEX ON side (version);

-- Samples that have a late label, in the order of their times. The cloud reads only `sample`.
CREATE TABLE labels (
  place text COLLATE "C" PRIMARY KEY,
  device text COLLATE "C" NOT NULL,
  epoch bigint NOT NULL,
  seq bigint NOT NULL,
  true_label text,
  true_value double precision,
  sample bytea NOT NULL
);
-- Those that have raw X.
CREATE TABLE raw_samples (LIKE labels INCLUDING ALL);

-- Small values that the cloud keeps for itself, such as where each device's counter has got to.
CREATE TABLE notes (
  name text COLLATE "C" PRIMARY KEY,
  value bytea NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE leases (
  name text COLLATE "C" PRIMARY KEY,
  holder bigint NOT NULL,
  until timestamptz NOT NULL
);

-- Frames that wait for a bundle with their tag.
CREATE TABLE held_frames (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  tag bigint NOT NULL,
  time_ms bigint NOT NULL, -- when it was sent, or without is_timed when it arrived
  is_timed boolean NOT NULL,
  device text NOT NULL,
  frame bytea NOT NULL
);
CREATE INDEX ON held_frames (tag, id);

-- Written and emptied, to learn whether a write of some size fits.
CREATE TABLE probe (padding bytea NOT NULL);
ALTER TABLE probe ALTER padding SET STORAGE EXTERNAL;
