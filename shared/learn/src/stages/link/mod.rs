//! The refined rule, fitted by likelihood through the quantiser:
//!
//! ```text
//! q(y | code, s)  ~  P(y|s)^a exp( b lift(code).g0(y) + c (lift(code).g(s, y) + d(s, y)) )
//! g(s, y) = w(y) * (1 + gate(s))
//! ```
//!
//! `lift` runs after the link, on whichever prefix arrived. a, b and c are calibrated for each
//! rung on held-out rows. Everything that depends on S is one table, which the cloud caches.

mod calibration;
mod coding;
pub(super) mod examples;
pub(super) mod fit;
pub(super) mod student;
pub(super) mod symbols;
#[cfg(test)]
mod tests;

pub(crate) use coding::Coding;
pub(crate) use fit::Fitting;
pub(crate) use student::Student;
