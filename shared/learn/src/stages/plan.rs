//! The work that each part of training is expected to take, for the progress bar.

use sidewire_model::TrainingObjective;

use super::{
    conditional, convolutions, descent::Length, discriminator, link::Student, paper, study::Study,
    teacher, tuning,
};

/// The regularisations that are usually tried, and the shapes under `--edge-size`.
const REGULARISATIONS: u64 = 5;
const SHAPES: u64 = 3;

fn work(study: &Study, length: Length) -> u64 {
    study.stage("", length).work()
}

/// A stage, and its last steps if the split allows them.
fn with_last_steps(study: &Study, first: Length, last: Length) -> u64 {
    work(study, first) + study.data.split.all.as_ref().map_or(0, |_| work(study, last))
}

/// What every objective shares.
pub(crate) fn groundwork(study: &Study) -> u64 {
    // Without images, a step of the convolutions costs nothing. Under a size budget, they may be distilled.
    let convolutions =
        convolutions::stage(study).work() * if study.edge_size.is_some() { 2 } else { 1 };
    convolutions
        + REGULARISATIONS * work(study, tuning::TRIAL)
        + with_last_steps(study, discriminator::LENGTH, discriminator::LAST_STEPS)
}

pub(crate) fn teacher(study: &Study) -> u64 {
    let experts = study.sensors.len() as u64;
    with_last_steps(study, teacher::JOINT, teacher::JOINT_LAST_STEPS)
        + experts * with_last_steps(study, teacher::X_ONLY, teacher::X_ONLY_LAST_STEPS)
}

/// All that follows the groundwork and the teacher. `refined` chooses among so many `codings`.
pub(crate) fn objective(study: &Study, objective: TrainingObjective, codings: usize) -> u64 {
    let each = |length: Length| length.for_each_of(study.sensors.len());
    match objective {
        TrainingObjective::Paper => {
            with_last_steps(study, paper::modes::LENGTH, paper::modes::LAST_STEPS)
        }
        TrainingObjective::Conditional => {
            with_last_steps(study, conditional::FOR_A_RULE, conditional::LAST_STEPS)
        }
        _ => {
            let designs = if codings > 1 { codings as u64 } else { 0 }
                + study.edge_size.map_or(0, |_| SHAPES);
            designs * work(study, each(Student::TRIAL))
                + work(study, each(conditional::FOR_A_START))
                + with_last_steps(study, each(Student::LENGTH), each(Student::LAST_STEPS))
        }
    }
}
