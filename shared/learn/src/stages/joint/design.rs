//! Chooses each sensor's f and the bits for each feature, by short trials on held-out rows.

use super::{student::JointStudent, teacher::JointTeacher};
use crate::{
    error::Result,
    extractors::{Shape, Tower},
    stages::{
        budget,
        design::least_loss,
        link::Coding,
        study::{Stream, Study},
    },
};

/// What the devices' halves look like.
pub(crate) struct JointDesign {
    /// For each sensor.
    pub(crate) shapes: Vec<Shape>,
    pub(crate) coding: Coding,
}

/// For each sensor, the shapes that fit in `--edge-size`.
fn fitting_shapes(study: &Study, coding: Coding) -> Result<Vec<Vec<Shape>>> {
    (0..study.sensors.len()).map(|sensor| budget::shapes(study, sensor, coding)).collect()
}

impl JointDesign {
    /// Each sensor gets its shape number `choice`, or else its last.
    fn new(fitting: &[Vec<Shape>], choice: usize, coding: Coding) -> Self {
        Self { shapes: fitting.iter().map(|own| own[choice.min(own.len() - 1)]).collect(), coding }
    }

    /// The coding is chosen first, with shapes that fit all of `codings`.
    pub(crate) fn choose(
        study: &Study,
        teacher: &JointTeacher,
        codings: &[Coding],
    ) -> Result<Self> {
        let loss = |design: &Self| design.held_out_loss(study, teacher);
        let fitting = fitting_shapes(study, Coding::largest(codings))?;
        let with_each_coding = codings.iter().map(|&coding| Self::new(&fitting, 0, coding));
        let Self { coding, .. } = least_loss(with_each_coding.collect(), loss)?;

        let fitting = fitting_shapes(study, coding)?;
        let choices = fitting.iter().map(Vec::len).max().unwrap_or(1);
        least_loss((0..choices).map(|choice| Self::new(&fitting, choice, coding)).collect(), loss)
    }

    fn held_out_loss(&self, study: &Study, teacher: &JointTeacher) -> Result<f64> {
        let rng = &mut study.rng(Stream::Design);
        let f = study
            .sensors
            .iter()
            .zip(&self.shapes)
            .map(|(x, &shape)| Tower::new(rng, &[x], study.train(), shape, self.coding.k));
        let f = f.collect::<Result<_, _>>()?;
        JointStudent::new(study, f, self.coding, rng)?.try_out(study, teacher, rng)
    }
}

impl std::fmt::Display for JointDesign {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let widths: Vec<usize> = self.shapes.iter().map(|shape| shape.width).collect();
        write!(f, "layers of {widths:?} units and {}-bit features", self.coding.bits)
    }
}
