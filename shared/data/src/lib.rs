//! Files and streams in, typed records out.
//!
//! Every Sidewire command reads through [`Reader`], so a file means the same to all of them.

mod bad_rows;
mod cell;
mod columns;
mod context;
mod error;
mod formats;
mod join;
mod json;
mod keys;
pub mod limits;
mod missing;
mod number;
mod options;
mod pace;
mod paths;
mod picture;
mod reader;
mod record;
mod shape;
mod side_window;
mod sound;
mod spreadsheet;
mod table;
mod time;
mod value;
mod vocabulary;
mod windows;

pub use bad_rows::{BadRowCount, BadRows};
pub use cell::Cell;
pub use columns::Columns;
pub use error::{Error, Result};
pub use formats::pcm::{Pcm, PcmFormat};
pub use join::{Join, Lookup};
pub use keys::KeyColumns;
pub use missing::MissingValues;
pub use options::{Decimal, Format, InputOptions, ReadOptions};
pub use picture::PictureFacts;
pub use reader::{Reader, read_text};
pub use record::Record;
pub use shape::WindowShape;
pub use side_window::{Channel, Shortfall, SideWindow};
pub use sound::{ClipShape, SoundFacts};
#[doc(hidden)]
pub use spreadsheet::spreadsheet_text;
pub use table::Table;
pub use time::{DateOrder, Time, TimeUnit, WallClock, Zone};
pub use value::{Array, Value};
pub use vocabulary::{Tally, Vocabulary};
pub use windows::Windows;
