//! Files and streams in, typed records out.
//!
//! Every Sidewire command reads through [`Reader`], so a file means the same to all of them.

mod cell;
mod columns;
mod error;
mod formats;
mod join;
pub mod limits;
mod number;
mod options;
mod reader;
mod record;
mod table;
mod time;
mod vocabulary;
mod windows;

pub use cell::Cell;
pub use columns::Columns;
pub use error::{Error, Result};
pub use join::{Join, KeyColumns};
pub use options::{DateOrder, Decimal, Format, ReadOptions};
pub use reader::{Reader, read_text};
pub use record::{Array, Record, Value};
pub use table::Table;
pub use time::Time;
pub use vocabulary::{Tally, Vocabulary};
pub use windows::{WindowShape, Windows};
