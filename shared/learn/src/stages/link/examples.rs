//! What the student learns from.

use rand::RngExt;

use crate::{
    data::Rows,
    error::Result,
    extractors::Batch,
    layers::Rng,
    stages::{
        study::Study,
        teacher::{Targets, Teacher},
    },
};

pub(super) struct Examples {
    pub(super) x: Batch,
    pub(super) side: Batch,
    pub(super) targets: Targets,
}

impl Examples {
    /// The first half are real rows, whose targets are halfway between the teacher's and the
    /// truth. The others are synthetic, each between two real ones, and the teacher labels them.
    pub(super) fn draw(
        study: &Study,
        teacher: &Teacher,
        rows: &Rows,
        size: usize,
        rng: &mut Rng,
    ) -> Result<Self> {
        let drawn = rows.draw(size, rng);
        let others = rows.draw(size, rng);
        let real = size / 2;
        let mut shares = vec![0.0; size];
        shares[real..].fill_with(|| study.settings.mixing * rng.random::<f32>());
        let [x, side] = [&study.x, &study.side].map(|view| {
            let mixed = view.batch(&drawn).towards(&view.batch(&others), &shares);
            study.regularisation.disturb(view, mixed, rng)
        });

        let mut targets = teacher.targets(study, &x, &side)?;
        let truth = study.data.truth(&drawn[..real]);
        for targets in [&mut targets.with_side, &mut targets.without_side] {
            targets
                .iter_mut()
                .zip(&truth)
                .for_each(|(target, truth)| *target = 0.5 * (*target + truth));
        }
        Ok(Self { x, side, targets })
    }
}
