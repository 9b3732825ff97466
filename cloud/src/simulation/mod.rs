//! The edge's decisions and the cloud's core, against a plain model of the five promises.
//!
//! There are no sockets, threads or disks, and time is paused, so a seed gives one history.

mod agent;
mod bundles;
mod hanging_up;
mod model;
mod radio;
mod replica;
mod world;

use std::ops::Range;

use world::World;

use crate::metrics::FrameOutcome;

const STEPS: usize = 80;

/// What the histories came to, to show that the faults had something to act on.
#[derive(Debug, Default)]
struct Totals {
    samples: u64,
    duplicates: u64,
    conflicts: u64,
    late_answers: u64,
    lost_results: u64,
    stored_frames: u64,
    held_frames: u64,
    bad_frames: u64,
}

fn simulate(seeds: Range<u64>) -> Totals {
    let mut totals = Totals::default();
    for seed in seeds {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let mut world = World::new(seed);
            for _ in 0..STEPS {
                world.step().await;
            }
            world.heal().await;
            totals.samples += world.samples();
            totals.duplicates += world.metrics.duplicates.get();
            totals.conflicts += world.metrics.conflicts.get();
            totals.late_answers += world.metrics.late_answers.get();
            totals.lost_results += world.metrics.lost_results.get();
            totals.stored_frames += world.metrics.frames(FrameOutcome::Stored).get();
            totals.held_frames += world.metrics.frames(FrameOutcome::Held).get();
            totals.bad_frames += world.metrics.frames(FrameOutcome::Bad).get();
        });
    }
    println!("{totals:?}");
    totals
}

#[test]
fn the_promises_hold_through_5000_histories() {
    let totals = simulate(0..5000);
    let Totals { duplicates, conflicts, late_answers, lost_results, .. } = totals;
    let counts =
        [duplicates, conflicts, late_answers, lost_results, totals.held_frames, totals.bad_frames];
    assert!(counts.iter().all(|&count| count > 100));
}

#[test]
#[ignore = "it takes minutes"]
fn the_promises_hold_through_a_million_histories() {
    assert!(simulate(0..1_000_000).conflicts > 0);
}
