//! Answers samples that were rejected for their retired bundle, once it is served again.

use std::{collections::BTreeMap, sync::Arc};

use sidewire_model::BundleId;

use super::{
    query::{Query, Side, rung_of},
    sharing::SensorCodes,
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
        let Submitter { bundles, lookups, queue, writer, .. } = &*self.0;
        let catalog = bundles.catalog();
        let mut answered: BTreeMap<BundleId, u64> = BTreeMap::new();
        loop {
            // A page of every origin at a time, so that several sensors' samples meet each other's codes.
            let mut ready = Vec::new();
            for origin in lookups.read(|store| store.awaited()).await? {
                let Standing::Served(served) = catalog.standing(origin) else { continue };
                let page = lookups.read(move |store| store.awaiting(origin)).await?;
                ready.extend(page.into_iter().map(|awaiting| (awaiting, served)));
            }
            if ready.is_empty() {
                break;
            }
            for (Awaiting { run, .. }, served) in &ready {
                if let Some(codes) = SensorCodes::of(&run.batch, &run.usual_key, served) {
                    codes.store(&[run.batch.seqs()], queue, writer).await?;
                }
            }
            for (awaiting, served) in ready {
                let bundle = awaiting.run.batch.origin.bundle;
                *answered.entry(bundle).or_default() += self.answer(awaiting, served).await?;
            }
        }
        for (bundle, count) in answered.into_iter().filter(|&(_, count)| count > 0) {
            tracing::info!("answered {count} rejected samples of the bundle {bundle}");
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
