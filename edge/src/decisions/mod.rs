//! What to send, with which bundle, and when. Nothing here does I/O or reads a clock.

mod budget;
mod publisher;
mod rollout;
mod sender;

pub(crate) use publisher::frame_samples;
pub use publisher::{PublishStep, Publisher, PublisherSettings};
pub use rollout::Rollout;
pub(crate) use sender::MOST_BATCHES_IN_FLIGHT;
pub use sender::{Now, Sender, Settings, Step};

pub use crate::spool::{Backlog, Durability, Lineage, State};
