//! The refined rule for several sensors. With l_i = lift_i(code_i), over the sensors that are present:
//!
//! ```text
//! h = prod_i (1 + tanh(mix_i l_i))
//! q(y | codes, s)  ~  exp( sum_i b_i e_i(l_i, y) + c (w(y).(h * (1 + gate(s))) + d(s, y)) + a ln P(y|s) )
//! q(y | codes)     ~  exp( sum_i b_i e_i(l_i, y) + c w0(y).h )
//! ```
//!
//! Each e_i is also trained to answer alone, so their sum is a product of experts, which holds up on
//! rows unlike training's. The product h has what the codes say only together. An absent sensor drops
//! out of both. The weights a, b and c depend on which features arrived, and are fitted on held-out rows.

mod calibration;
mod design;
mod fit;
mod student;
mod subsets;
mod teacher;
#[cfg(test)]
mod tests;

pub(crate) use design::JointDesign;
pub(crate) use student::JointStudent;
pub(crate) use teacher::JointTeacher;
