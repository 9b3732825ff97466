//! A client's files of secrets and certificates. They are read at each connection, so that renewing
//! them needs no restart.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, crypto,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{BadInput, lock};

pub(crate) fn read(path: &Path) -> Result<String, BadInput> {
    sidewire_data::read_text(path).map_err(|error| BadInput(error.to_string()))
}

/// Where a client's PEM files are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TlsPaths {
    /// Without one, the system's authorities are trusted.
    pub authority: Option<PathBuf>,
    /// The client's own.
    pub certificate: Option<PathBuf>,
    /// That certificate's.
    pub key: Option<PathBuf>,
}

#[derive(PartialEq)]
pub(crate) struct PemIdentity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

/// What those files hold.
#[derive(PartialEq)]
pub(crate) struct Pem {
    pub(crate) authority: Option<String>,
    pub(crate) identity: Option<PemIdentity>,
}

impl Pem {
    /// For connections to `peer`, which an error names.
    pub(crate) fn client_settings(&self, peer: &str) -> Result<ClientConfig, BadInput> {
        let fault =
            |cause: &dyn std::fmt::Display| BadInput(format!("{peer}'s TLS files: {cause}"));
        let certificates = |text: &str| {
            let all =
                CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
            all.ok()
                .filter(|all| !all.is_empty())
                .ok_or_else(|| fault(&"one holds no PEM certificate"))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authority {
            Some(authority) => certificates(authority)?,
            None => rustls_native_certs::load_native_certs().certs,
        });

        #[allow(deprecated, reason = "ring cross-builds with a plain C compiler, and gRPC uses it")]
        let provider = Arc::new(crypto::ring::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| fault(&error))?.with_root_certificates(roots);
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        // The parser's own message can quote the file.
        let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())
            .map_err(|_| fault(&"cannot read a PEM private key"))?;
        let settings = builder.with_client_auth_cert(certificates(&identity.certificate)?, key);
        settings.map_err(|error| fault(&error))
    }
}

/// TLS settings that trust the PEM file `authority`, or else the system's authorities.
pub fn client_tls(peer: &str, authority: Option<&Path>) -> Result<ClientConfig, BadInput> {
    Pem { authority: authority.map(read).transpose()?, identity: None }.client_settings(peer)
}

/// TLS settings that are made again only when their files have changed. They hold the sessions
/// that a later connection resumes.
#[derive(Clone)]
pub(crate) struct RenewedTls<T> {
    paths: TlsPaths,
    last: Arc<Mutex<Option<(Pem, T)>>>,
}

impl<T: Clone> RenewedTls<T> {
    pub(crate) fn new(paths: TlsPaths) -> Self {
        Self { paths, last: Arc::default() }
    }

    pub(crate) fn get(
        &self,
        make: impl FnOnce(&Pem) -> Result<T, BadInput>,
    ) -> Result<T, BadInput> {
        let TlsPaths { authority, certificate, key } = &self.paths;
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => {
                Some(PemIdentity { certificate: read(certificate)?, key: read(key)? })
            }
            _ => None,
        };
        let pem = Pem { authority: authority.as_deref().map(read).transpose()?, identity };

        let mut last = lock(&self.last);
        if let Some((_, settings)) = last.as_ref().filter(|(known, _)| *known == pem) {
            return Ok(settings.clone());
        }
        let settings = make(&pem)?;
        *last = Some((pem, settings.clone()));
        Ok(settings)
    }
}
