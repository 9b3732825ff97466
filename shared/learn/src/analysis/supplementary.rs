//! Categories that are placed on the axes without shaping them.

use super::{
    counts::{Cell, Counts},
    svd::{Modes, Points},
};
use crate::error::{Error, Result};

/// Positions among the categories of X and of Y.
#[derive(Default)]
pub(super) struct Supplementary {
    xs: Vec<u32>,
    ys: Vec<u32>,
}

impl Supplementary {
    /// A name that both variables have is X's.
    pub(super) fn named(names: &[String], counts: &Counts) -> Result<Self> {
        let [xs, _, ys] = &counts.names;
        let mut found = Self::default();
        for name in names {
            match (xs.position(name), ys.position(name)) {
                (Some(x), _) => found.xs.push(x as u32),
                (None, Some(y)) if !found.ys.contains(&(y as u32)) => found.ys.push(y as u32),
                (None, Some(_)) => {}
                (None, None) => {
                    let cause =
                        format!("--supplementary names {name:?}, which is no category of X or Y");
                    return Err(Error::data(&counts.place, cause));
                }
            }
        }
        Ok(found)
    }

    pub(super) fn is_active(&self, &([x, _, y], _): &Cell) -> bool {
        !self.xs.contains(&x) && !self.ys.contains(&y)
    }

    /// Places each category by its counts among `cells` with the active ones of the other variable.
    /// Those of Y are added after the active ones.
    pub(super) fn place(&self, modes: &mut Modes, cells: &[Cell]) {
        for &x in &self.xs {
            let mut profile = vec![0.0; modes.pairs.len()];
            for &([_, side, y], count) in cells.iter().filter(|cell| cell.0[0] == x) {
                if let Ok(column) = modes.pairs.binary_search(&[side, y]) {
                    profile[column] += count;
                }
            }
            place_at(&mut modes.x, x as usize, &profile, &modes.y, &modes.sigmas);
        }
        for &y in &self.ys {
            let mut profile = vec![0.0; modes.x.masses.len()];
            for &([x, ..], count) in
                cells.iter().filter(|cell| cell.0[2] == y && !self.xs.contains(&cell.0[0]))
            {
                profile[x as usize] += count;
            }
            let position = modes.pairs.len();
            modes.pairs.push([0, y]);
            modes.y.masses.push(0.0);
            modes.y.distances.push(0.0);
            modes.y.standard.resize_vertically_mut(position + 1, 0.0);
            place_at(&mut modes.y, position, &profile, &modes.x, &modes.sigmas);
        }
    }
}

/// Puts one of `points` at the mean of the standard coordinates of `others`, weighted by `profile`.
fn place_at(
    points: &mut Points,
    position: usize,
    profile: &[f64],
    others: &Points,
    sigmas: &[f64],
) {
    let total = profile.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let shares = || profile.iter().map(|count| count / total);
    let active = shares().zip(&others.masses).filter(|(_, mass)| **mass > 0.0);
    points.distances[position] = active.map(|(share, mass)| (share - mass).powi(2) / mass).sum();
    for (mode, sigma) in sigmas.iter().enumerate().take(points.standard.ncols()) {
        let principal: f64 =
            shares().zip(&others.standard.column(mode)).map(|(share, g)| share * g).sum();
        points.standard[(position, mode)] = principal / sigma;
    }
}
