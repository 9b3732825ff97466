//! The body of an HTTP request: within the limit, and unpacked.

use std::io::Read;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{StatusCode, header::CONTENT_ENCODING},
};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use sidewire_data::limits::MESSAGE_BYTES;

use crate::error::{Error, Result};

pub(super) struct Body(pub(super) Bytes);

fn unpack(packed: impl Read) -> Result<Bytes> {
    let mut bytes = Vec::new();
    let read = packed.take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Error::Invalid(format!("the body cannot be unpacked: {error}")))?;
    if bytes.len() > MESSAGE_BYTES { Err(Error::TooLarge) } else { Ok(bytes.into()) }
}

impl<S: Sync + Send> FromRequest<S> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let encoding = request.headers().get(CONTENT_ENCODING);
        let encoding = encoding.map(|name| name.as_bytes().to_ascii_lowercase());
        let bytes =
            Bytes::from_request(request, state).await.map_err(|rejection| {
                match rejection.status() {
                    StatusCode::PAYLOAD_TOO_LARGE => Error::TooLarge,
                    _ => Error::invalid(rejection),
                }
            })?;
        match encoding.as_deref() {
            None | Some(b"identity") => Ok(Self(bytes)),
            Some(b"gzip") => unpack(MultiGzDecoder::new(&*bytes)).map(Self),
            Some(b"deflate") => unpack(ZlibDecoder::new(&*bytes)).map(Self),
            Some(_) => {
                Err(Error::invalid("the content-encoding must be gzip or deflate, or absent"))
            }
        }
    }
}
