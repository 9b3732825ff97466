//! Pages of results. Their readers have a thread of their own, and take nothing from the queue.

use std::{pin::pin, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{reader::Reader, writer::Writer};
use crate::{
    error::Result,
    store::{Page, PageQuery},
};

/// How long a follower may wait for a result.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// How often it looks for other replicas' results.
const POLL: Duration = Duration::from_millis(250);
/// The pause after a commit that held nothing for it, as a busy cloud commits all the time.
const PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Results {
    pub(super) pages: Reader,
    pub(super) writer: Writer,
}

impl Results {
    pub(crate) async fn page(&self, query: PageQuery) -> Result<Page> {
        self.pages.read(move |store| store.page(&query)).await
    }

    /// As [`Self::page`], but it waits a while if there is nothing after the cursor.
    pub(crate) async fn follow(
        &self,
        mut query: PageQuery,
        stop: &CancellationToken,
    ) -> Result<Page> {
        let started = Instant::now();
        loop {
            let committed = pin!(self.writer.results_stored.notified());
            let page = self.page(query.clone()).await?;
            let nothing_yet = page.end && page.results.is_empty();
            if !nothing_yet || started.elapsed() >= LONGEST_WAIT || stop.is_cancelled() {
                return Ok(page);
            }
            if query.cursor != page.cursor {
                sleep(PAUSE).await;
            }
            query.cursor = page.cursor;
            timeout(POLL, committed).await.ok();
        }
    }
}
