//! A device that stays connected: what it says once, and what it is told besides its results.

use std::{collections::BTreeMap, sync::Arc};

use sidewire_data::Time;
use sidewire_service::{
    CLOCK_TOLERANCE,
    delivery::{Batch, BundleNews, Hello, Origin, Receipt, SEQ_LIMIT, Source, Span, Welcome},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    duplicates::Likeness,
    fleet::{Fleet, Presence},
    rounds::Rounds,
    submit::{SAMPLES_A_SUBMISSION, Submission, Submitter, most_samples},
};
use crate::{
    access::Scope,
    bundles::Standing,
    error::{Error, Result, check_name},
    metrics::Limit,
    sides::check_key,
    store::{Ledger, Store},
};

/// The longest that each list in a hello may be.
const HELLO_LIST: usize = 256;

/// Opens sessions.
pub(crate) struct Sessions {
    pub(super) submitter: Arc<Submitter>,
    pub(super) fleet: Arc<Fleet>,
    pub(super) rounds: Arc<Rounds>,
}

pub(crate) struct Session {
    submitter: Arc<Submitter>,
    rounds: Arc<Rounds>,
    source: Source,
    usual_key: Arc<str>,
    origin: Origin,
    backlog: Vec<Origin>,
    presence: Presence,
    /// The last number that this session has acknowledged under its own epoch.
    last_acknowledged: Option<u64>,
}

/// What the store holds of a device that has said hello.
struct Record {
    next_seq: u64,
    forgotten: Vec<Span>,
}

fn check(hello: &Hello) -> Result<()> {
    check_name("device name", &hello.source.device)?;
    if !hello.usual_key.is_empty() {
        check_key(&hello.usual_key)?;
    }
    if hello.source.epoch >= SEQ_LIMIT {
        return Err(Error::invalid("the epoch must be below 2^53"));
    }
    if hello.backlog.len().max(hello.acknowledged.len()) > HELLO_LIST {
        return Err(Error::Invalid(format!("a list in Open passes the limit of {HELLO_LIST}")));
    }
    Ok(())
}

fn look_up(store: &mut dyn Store, source: &Source, acknowledged: &[Span]) -> Result<Record> {
    let mut ledgers: BTreeMap<u64, Ledger> = BTreeMap::new();
    for epoch in acknowledged.iter().map(|span| span.epoch).chain([source.epoch]) {
        if let std::collections::btree_map::Entry::Vacant(unread) = ledgers.entry(epoch) {
            unread.insert(store.ledger(&Source { epoch, ..source.clone() })?);
        }
    }
    let forgotten = acknowledged.iter().flat_map(|&Span { epoch, ref seqs }| {
        ledgers[&epoch].free(seqs).into_iter().map(move |seqs| Span { epoch, seqs })
    });
    Ok(Record { forgotten: forgotten.collect(), next_seq: ledgers[&source.epoch].next_seq() })
}

impl Sessions {
    pub(crate) async fn open(&self, hello: &Hello) -> Result<(Session, Welcome)> {
        check(hello)?;
        let Submitter { bundles, lookups, metrics, .. } = &*self.submitter;
        let catalog = bundles.catalog();
        if !matches!(catalog.standing(hello.origin), Standing::Served(_)) {
            if let Some(served) =
                catalog.get(hello.origin.bundle).filter(|served| !served.sensor_names.is_empty())
            {
                return Err(Error::Invalid(format!(
                    "the bundle {} has the sensors {}, so Open needs the encoder of one of them",
                    served.id(),
                    served.sensor_names.join(", ")
                )));
            }
            return Err(catalog.unknown(hello.origin.bundle.to_string()));
        }

        let device = &hello.source.device;
        let clock_error = hello.time.saturating_sub(Time::now().millis());
        if clock_error.unsigned_abs() > CLOCK_TOLERANCE {
            let seconds = clock_error / 1000;
            tracing::warn!("the clock of the device {device:?} is {seconds} s from the cloud's");
            metrics.wrong_clocks.inc();
        }
        let presence = self.fleet.enter(device, hello.origin.bundle, clock_error);
        let presence = presence.inspect_err(|_| _ = metrics.refusals(Limit::Streams).inc())?;

        let source = hello.source.clone();
        let acknowledged = hello.acknowledged.clone();
        let Record { next_seq, forgotten } =
            lookups.read(move |store| look_up(store, &source, &acknowledged)).await?;
        let lost = forgotten.iter().map(Span::count).fold(0, u64::saturating_add);
        if lost > 0 {
            tracing::error!(
                "{lost} results that were acknowledged to the device {device:?} are lost: the \
                 store has been restored, replaced or emptied since"
            );
            metrics.lost_results.inc_by(lost);
        }

        let usual_key = match hello.usual_key.as_str() {
            "" => Arc::clone(device),
            key => key.into(),
        };
        let session = Session {
            submitter: Arc::clone(&self.submitter),
            rounds: Arc::clone(&self.rounds),
            source: hello.source.clone(),
            usual_key,
            origin: hello.origin,
            backlog: hello.backlog.clone(),
            presence,
            last_acknowledged: None,
        };
        let time = Time::now().millis();
        Ok((session, Welcome { time, next_seq, compares_samples: true, forgotten }))
    }
}

impl Session {
    pub(crate) fn device(&self) -> &str {
        &self.source.device
    }

    /// Cancelled when the device has opened too many newer sessions.
    pub(crate) fn evicted(&self) -> CancellationToken {
        self.presence.evicted.clone()
    }

    /// Fails once the device's own bundle is not served. It may yet come back, or the device may
    /// fetch another, so the device keeps its spool.
    pub(crate) fn news(&self) -> Result<BundleNews> {
        let catalog = self.submitter.bundles.catalog();
        if !matches!(catalog.standing(self.origin), Standing::Served(_)) {
            return Err(catalog.unknown(self.origin.bundle.to_string()));
        }
        let not_loaded =
            |origin: &&Origin| matches!(catalog.standing(**origin), Standing::NotLoaded);
        let unavailable = self.backlog.iter().filter(not_loaded).map(|origin| origin.bundle);
        Ok(BundleNews { current: catalog.current().id(), unavailable: unavailable.collect() })
    }

    /// The most samples of this origin that one [`Self::take`] should be given.
    pub(crate) fn most_samples(&self, origin: Origin) -> usize {
        match self.submitter.bundles.catalog().standing(origin) {
            Standing::Served(served) => most_samples(served),
            Standing::Retired | Standing::NotLoaded => SAMPLES_A_SUBMISSION,
        }
    }

    /// `scope` has the limits of the device's token, if there are any.
    pub(crate) async fn take(
        &mut self,
        batch: Batch,
        scope: Option<Scope>,
        arrived: Instant,
    ) -> Result<Receipt> {
        self.rounds.join(batch.count()).await;
        self.news()?;
        let submission = Submission {
            source: self.source.clone(),
            usual_key: Arc::clone(&self.usual_key),
            batch,
            likeness: Likeness::Exact,
            follows: self.last_acknowledged,
            scope,
            arrived,
            device: self.presence.counts.clone(),
        };
        let receipt = self.submitter.submit(submission).await?;
        self.presence.note_seen();
        // A sample that moved did so because its number is taken under this epoch too.
        self.last_acknowledged = Some(receipt.end_seq - 1);
        Ok(receipt)
    }
}
