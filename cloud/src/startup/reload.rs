//! Reads bundles, tokens, certificates and devices' keys again when their files change, and on SIGHUP.

use std::{path::PathBuf, sync::Arc};

use crate::{
    access::{Access, token_files},
    bundles::{Bundles, Loader},
    ingest::Frames,
    metrics::Metrics,
    transport::Tls,
    watched::{Reload, Watched},
};

pub(super) struct Reloader {
    pub(super) loader: Loader,
    pub(super) bundles: Bundles,
    pub(super) access: Arc<Access>,
    pub(super) tokens_path: Option<PathBuf>,
    pub(super) tokens: Watched,
    pub(super) tls: Option<Arc<Tls>>,
    pub(super) certificates: Watched,
    pub(super) device_keys_path: Option<PathBuf>,
    pub(super) device_keys: Watched,
    pub(super) frames: Arc<Frames>,
    pub(super) metrics: Arc<Metrics>,
}

impl Reloader {
    /// Makes the next reload read everything, changed or not.
    pub(super) fn forget(&mut self) {
        self.loader.forget();
        self.tokens.forget();
        self.certificates.forget();
        self.device_keys.forget();
    }

    /// What fails is tried again at each call, and is reported once.
    pub(super) fn reload(&mut self) {
        // First, so that no revocation waits for a large bundle.
        if let Some(path) = &self.tokens_path
            && let Reload::Failed { error, first_time: true } =
                self.tokens.reload(&token_files(path), || self.access.load_tokens(path))
        {
            self.report("only the tokens that can still be read there are let in", error);
        }
        if let Some(tls) = &self.tls
            && let Reload::Failed { error, first_time: true } =
                self.certificates.reload(&tls.paths(), || tls.reload())
        {
            self.report("the old certificates stay in use", error);
        }
        if let Some(path) = &self.device_keys_path
            && let Reload::Failed { error, first_time: true } =
                self.device_keys.reload(std::slice::from_ref(path), || self.frames.keys.load(path))
        {
            self.report("the devices keep their keys", error);
        }
        let (catalog, failures) = self.loader.reload();
        for failure in failures {
            self.report("nothing changes", failure.error);
        }
        if let Some(catalog) = catalog {
            self.bundles.publish(catalog);
        }
    }

    fn report(&self, consequence: &str, error: impl std::fmt::Display) {
        tracing::error!("not reloaded, so {consequence}: {error}");
        self.metrics.reload_failures.inc();
    }
}
