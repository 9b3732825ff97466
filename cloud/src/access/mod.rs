//! Who is calling, what they may do, and how fast.

mod gate;
mod rate;
mod scope;
mod tokens;

pub(crate) use gate::{Access, Caller, Credentials, Need, Peer};
pub(crate) use rate::RateLimit;
pub use scope::Scope;
pub(crate) use tokens::token_files;
pub use tokens::{Right, TokenRight, add_token, issue_token};
