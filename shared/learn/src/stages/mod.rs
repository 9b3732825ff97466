//! The stages of training. Each is given a [`Study`] and the earlier results that it uses.

mod classifier;
mod code_head;
mod conditional;
pub(crate) mod convolutions;
mod descent;
pub(crate) mod discriminator;
mod halves;
mod link;
mod paper;
mod ranking;
mod regularisation;
mod stretch;
mod study;
mod teacher;
pub(crate) mod tuning;

pub(crate) use classifier::{Classifier, Inputs};
pub(crate) use conditional::{ConditionalModes, Purpose};
pub(crate) use descent::{Length, Stage, Step};
pub(crate) use halves::{Spectrum, Summary};
pub(crate) use link::{Fitting, Student};
pub(crate) use paper::PaperModes;
pub(crate) use study::{Stream, Study, Trained};
pub(crate) use teacher::Teacher;
