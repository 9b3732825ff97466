//! What to do about the TLS failures that people meet most. The libraries pass them on as text.

const ADVICE: [(&str, &str); 6] = [
    (
        "CaUsedAsEndEntity",
        "That certificate is marked as an authority's, as `openssl req -x509` marks it. \
         Make it again with -addext basicConstraints=critical,CA:FALSE",
    ),
    (
        "UnsupportedCertVersion",
        "That certificate has version 1, as `openssl x509 -req` writes it when it has no \
         extensions. Sign it again with -extfile and a subjectAltName",
    ),
    ("not valid for name", "Its certificate needs this address as a subjectAltName"),
    ("NotValidForName", "Its certificate needs this address as a subjectAltName"),
    (
        "UnknownIssuer",
        "Name the authority that signed it, with --tls-ca, --tls-client-ca or --mqtt-ca",
    ),
    (
        "InvalidContentType",
        "One end does not use TLS: check for http:// or https://, or for mqtt:// or mqtts://",
    ),
];

/// Advice on the failure that `cause` describes, if it is a known one.
pub fn tls_advice(cause: &str) -> Option<&'static str> {
    ADVICE.iter().find(|(sign, _)| cause.contains(sign)).map(|(_, advice)| *advice)
}

/// Whether `cause` is a server's alert about the certificate that it was shown, or not shown.
pub(crate) fn refuses_client_certificate(cause: &str) -> bool {
    let Some((_, alert)) = cause.split_once("received fatal alert: ") else { return false };
    ["Certificate", "UnknownCA", "DecryptError", "AccessDenied"]
        .iter()
        .any(|word| alert.contains(word))
}
