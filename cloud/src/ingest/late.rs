//! Answers samples that were rejected for their retired bundle, once it is served again.

use std::sync::Arc;

use super::{
    engine::{Query, Side, rung_of},
    submit::{Submitter, rejection},
};
use crate::{
    bundles::{Served, Standing},
    error::Result,
    store::Awaiting,
};

#[derive(Clone)]
pub(crate) struct LateAnswers(pub(super) Arc<Submitter>);

impl LateAnswers {
    /// Replaces every such rejection that this replica can answer. Replicas may do so at once.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let Submitter { bundles, lookups, .. } = &*self.0;
        let catalog = bundles.catalog();
        for origin in lookups.read(|store| store.awaited()).await? {
            let Standing::Served(served) = catalog.standing(origin) else { continue };
            let mut answered = 0;
            loop {
                let some = lookups.read(move |store| store.awaiting(origin)).await?;
                if some.is_empty() {
                    break;
                }
                for awaiting in some {
                    answered += self.answer(awaiting, served).await?;
                }
            }
            if answered > 0 {
                let bundle = origin.bundle;
                tracing::info!("answered {answered} rejected samples of the bundle {bundle}");
            }
        }
        Ok(())
    }

    /// Returns how many results it replaced.
    async fn answer(&self, mut awaiting: Awaiting, served: &Arc<Served>) -> Result<u64> {
        let Submitter { queue, engine, writer, metrics, .. } = &*self.0;
        let run = &mut awaiting.run;
        run.answers = match rung_of(&run.batch, served) {
            Err(unsound) => rejection(&run.batch, unsound.to_string()),
            Ok(rung) => {
                let side = Side::Keys(Arc::clone(&run.usual_key));
                let query =
                    Query { served: Arc::clone(served), batch: run.batch.clone(), rung, side };
                let permit = queue.acquire(query.bytes()).await?;
                engine.answer(query, permit).await?.decoded.answers
            }
        };
        let count = run.batch.count() as u64;
        if !writer.with_store(move |store| store.replace(&awaiting)).await? {
            return Ok(0);
        }
        metrics.late_answers.inc_by(count);
        writer.results_stored.notify_waiters();
        Ok(count)
    }
}
