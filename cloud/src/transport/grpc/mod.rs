//! The services in `sidewire.v1`.

mod feedback;
mod messages;
mod service;
mod stream;

pub(crate) use feedback::FeedbackService;
pub(crate) use service::SidewireService;
pub(crate) use stream::Streams;
