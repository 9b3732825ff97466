//! Times, as people and loggers write them.

mod conventions;
mod instant;
mod reader;
mod spelling;
mod zone;

pub use conventions::{DateOrder, TimeUnit};
pub use instant::Time;
pub(crate) use reader::{Position, TimeReader, Written};
pub(crate) use spelling::{is_time, time_of_day};
pub(crate) use zone::{Stated, stated_zone};
pub use zone::{WallClock, Zone};
