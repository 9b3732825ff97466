//! Chooses the shape of f and the bits for each feature, by short trials on held-out rows.

use super::{
    budget,
    link::{Coding, Student},
    study::{Stream, Study},
    teacher::Teacher,
};
use crate::{
    error::Result,
    extractors::{Shape, Tower},
};

/// What the device's half looks like.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    pub(crate) shape: Shape,
    pub(crate) coding: Coding,
}

impl Design {
    /// The coding is chosen first, with a shape that fits all of `codings`.
    pub(crate) fn choose(study: &Study, teacher: &Teacher, codings: &[Coding]) -> Result<Self> {
        let shape = budget::shapes(study, 0, Coding::largest(codings))?[0];
        let with_each_coding = codings.iter().map(|&coding| Self { shape, coding });
        let loss = |design: &Self| design.held_out_loss(study, teacher);
        let Self { coding, .. } = least_loss(with_each_coding.collect(), loss)?;

        let shapes = budget::shapes(study, 0, coding)?;
        least_loss(shapes.into_iter().map(|shape| Self { shape, coding }).collect(), loss)
    }

    fn held_out_loss(self, study: &Study, teacher: &Teacher) -> Result<f64> {
        let rng = &mut study.rng(Stream::Design);
        let f = Tower::new(rng, &[study.x()], study.train(), self.shape, self.coding.k)?;
        Student::new(study, f, self.coding, rng)?.try_out(study, teacher, rng)
    }
}

impl std::fmt::Display for Design {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Shape { depth, width, bins, .. } = self.shape;
        write!(
            f,
            "{depth} layers of {width} units, {bins} bins and {}-bit features",
            self.coding.bits
        )
    }
}

/// The first of `designs` with the least loss. There is at least one, and a lone one is not tried.
pub(super) fn least_loss<D: std::fmt::Display>(
    mut designs: Vec<D>,
    loss: impl Fn(&D) -> Result<f64>,
) -> Result<D> {
    let mut best = 0;
    if designs.len() > 1 {
        let mut least = f64::INFINITY;
        for (position, design) in designs.iter().enumerate() {
            let loss = loss(design)?;
            tracing::info!("{design}: {loss:.4}");
            if loss < least {
                best = position;
                least = loss;
            }
        }
        tracing::info!("chose {}", designs[best]);
    }
    Ok(designs.swap_remove(best))
}
