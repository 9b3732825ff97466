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
        let shape = budget::shapes(study, Coding::largest(codings))?[0];
        let with_each_coding = codings.iter().map(|&coding| Self { shape, coding });
        let Self { coding, .. } = best(study, teacher, with_each_coding.collect())?;

        let shapes = budget::shapes(study, coding)?;
        best(study, teacher, shapes.into_iter().map(|shape| Self { shape, coding }).collect())
    }

    fn held_out_loss(self, study: &Study, teacher: &Teacher) -> Result<f64> {
        let rng = &mut study.rng(Stream::Design);
        let f = Tower::new(rng, &[&study.x], study.train(), self.shape, self.coding.k)?;
        let loss = Student::new(study, f, self.coding, rng)?.try_out(study, teacher, rng)?;
        tracing::info!("{self}: {loss:.4}");
        Ok(loss)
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

/// There is at least one of `designs`.
fn best(study: &Study, teacher: &Teacher, designs: Vec<Design>) -> Result<Design> {
    let mut best = designs[0];
    if designs.len() == 1 {
        return Ok(best);
    }
    let mut least_loss = f64::INFINITY;
    for design in designs {
        let loss = design.held_out_loss(study, teacher)?;
        if loss < least_loss {
            best = design;
            least_loss = loss;
        }
    }
    tracing::info!("chose {best}");
    Ok(best)
}
