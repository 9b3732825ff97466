//! Work that blocks, on the model or on the store.

use std::pin::Pin;

use crate::store::Store;

/// Something for a worker to do with its connection to the store.
pub(super) type StoreTask = Box<dyn FnOnce(&mut dyn Store) + Send>;

/// A loop that ends when its queue is closed. The cloud gives each a thread of its own. The
/// simulation runs them all on one, in an order that its seed decides.
pub(crate) struct Worker {
    pub(crate) name: &'static str,
    pub(crate) work: Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl Worker {
    pub(super) fn new(name: &'static str, work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { name, work: Box::pin(work) }
    }
}
