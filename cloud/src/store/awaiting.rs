//! Samples that wait for their bundle.

use std::sync::Arc;

use sidewire_service::delivery::{Answers, Batch, Codes};

use super::{
    page::Position,
    run::{Run, StoredResult},
};

/// Samples that were rejected because their bundle was retired.
#[derive(Debug, Clone)]
pub(crate) struct Awaiting {
    pub(crate) run: Run,
    /// Where the store keeps their results.
    pub(super) positions: Vec<Position>,
}

impl Awaiting {
    /// A rejected result, as samples that can be answered.
    fn of_result(position: Position, result: StoredResult) -> Self {
        let codes = Codes { k: result.k, bytes: result.code };
        let batch = Batch {
            first_seq: result.id.seq,
            keys: vec![result.key],
            suspects: vec![result.suspect],
            ..Batch::new(result.origin, codes, vec![result.time])
        };
        let run = Run {
            source: result.id.source,
            usual_key: Arc::default(),
            answers: Answers::new(batch.first_seq, result.k, result.bundle, Arc::default()),
            batch,
            awaits_bundle: false,
            follows: None,
        };
        Self { run, positions: vec![position] }
    }

    /// Joins consecutive samples into runs.
    pub(super) fn of_results(results: Vec<(Position, StoredResult)>) -> Vec<Self> {
        let mut runs: Vec<Self> = Vec::new();
        for (position, result) in results {
            let next = Self::of_result(position, result);
            if let Some(last) = runs.last_mut().filter(|last| last.run.source == next.run.source)
                && last.run.batch.append(next.run.batch.clone()).is_none()
            {
                last.positions.push(position);
            } else {
                runs.push(next);
            }
        }
        runs
    }
}
