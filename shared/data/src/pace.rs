//! What counts as a gap between readings.

/// A gap is a step more than this many times the usual one. Random arrivals make about one such
/// step in 600.
pub(crate) const USUAL_STEPS: i64 = 4;

/// The step that four in five are no longer than. Steps of 0, from a coarse clock, do not count.
pub(crate) fn usual_step(mut steps: Vec<i64>) -> Option<i64> {
    steps.retain(|&step| step > 0);
    let rank = steps.len().checked_sub(1)? * 4 / 5;
    Some(*steps.select_nth_unstable(rank).1)
}
