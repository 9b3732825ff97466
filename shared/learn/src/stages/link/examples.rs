//! What the student learns from.

use rand::RngExt;

use crate::{
    data::Rows,
    error::Result,
    extractors::{Batch, View},
    layers::Rng,
    stages::{
        study::Study,
        teacher::{Targets, Teacher},
    },
};

/// The first half are real rows. The others are synthetic, each between two real ones.
pub(in crate::stages) struct MixedRows {
    /// For each sensor.
    pub(in crate::stages) sensors: Vec<Batch>,
    pub(in crate::stages) side: Batch,
    /// Of the real rows.
    truth: Vec<f32>,
}

impl MixedRows {
    pub(in crate::stages) fn draw(study: &Study, rows: &Rows, size: usize, rng: &mut Rng) -> Self {
        Self::draw_anchored(study, rows, size, None, rng)
    }

    /// In each synthetic row, each sensor shows the X of the row `anchor` half of the time.
    pub(in crate::stages) fn draw_anchored(
        study: &Study,
        rows: &Rows,
        size: usize,
        anchor: Option<usize>,
        rng: &mut Rng,
    ) -> Self {
        let drawn = rows.draw(size, rng);
        let others = rows.draw(size, rng);
        let real = size / 2;
        let mut shares = vec![0.0; size];
        shares[real..].fill_with(|| study.settings.mixing * rng.random::<f32>());
        let mut mixed = |view: &View, anchor: Option<usize>| {
            let mut from = drawn.clone();
            let mut towards = others.clone();
            if let Some(anchor) = anchor {
                for at in (real..size).filter(|_| rng.random_bool(0.5)) {
                    from[at] = anchor;
                    towards[at] = anchor;
                }
            }
            let mixed = view.batch(&from).towards(&view.batch(&towards), &shares);
            study.regularisation.disturb(view, mixed, rng)
        };
        Self {
            sensors: study.sensors.iter().map(|view| mixed(view, anchor)).collect(),
            side: mixed(&study.side, None),
            truth: study.data.truth(&drawn[..real]),
        }
    }

    /// Moves a teacher's `targets` for the real rows halfway to the truth.
    pub(in crate::stages) fn correct(&self, targets: &mut [f32]) {
        targets
            .iter_mut()
            .zip(&self.truth)
            .for_each(|(target, truth)| *target = 0.5 * (*target + truth));
    }
}

pub(super) struct Examples {
    pub(super) x: Batch,
    pub(super) side: Batch,
    pub(super) targets: Targets,
}

impl Examples {
    pub(super) fn draw(
        study: &Study,
        teacher: &Teacher,
        rows: &Rows,
        size: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        let mut mixed = MixedRows::draw(study, rows, size, rng);
        let mut targets = teacher.targets(study, &mixed.sensors[0], &mixed.side)?;
        mixed.correct(&mut targets.with_side);
        mixed.correct(&mut targets.without_side);
        Ok(Self { x: mixed.sensors.swap_remove(0), side: mixed.side, targets })
    }
}
