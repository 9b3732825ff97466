//! Cells that name files.

use std::{fmt::Display, path::PathBuf};

use crate::{
    cell::Cell,
    error::{Error, Result},
    value::Value,
};

const IMAGES: [&str; 3] = ["png", "jpg", "jpeg"];
const SOUNDS: [&str; 5] = ["wav", "wave", "flac", "ogg", "oga"];
/// Endings that make text a path even where no such file is found.
const UNREADABLE: [&str; 23] = [
    "tif", "tiff", "bmp", "gif", "webp", "heic", "avif", "pgm", "ppm", "dcm", "dng", "mp3", "m4a",
    "aac", "opus", "aif", "aiff", "mp4", "avi", "mov", "npy", "mat", "h5",
];

impl Cell<'_> {
    fn has_ending(&self, endings: &[&str]) -> bool {
        let Value::Text(text) = self.value else { return false };
        let ending = text.rsplit_once('.').map_or("", |(_, ending)| ending);
        endings.iter().any(|known| ending.eq_ignore_ascii_case(known))
    }

    /// Whether the cell is the path of a PNG or JPEG file.
    pub fn is_image_path(&self) -> bool {
        self.has_ending(&IMAGES)
    }

    /// Whether the cell is the path of a WAV, FLAC or Ogg file.
    pub fn is_sound_path(&self) -> bool {
        self.has_ending(&SOUNDS)
    }

    /// Whether the cell is the path of a file of any kind.
    pub fn is_path(&self) -> bool {
        let Value::Text(text) = self.value else { return false };
        let exists = || text.contains(['.', '/']) && self.path().is_ok_and(|path| path.is_file());
        self.is_image_path() || self.is_sound_path() || self.has_ending(&UNREADABLE) || exists()
    }

    fn path(&self) -> Result<PathBuf> {
        match (self.value, &self.record.context.directory) {
            (Value::Text(name), Some(directory)) => Ok(directory.join(&**name)),
            _ => Err(self.error("expected the file's pixels or samples, found a path")),
        }
    }

    /// The content of the file that the cell names. `unreadable` words an error.
    pub(crate) fn file_bytes(&self, unreadable: impl Fn(&dyn Display) -> Error) -> Result<Vec<u8>> {
        let path = self.path()?;
        let file = path.metadata().map_err(|error| unreadable(&error))?;
        if !file.is_file() {
            return Err(unreadable(&"it is not a file"));
        }
        self.record.check_memory(file.len())?;
        std::fs::read(path).map_err(|error| unreadable(&error))
    }
}
