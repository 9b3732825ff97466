//! Who is calling, and what they may do.

use std::{num::NonZeroU32, sync::Arc};

use arc_swap::ArcSwapOption;
use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use governor::{DefaultKeyedRateLimiter, Quota};
use sidewire_data::limits::NAME_BYTES;
use sidewire_service::BadInput;

use crate::{
    Error, Options, Result, Right,
    options::Security,
    tokens::{self, Hash, Tokens},
};

/// What a connection shows of its other end.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    pub(crate) address: Arc<str>,
    /// The common name in a verified client certificate.
    pub(crate) certificate: Option<Arc<str>>,
}

/// A client that has been let in.
#[derive(Clone)]
pub(crate) struct Caller {
    /// The name in its token or certificate, or else its address.
    name: Arc<str>,
    authenticated: bool,
    token: Option<Hash>,
}

/// What a route asks of a caller.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    AnyRight,
    Right(Right),
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::Invalid(format!("the {what} is empty"))),
        1..=NAME_BYTES => Ok(()),
        bytes => Err(Error::Invalid(format!("the {what} has {bytes} bytes; the limit is 1 KiB"))),
    }
}

/// The hash of a bearer token, or of the password in basic authentication.
fn presented(headers: &HeaderMap) -> Option<Hash> {
    let (scheme, value) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        return BASE64_STANDARD
            .decode(value)
            .ok()?
            .splitn(2, |&byte| byte == b':')
            .nth(1)
            .map(tokens::hash);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| tokens::hash(value.trim().as_bytes()))
}

pub(crate) struct Access {
    security: Security,
    tokens: ArcSwapOption<Tokens>,
    rate: Option<(NonZeroU32, DefaultKeyedRateLimiter<Arc<str>>)>,
}

impl Access {
    pub(crate) fn new(options: &Options) -> Result<Self, BadInput> {
        let rate = options
            .limits
            .client_rate
            .map(|rate| (rate, DefaultKeyedRateLimiter::keyed(Quota::per_second(rate))));
        let access =
            Self { security: options.security.clone(), tokens: ArcSwapOption::empty(), rate };
        access.read_tokens()?;
        Ok(access)
    }

    pub(crate) fn read_tokens(&self) -> Result<(), BadInput> {
        self.tokens
            .store(self.security.tokens.as_deref().map(Tokens::read).transpose()?.map(Arc::new));
        Ok(())
    }

    pub(crate) fn forget_idle_clients(&self) {
        self.rate.iter().for_each(|(_, limiter)| limiter.retain_recent());
    }

    pub(crate) fn admit(&self, peer: &Peer, headers: &HeaderMap, need: Need) -> Result<Caller> {
        let allow = |name: &str, rights: &[Right]| match need {
            Need::Right(right) if !rights.contains(&right) => Err(Error::Denied(format!(
                "{name:?} lacks the right {}",
                format!("{right:?}").to_lowercase()
            ))),
            Need::AnyRight if rights.is_empty() => {
                Err(Error::Denied(format!("{name:?} has no rights")))
            }
            _ => Ok(()),
        };
        if let Some(tokens) = &*self.tokens.load() {
            let token = presented(headers);
            let entry = token.and_then(|hash| tokens.find(&hash)).ok_or(Error::Unauthenticated)?;
            allow(&entry.name, &entry.rights)?;
            return Ok(Caller { name: entry.name.as_str().into(), authenticated: true, token });
        }
        if self.security.tls_client_ca.is_none() {
            return Ok(Caller {
                name: Arc::clone(&peer.address),
                authenticated: false,
                token: None,
            });
        }
        let name = peer.certificate.clone().ok_or(Error::Unauthenticated)?;
        let operator = self.security.tls_operator.iter().any(|operator| **operator == *name);
        allow(
            &name,
            if operator { &[Right::Send, Right::Side, Right::Read] } else { &[Right::Send] },
        )?;
        Ok(Caller { name, authenticated: true, token: None })
    }

    /// Fails unless `caller` is `device`, and its token has not been revoked since.
    pub(crate) fn may_send_as(&self, caller: &Caller, device: &str) -> Result<()> {
        if caller.authenticated && *caller.name != *device {
            return Err(Error::Denied(format!(
                "{:?} cannot act as the device {device:?}",
                caller.name
            )));
        }
        match (&*self.tokens.load(), &caller.token) {
            (Some(tokens), Some(hash))
                if !tokens.find(hash).is_some_and(|entry| entry.rights.contains(&Right::Send)) =>
            {
                Err(Error::Unauthenticated)
            }
            _ => Ok(()),
        }
    }

    /// Counts `count` samples against the caller's rate. More than a second's worth counts as one second.
    pub(crate) fn charge(&self, caller: &Caller, count: usize) -> Result<()> {
        let Some((rate, limiter)) = &self.rate else { return Ok(()) };
        let count = NonZeroU32::new(count as u32).unwrap_or(NonZeroU32::MIN).min(*rate);
        match limiter.check_key_n(&caller.name, count) {
            Ok(Ok(())) => Ok(()),
            _ => Err(Error::Overloaded("this client is past its rate limit")),
        }
    }

    /// The most samples that one charge covers.
    pub(crate) fn burst(&self) -> usize {
        self.rate.as_ref().map_or(usize::MAX, |(rate, _)| rate.get() as usize)
    }
}
