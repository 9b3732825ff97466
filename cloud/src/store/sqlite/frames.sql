-- Small values that the cloud keeps for itself, such as where each device's counter has got to.
CREATE TABLE IF NOT EXISTS notes (
  name TEXT PRIMARY KEY,
  value BLOB NOT NULL
) WITHOUT ROWID;

-- Frames that wait for a bundle with their tag.
CREATE TABLE IF NOT EXISTS held_frames (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  tag INTEGER NOT NULL,
  device TEXT NOT NULL,
  frame BLOB NOT NULL,
  time INTEGER NOT NULL, -- when it was sent, or without is_timed when it arrived
  is_timed INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS held_frames_by_tag ON held_frames (tag);
