//! What the edge and the cloud say to each other, whichever transport carries it.
//!
//! Times are milliseconds since 1970-01-01 UTC.

mod answers;
mod batch;
mod ids;
mod messages;
mod record;

pub use answers::{Answer, AnswerInputs, Answers};
pub use batch::{BATCH_SAMPLES, Batch, CODE_BYTES, Codes, RAW_BYTES, SEQ_LIMIT, Sample};
pub use ids::{BootId, Origin, SampleId, Source, Span};
pub use messages::{BundleNews, Hello, Receipt, Reply, Welcome};
pub use record::{basis_from_number, basis_number, suspect_from_number, suspect_number};
