//! Fills in the templates of `templates/c`.

use askama::Template;
use sidewire_model::{
    BundleId, EncoderId,
    frame::{Layout, Tag},
};

use super::{constants::Member, inputs::Inputs, offline::Offline, self_test::Cases};

/// Every file says this in its first line, so that a later export knows what it may replace.
pub(super) const MARK: &str = "Written by `sidewire export`";

pub(super) const ALWAYS: [&str; 4] = [
    include_str!("../../../templates/c/kernels/numbers.c"),
    include_str!("../../../templates/c/kernels/dense.c"),
    include_str!("../../../templates/c/kernels/table.c"),
    include_str!("../../../templates/c/kernels/suspect.c"),
];
pub(super) const FFT: &str = include_str!("../../../templates/c/kernels/fft.c");
pub(super) const WINDOW: &str = include_str!("../../../templates/c/kernels/window.c");
pub(super) const RING: &str = include_str!("../../../templates/c/kernels/ring.c");
pub(super) const SOUND: &str = include_str!("../../../templates/c/kernels/sound.c");

/// What every template is told.
pub(super) struct Origin {
    pub(super) mark: &'static str,
    pub(super) bundle: BundleId,
    /// The prefix of functions and files.
    pub(super) name: String,
    pub(super) macro_prefix: String,
}

#[derive(Template)]
#[template(path = "c/header.h", escape = "none")]
pub(super) struct Header<'a> {
    pub(super) origin: &'a Origin,
    pub(super) encoder: EncoderId,
    pub(super) flash_bytes: usize,
    pub(super) ram_bytes: usize,
    pub(super) multiply_adds: usize,
    pub(super) features: usize,
    pub(super) feature_bits: usize,
    /// The length that training was told matters most.
    pub(super) rung_bits: Option<usize>,
    pub(super) code_bytes: usize,
    pub(super) inputs: &'a Inputs,
    pub(super) offline: Option<&'a Offline>,
    pub(super) frames: Option<Layout>,
}

#[derive(Template)]
#[template(path = "c/frames.c", escape = "none")]
pub(super) struct Frames<'a> {
    pub(super) origin: &'a Origin,
    pub(super) tag: Tag,
    pub(super) layout: Layout,
    /// The elements of the table.
    pub(super) periods: String,
}

#[derive(Template)]
#[template(path = "c/model.c", escape = "none")]
pub(super) struct Model<'a> {
    pub(super) origin: &'a Origin,
    /// The macros that the kernels read.
    pub(super) definitions: Vec<String>,
    pub(super) members: &'a [Member],
    pub(super) work: usize,
    pub(super) levels: usize,
    pub(super) steps: Vec<String>,
    pub(super) inputs: &'a Inputs,
    pub(super) offline: Option<&'a Offline>,
}

#[derive(Template)]
#[template(path = "c/self_test.c", escape = "none")]
pub(super) struct SelfTest<'a> {
    pub(super) origin: &'a Origin,
    /// The numbers of a case, apart from its clip.
    pub(super) others: usize,
    pub(super) pcm: usize,
    pub(super) cases: Cases,
}

#[derive(Template)]
#[template(path = "c/example.ino", escape = "none")]
pub(super) struct Example<'a> {
    pub(super) origin: &'a Origin,
    pub(super) hears: bool,
}

#[derive(Template)]
#[template(path = "c/library.properties", escape = "none")]
pub(super) struct Properties<'a> {
    pub(super) origin: &'a Origin,
}
