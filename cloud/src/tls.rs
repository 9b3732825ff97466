//! TLS and mutual TLS.

use std::{fmt::Display, path::Path, sync::Arc};

use sidewire_service::BadInput;
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        RootCertStore, ServerConfig, ServerConnection, crypto,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    },
};

use crate::options::Security;

fn fault<E: Display>(path: &Path) -> impl Fn(E) -> BadInput {
    move |cause| BadInput(format!("{}: {cause}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BadInput> {
    let all = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(fault(path))?;
    if all.is_empty() { Err(fault(path)("it holds no PEM certificate")) } else { Ok(all) }
}

pub(crate) fn acceptor(security: &Security) -> Result<Option<TlsAcceptor>, BadInput> {
    let (Some(chain), Some(key)) = (&security.tls_cert, &security.tls_key) else { return Ok(None) };
    #[allow(
        deprecated,
        reason = "ring cross-builds with a plain C compiler, and the clients use it"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let clients = match &security.tls_client_ca {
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
    let mut config = config.with_single_cert(certificates(chain)?, private).map_err(fault(key))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}

/// The common name in the client's verified certificate.
pub(crate) fn common_name(connection: &ServerConnection) -> Option<Arc<str>> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into())
}
