//! Functions whose outputs are ordered modes.

use super::{held_out::HeldOut, mapping::Mapping};
use crate::{
    data::Rows,
    error::Result,
    linear::{Canonical, Centred, canonical},
};

const ROTATION_ROWS: usize = 250_000;

pub(super) struct Fitted<'a> {
    pub(super) f: Mapping<'a>,
    pub(super) g: Mapping<'a>,
    /// The modes' correlations on the training rows.
    pub(super) sigmas: Vec<f64>,
    /// E[g | S], which g is measured from.
    given_side: Option<Mapping<'a>>,
}

impl<'a> Fitted<'a> {
    /// Whitens and rotates f and g. There are no modes if either is constant.
    pub(super) fn new(
        f: Mapping<'a>,
        g: Mapping<'a>,
        given_side: Option<Mapping<'a>>,
        train: &Rows,
        dims: usize,
    ) -> Result<Option<Self>> {
        let raw = Self { f, g, sigmas: Vec::new(), given_side };
        let rows = train.thinned(ROTATION_ROWS);
        let f = Centred::new(&raw.f.at(&rows.indices)?, &rows.weights);
        let g = Centred::new(&raw.g_at(&rows.indices)?, &rows.weights);
        let Canonical { for_f, for_g, sigmas } = canonical(&f, &g, dims);
        if sigmas.is_empty() {
            return Ok(None);
        }
        let given_side = raw.given_side.map(|mean| mean.then(vec![0.0; for_g.nrows()], &for_g));
        Ok(Some(Self {
            f: raw.f.then(f.mean, &for_f)?,
            g: raw.g.then(g.mean, &for_g)?,
            sigmas,
            given_side: given_side.transpose()?,
        }))
    }

    pub(super) fn g_at(&self, rows: &[usize]) -> Result<Vec<f32>> {
        let mut values = self.g.at(rows)?;
        if let Some(mean) = &self.given_side {
            values.iter_mut().zip(mean.at(rows)?).for_each(|(value, mean)| *value -= mean);
        }
        Ok(values)
    }

    pub(super) fn on(&self, rows: &Rows, strata: Vec<u32>) -> Result<HeldOut> {
        Ok(HeldOut {
            f: self.f.at(&rows.indices)?,
            g: self.g_at(&rows.indices)?,
            weights: rows.weights.clone(),
            strata,
        })
    }
}
