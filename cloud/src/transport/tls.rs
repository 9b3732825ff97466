//! TLS and mutual TLS.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use arc_swap::ArcSwap;
use sidewire_service::{BadInput, tls_advice};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig, ServerConnection, crypto,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{ServerSessionMemoryCache, WebPkiClientVerifier},
    },
};
use x509_parser::certificate::X509Certificate;

/// The clients that can resume a session, and so reconnect without the certificates.
const SESSIONS: usize = 1 << 16;

pub(crate) struct TlsFiles {
    pub(crate) chain: PathBuf,
    pub(crate) key: PathBuf,
    /// With it, clients need a certificate.
    pub(crate) client_authority: Option<PathBuf>,
}

fn fault<E: Display>(path: &Path) -> impl Fn(E) -> BadInput {
    move |cause| {
        let message = format!("{}: {cause}", path.display());
        BadInput(
            tls_advice(&message).map_or(message.clone(), |advice| format!("{message}. {advice}")),
        )
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BadInput> {
    let all = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(fault(path))?;
    if all.is_empty() { Err(fault(path)("it holds no PEM certificate")) } else { Ok(all) }
}

fn server_config(files: &TlsFiles) -> Result<ServerConfig, BadInput> {
    let TlsFiles { chain, key, client_authority } = files;
    #[allow(
        deprecated,
        reason = "ring cross-builds with a plain C compiler, and the clients use it"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let clients = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build()
                .map_err(fault(path))?
        }
    };
    // The parser's own message can quote the file.
    let private = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| fault(key)("cannot read a PEM private key from it"))?;
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(fault(chain))?.with_client_cert_verifier(clients);
    let mut config =
        config.with_single_cert(certificates(chain)?, private).map_err(fault(chain))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    config.session_storage = ServerSessionMemoryCache::new(SESSIONS);
    config.send_tls13_tickets = 1;
    Ok(config)
}

/// The certificates in use. A connection keeps those that it started with.
pub(crate) struct Tls {
    files: TlsFiles,
    config: ArcSwap<ServerConfig>,
}

impl Tls {
    pub(crate) fn open(files: TlsFiles) -> Result<Self, BadInput> {
        Ok(Self { config: ArcSwap::from_pointee(server_config(&files)?), files })
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        let TlsFiles { chain, key, client_authority } = &self.files;
        [chain, key].into_iter().chain(client_authority).cloned().collect()
    }

    /// On a failure, as when the certificate has been renewed and its key not yet, nothing changes.
    pub(crate) fn reload(&self) -> Result<(), BadInput> {
        self.config.store(Arc::new(server_config(&self.files)?));
        Ok(())
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.load_full().into()
    }
}

fn client_certificate(connection: &ServerConnection) -> Option<X509Certificate<'_>> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    Some(certificate)
}

/// A resumed session skips the check of the client's certificate, and could go on past its end.
pub(super) fn check_unexpired(connection: &ServerConnection) -> io::Result<()> {
    match client_certificate(connection) {
        Some(certificate) if !certificate.validity().is_valid() => {
            Err(io::Error::other("its certificate has expired"))
        }
        _ => Ok(()),
    }
}

/// The common name in the client's verified certificate.
pub(super) fn common_name(connection: &ServerConnection) -> Option<Arc<str>> {
    Some(client_certificate(connection)?.subject().iter_common_name().next()?.as_str().ok()?.into())
}
