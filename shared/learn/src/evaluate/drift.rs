//! Fits the profiles by which the cloud tells that a device has drifted, and their thresholds.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng};
use sidewire_model::{
    Manifest, Rung,
    drift::{ClassProfile, Outcome, Profile, Profiles, Traits, WINDOW, dot},
};

use super::Deployed;
use crate::{
    data::Rows,
    error::Result,
    layers::Rng,
    linear::{eigen, matrix},
};

/// The rungs that get a profile. One between them uses that of the rung below.
const RUNGS: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, 16];
const FEWEST_ROWS: usize = 50;
const MOST_ROWS: usize = 4000;
/// Added to each axis's variance, so that a trait which the rows never showed is no alarm by itself.
const RIDGE: f64 = 0.002;
/// A class's variance is drawn towards that of all classes as by so many rows, and has a floor.
const PRIOR_ROWS: f32 = 10.0;
const LEAST_VARIANCE: f32 = 0.1;
/// Windows of healthy devices are simulated, and the threshold is this far above their 99th percentile.
/// It allows for the many windows in a device's life, and for rows that the last steps of training saw.
const SIMULATED_WINDOWS: usize = 400;
const MARGIN: f32 = 1.5;
/// Rows that vary little would give a threshold that any new row passes.
const LEAST_THRESHOLD: f32 = 1.8;

/// Rows of numbers, by their true class.
type ByClass = Vec<Vec<Vec<f32>>>;

fn mean<'a>(rows: impl ExactSizeIterator<Item = &'a Vec<f32>>) -> Vec<f32> {
    let count = rows.len() as f32;
    let mut mean = Vec::new();
    for row in rows {
        mean.resize(row.len(), 0.0);
        mean.iter_mut().zip(row).for_each(|(mean, number)| *mean += number / count);
    }
    mean
}

fn less(row: &[f32], centre: &[f32]) -> Vec<f32> {
    row.iter().zip(centre).map(|(number, centre)| number - centre).collect()
}

/// Further digits would only lengthen the file.
fn rounded(number: f32) -> f32 {
    (number * 1e3).round() / 1e3
}

/// The principal axes of the traits within their classes, each scaled to about unit variance.
fn axes(classes: &ByClass, width: usize) -> Vec<Vec<f32>> {
    let mut residuals = Vec::new();
    for rows in classes {
        let centre = mean(rows.iter());
        residuals.extend(rows.iter().flat_map(|row| less(row, &centre)));
    }
    let residuals = matrix(&residuals, width);
    let (variances, axes) = eigen(residuals.tr_mul(&residuals) / residuals.nrows() as f64);
    let scaled = |(axis, variance): (usize, &f64)| {
        let gain = (variance.max(0.0) + RIDGE).sqrt().recip();
        axes.column(axis).iter().map(|weight| rounded((weight * gain) as f32)).collect()
    };
    variances.iter().enumerate().map(scaled).collect()
}

fn class_profile(points: &[Vec<f32>]) -> ClassProfile {
    let rows = points.len() as f32;
    let mean = mean(points.iter());
    let variance = |(axis, centre): (usize, &f32)| {
        let squares: f32 = points.iter().map(|point| (point[axis] - centre).powi(2)).sum();
        rounded((squares + PRIOR_ROWS) / (rows + PRIOR_ROWS) + LEAST_VARIANCE)
    };
    let variance = mean.iter().enumerate().map(variance).collect();
    ClassProfile { rows, mean: mean.into_iter().map(rounded).collect(), variance }
}

/// Half of the simulated devices meet every class, and half stay in one.
fn threshold(profile: &Profile, classes: &ByClass, rng: &mut Rng) -> f32 {
    let all: Vec<Vec<f32>> = classes.concat();
    let centres: Vec<Vec<f32>> =
        classes.iter().chain([&all]).map(|points| mean(points.iter())).collect();
    let simulate = |window: usize| {
        let met = if window.is_multiple_of(2) { classes.len() } else { window / 2 % classes.len() };
        let points = classes.get(met).unwrap_or(&all);
        let mut drawn =
            |count: usize| mean((0..count).map(|_| &points[rng.random_range(0..points.len())]));
        // The true mean is as far from that of the rows as a resampling's is.
        let error = less(&centres[met], &drawn(points.len().min(4 * WINDOW)));
        profile.distance(&less(&drawn(WINDOW), &error), WINDOW as f32)
    };
    let mut distances: Vec<f32> = (0..SIMULATED_WINDOWS).map(simulate).collect();
    distances.sort_by(f32::total_cmp);
    rounded(MARGIN * distances[SIMULATED_WINDOWS * 99 / 100]).max(LEAST_THRESHOLD)
}

impl Deployed<'_> {
    /// Unweighted rows that stand for those which have a known label, and a code that reaches `rung`.
    fn usable_rows(&self, sensor: usize, rung: Rung, with_side: bool, rng: &mut Rng) -> Vec<usize> {
        let is_usable = |&row: &usize| {
            let received = &self.received[row];
            let has_all = received.features[sensor].len() >= rung.k()
                && (received.table.is_some() || !with_side);
            has_all && self.target.is_known(self.truth.labels[row])
        };
        let rows: Rows = (0..self.received.len())
            .filter(is_usable)
            .map(|row| (row, self.truth.weights[row]))
            .collect();
        let count = (rows.samples() as usize).min(MOST_ROWS);
        if rows.indices.is_empty() { Vec::new() } else { rows.draw(count, rng) }
    }

    fn profile(
        &self,
        manifest: &Manifest,
        sensor: usize,
        rung: Rung,
        with_side: bool,
    ) -> Result<Option<Profile>> {
        let rng = &mut Rng::seed_from_u64(0);
        let rows = self.usable_rows(sensor, rung, with_side, rng);
        let Some(traits) = Traits::new(manifest, rung.k()).filter(|_| rows.len() >= FEWEST_ROWS)
        else {
            return Ok(None);
        };
        let mut classes: ByClass = vec![Vec::new(); traits.groups];
        for (&row, posterior) in
            rows.iter().zip(self.posteriors_of(&rows, &vec![rung.k(); self.sensors], with_side)?)
        {
            // The cloud sees each feature only as the centre of its cell.
            let mut packed = Vec::new();
            self.quantiser.pack(&self.received[row].features[sensor], rung, &mut packed);
            let code = self.quantiser.code(&packed, rung)?;
            let mut own = vec![0.0; traits.width()];
            traits.add(code.values(), Outcome::of(manifest, &posterior), &mut own);
            classes[traits.group(self.truth.labels[row] as usize)].push(own);
        }
        classes.retain(|rows| !rows.is_empty());

        let axes = axes(&classes, traits.width());
        for row in classes.iter_mut().flatten() {
            *row = axes.iter().map(|axis| dot(axis, row)).collect();
        }
        let profiles = classes.iter().map(|points| class_profile(points)).collect();
        let mut profile = Profile {
            k: rung.k(),
            with_side,
            sensor,
            traits,
            axes,
            classes: profiles,
            threshold: 0.0,
        };
        profile.threshold = threshold(&profile, &classes, rng);
        Ok(Some(profile))
    }

    /// `manifest` is that of the bundle.
    pub(crate) fn drift_profiles(&self, manifest: &Manifest) -> Result<Profiles> {
        let quantiser = manifest.quantiser;
        let chosen = manifest.details.code_bits.map(|length| length / quantiser.bits.code_bits(1));
        let rungs: BTreeSet<usize> = RUNGS.into_iter().chain(chosen).collect();
        let mut profiles = Vec::new();
        for rung in quantiser.rungs().filter(|rung| rungs.contains(&rung.k())) {
            for sensor in 0..self.sensors {
                // The traits of one of several sensors ignore the answers, so one profile serves both.
                if self.sensors == 1 {
                    profiles.extend(self.profile(manifest, sensor, rung, true)?);
                }
                profiles.extend(self.profile(manifest, sensor, rung, false)?);
            }
        }
        Ok(Profiles { profiles })
    }
}
