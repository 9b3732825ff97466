//! The stages of training. Each is given a [`Study`] and the earlier results that it uses.

pub(crate) mod budget;
mod classifier;
mod code_head;
mod conditional;
pub(crate) mod convolutions;
mod descent;
mod design;
pub(crate) mod discriminator;
mod halves;
pub(crate) mod joint;
mod link;
mod paper;
pub(crate) mod plan;
mod progress;
mod ranking;
mod regularisation;
mod stretch;
mod study;
mod teacher;
pub(crate) mod tuning;

pub(crate) use classifier::{Classifier, Inputs};
pub(crate) use conditional::{ConditionalModes, Purpose};
pub(crate) use descent::{Length, Stage, Step};
pub(crate) use design::Design;
pub(crate) use halves::{Spectrum, Summary};
pub(crate) use link::{Coding, Fitting, Student};
pub(crate) use paper::PaperModes;
pub(crate) use study::{Stream, Study, Trained};
pub(crate) use teacher::Teacher;
