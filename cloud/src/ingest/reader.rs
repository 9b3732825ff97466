//! A thread that reads from the store, so that no read delays a commit.

use tokio::sync::{mpsc, oneshot};

use super::worker::{StoreTask, Worker};
use crate::{
    error::{Error, Result},
    store::Store,
};

/// Further callers wait their turn.
const WAITING_READS: usize = 256;

#[derive(Clone)]
pub(super) struct Reader(mpsc::Sender<StoreTask>);

impl Reader {
    pub(super) fn new(name: &'static str, mut store: Box<dyn Store>) -> (Self, Worker) {
        let (reads, mut waiting) = mpsc::channel::<StoreTask>(WAITING_READS);
        let work = async move {
            while let Some(read) = waiting.recv().await {
                read(&mut *store);
            }
        };
        (Self(reads), Worker::new(name, work))
    }

    pub(super) async fn note(&self, name: String) -> Result<Vec<u8>> {
        self.read(move |store| store.note(&name)).await
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, done) = oneshot::channel();
        let unless_cancelled = move |store: &mut dyn Store| {
            if !reply.is_closed() {
                reply.send(read(store)).ok();
            }
        };
        self.0.send(Box::new(unless_cancelled)).await.map_err(|_| Error::Stopping)?;
        done.await.map_err(|_| Error::Stopping)?
    }
}
