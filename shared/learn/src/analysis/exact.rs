//! `--method svd`: the figures of correspondence analysis.

use rand::SeedableRng;
use serde::Serialize;
use statrs::distribution::{self, ContinuousCDF};

use super::{
    Analysis, Estimator, Question,
    counts::{Cell, Counts, side_as_y},
    functions::{self, Input},
    held_out::HeldOut,
    report,
    supplementary::Supplementary,
    svd::{Modes, Points, decompose},
};
use crate::{
    Error, Result, Settings, TextTable,
    data::{Partition, Rows},
    layers::Rng,
    report::Folder,
};

const USUAL_DIMS: usize = 10;
const HELD_OUT: f64 = 0.3;
/// A larger table's reconstitution is not written.
const RECONSTITUTED_CELLS: usize = 1_000_000;

/// One category's place on each axis.
#[derive(Debug, Serialize)]
pub struct Category {
    pub(super) name: String,
    pub(super) mass: f64,
    pub(super) supplementary: bool,
    pub(super) standard: Vec<f64>,
    pub(super) principal: Vec<f64>,
    pub(super) contribution: Vec<f64>,
    pub(super) cos2: Vec<f64>,
}

/// Pearson's test of independence, given S if there is one.
#[derive(Debug, Serialize)]
pub struct ChiSquared {
    pub(super) statistic: f64,
    pub(super) degrees_of_freedom: f64,
    pub(super) p_value: f64,
}

/// Mutual information in nats, beside half the sum of the squared correlations.
#[derive(Debug, Serialize)]
pub struct Information {
    pub(super) exact: f64,
    pub(super) approximate: f64,
}

/// What only the exact method gives.
#[derive(Debug, Serialize)]
pub struct Exact {
    total_inertia: f64,
    pub(super) chi_squared: ChiSquared,
    /// I(X; Y | S).
    pub(super) information: Information,
    /// I(X; S).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) markov_information: Option<Information>,
    pub(super) x: Vec<Category>,
    pub(super) y: Vec<Category>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) markov_x: Vec<Category>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) markov_side: Vec<Category>,
}

fn categories(points: &Points, sigmas: &[f64], name: impl Fn(usize) -> String) -> Vec<Category> {
    let category = |(at, &mass): (usize, &f64)| {
        let standard: Vec<f64> = points.standard.row(at).iter().copied().collect();
        let principal: Vec<f64> =
            standard.iter().zip(sigmas).map(|(value, sigma)| value * sigma).collect();
        let cos2 = |value: &f64| {
            if points.distances[at] > 1e-12 {
                (value * value / points.distances[at]).min(1.0)
            } else {
                0.0
            }
        };
        let contribution = standard.iter().map(|value| mass * value * value).collect();
        Category {
            name: name(at),
            mass,
            supplementary: mass == 0.0,
            cos2: principal.iter().map(cos2).collect(),
            contribution,
            standard,
            principal,
        }
    };
    points.masses.iter().enumerate().map(category).collect()
}

fn information(modes: &Modes) -> Information {
    Information {
        exact: modes.information,
        approximate: modes.sigmas.iter().fold(0.0, |sum, sigma| sum + sigma * sigma / 2.0),
    }
}

/// A category that the fit never saw has the value 0.
fn on_cells(modes: &Modes, cells: &[Cell]) -> HeldOut {
    let mut held = HeldOut::default();
    let dims = modes.x.standard.ncols();
    for &([x, s, y], count) in cells {
        let column = modes.pairs.binary_search(&[s, y]).unwrap_or(usize::MAX);
        held.f.extend(
            (0..dims).map(|mode| *modes.x.standard.get((x as usize, mode)).unwrap_or(&0.0) as f32),
        );
        held.g.extend(
            (0..dims).map(|mode| *modes.y.standard.get((column, mode)).unwrap_or(&0.0) as f32),
        );
        held.weights.push(count);
        held.strata.push(s);
    }
    held
}

/// Cells to fit on again and cells to test on. Shares, unlike counts, cannot be divided.
fn divided(cells: &[Cell], rng: &mut Rng) -> Option<[Vec<Cell>; 2]> {
    let rows: Rows = cells.iter().map(|cell| cell.1).enumerate().collect();
    let Partition { kept: fit, held } = rows
        .weights
        .iter()
        .all(|count| count.fract() == 0.0)
        .then(|| rows.split_counts(HELD_OUT, rng))?;
    Some(
        [fit, held]
            .map(|rows| rows.iter().map(|(at, count)| (cells[at].0, count)).collect::<Vec<_>>()),
    )
    .filter(|parts| parts.iter().all(|part| !part.is_empty()))
}

/// N P(x,s) P(y|s) + N P(x) P(s,y) sum sigma f(x) g(s,y), over the modes that have coordinates.
fn reconstitution(cells: &[Cell], modes: &Modes, exact: &Exact, total: f64) -> TextTable {
    let with_side = side_as_y(cells);
    let side_mass = |s: u32| {
        modes
            .pairs
            .iter()
            .zip(&modes.y.masses)
            .filter(|(pair, _)| pair[0] == s)
            .map(|(_, mass)| mass)
            .sum::<f64>()
    };
    let given_side: Vec<f64> =
        modes.pairs.iter().zip(&exact.y).map(|(pair, y)| y.mass / side_mass(pair[0])).collect();
    let active_ys = || exact.y.iter().filter(|y| !y.supplementary);
    let row = |(at, x): (usize, &Category)| {
        let counts = active_ys().zip(&modes.pairs).zip(&given_side).map(|((y, pair), share)| {
            let markov = with_side
                .binary_search_by_key(&[at as u32, 0, pair[0]], |cell| cell.0)
                .map_or(0.0, |found| with_side[found].1);
            let modes: f64 = x.principal.iter().zip(&y.standard).map(|(f, g)| f * g).sum();
            (markov * share + total * x.mass * y.mass * modes).to_string()
        });
        std::iter::once(x.name.clone()).chain(counts).collect()
    };
    TextTable::new(
        std::iter::once("").chain(active_ys().map(|y| &*y.name)),
        exact.x.iter().enumerate().filter(|(_, x)| !x.supplementary).map(row),
    )
}

pub(super) fn analyse(
    question: &Question,
    counts: Counts,
    test: Option<Counts>,
    settings: &Settings,
    folder: Option<&Folder>,
) -> Result<Analysis> {
    let [xs, sides, ys] = counts.names.each_ref().map(|names| names.values());
    for (role, flag) in [(0, "X"), (2, "Y")] {
        if let [only] = counts.names[role].values() {
            return Err(Error::data(
                &counts.place,
                format!(
                    "{flag} {:?} is constant, always {only:?}, so there is nothing to analyse",
                    counts.columns[role].join(",")
                ),
            ));
        }
    }
    let supplementary = Supplementary::named(&question.supplementary, &counts)?;
    let active = |cells: &[Cell]| -> Vec<Cell> {
        cells.iter().copied().filter(|cell| supplementary.is_active(cell)).collect()
    };
    let cells = active(&counts.cells);
    if cells.is_empty() {
        return Err(Error::Setting("--supplementary leaves no category of X or of Y".into()));
    }
    let total = cells.iter().map(|cell| cell.1).sum::<f64>();
    let asked = question.dims.map_or(USUAL_DIMS, usize::from);
    let mut modes = decompose(&cells, xs.len(), asked)?;
    let listed = question.dims_within(modes.sigmas.len(), usize::MAX)?;
    let total_inertia = 2.0 * information(&modes).approximate;
    let mut analysis =
        Analysis::new(Estimator::Svd, total, modes.sigmas[..listed].to_vec(), Some(total_inertia));
    let markov = question
        .side
        .as_ref()
        .map(|_| decompose(&side_as_y(&cells), xs.len(), asked))
        .transpose()?;

    let rng = &mut Rng::seed_from_u64(settings.seed);
    let own = test.map(|test| [cells.clone(), active(&counts.align(&test))]);
    if let Some([fit, held]) = own.or_else(|| divided(&cells, rng)) {
        let dims = modes.x.standard.ncols();
        let tested = on_cells(&decompose(&fit, xs.len(), dims)?, &held);
        (analysis.test_correlations, analysis.p_values) =
            (tested.correlations(), tested.p_values(rng));
        analysis.test_correlations.resize(dims, 0.0);
        analysis.p_values.resize(dims, 1.0);
        if markov.is_some() {
            analysis.markov_test_correlations =
                on_cells(&decompose(&side_as_y(&fit), xs.len(), asked)?, &side_as_y(&held))
                    .correlations();
        }
    } else {
        tracing::warn!(
            "the weights are not whole counts, or are too few, so no rows can be held out. Pass --test"
        );
    }

    let statistic = total * pearson(&cells, &modes);
    let degrees_of_freedom = modes.degrees_of_freedom;
    supplementary.place(&mut modes, &counts.cells);
    let p_value =
        distribution::ChiSquared::new(degrees_of_freedom).map_or(1.0, |law| law.sf(statistic));
    let pair_name = |at: usize| match modes.pairs[at].map(|at| at as usize) {
        [s, y] if markov.is_some() => format!("{} | {}", sides[s], ys[y]),
        [_, y] => ys[y].clone(),
    };
    let exact = Exact {
        total_inertia,
        chi_squared: ChiSquared { statistic, degrees_of_freedom, p_value },
        information: information(&modes),
        markov_information: markov.as_ref().map(information),
        x: categories(&modes.x, &modes.sigmas, |at| xs[at].clone()),
        y: categories(&modes.y, &modes.sigmas, pair_name),
        markov_x: markov
            .iter()
            .flat_map(|markov| categories(&markov.x, &markov.sigmas, |at| xs[at].clone()))
            .collect(),
        markov_side: markov
            .iter()
            .flat_map(|markov| categories(&markov.y, &markov.sigmas, |at| sides[at].clone()))
            .collect(),
    };
    analysis.markov_correlations = markov.map(|markov| markov.sigmas).unwrap_or_default();
    if let Some(folder) = folder {
        let [x, side, y] = counts.columns.clone();
        let saved = [(x, &exact.x), ([side, y].concat(), &exact.y)].map(|(columns, categories)| {
            let names: Vec<String> =
                categories.iter().map(|category| category.name.clone()).collect();
            (Input::Categories { columns, categories: names.into() }, functions::lookup(categories))
        });
        functions::save(folder, &analysis.correlations[..modes.x.standard.ncols()], saved)?;
        if exact.x.len() * exact.y.len() <= RECONSTITUTED_CELLS {
            folder
                .write_csv("reconstitution.csv", &reconstitution(&cells, &modes, &exact, total))?;
        }
        report::of_categories(folder, question, &analysis, &exact)?;
    }
    Ok(Analysis { exact: Some(exact), ..analysis })
}

/// The sum of (P - P(x,s) P(y|s))^2 / (P(x,s) P(y|s)), which without S is the total inertia.
fn pearson(cells: &[Cell], modes: &Modes) -> f64 {
    let total = cells.iter().map(|cell| cell.1).sum::<f64>();
    let mut side_masses = std::collections::HashMap::new();
    modes
        .pairs
        .iter()
        .zip(&modes.y.masses)
        .for_each(|(pair, mass)| *side_masses.entry(pair[0]).or_insert(0.0) += mass);
    let ratios = cells.chunk_by(|a, b| a.0[..2] == b.0[..2]).map(|same| {
        let pair_mass =
            |y: u32| modes.y.masses[modes.pairs.partition_point(|pair| *pair < [same[0].0[1], y])];
        let squares: f64 =
            same.iter().map(|&([_, _, y], count)| count * count / pair_mass(y)).sum();
        squares * side_masses[&same[0].0[1]] / same.iter().map(|cell| cell.1).sum::<f64>()
    });
    (ratios.sum::<f64>() / total - 1.0).max(0.0)
}
