//! Lets callers in by token or by client certificate.

use std::{path::Path, sync::Arc};

use arc_swap::ArcSwapOption;
use sidewire_service::BadInput;

use super::{
    scope::Scope,
    tokens::{self, Hash, TokenRight, Tokens},
};
use crate::error::{Error, Result};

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
    pub(crate) name: Arc<str>,
    authenticated: bool,
    /// It may send frames for any device.
    is_gateway: bool,
    token: Option<Hash>,
    /// Its token's limits when it was let in.
    pub(crate) scope: Option<Arc<Scope>>,
}

impl Caller {
    /// Fails unless it is `device`, or a gateway.
    pub(crate) fn may_relay(&self, device: &str) -> Result<()> {
        if self.is_gateway || *self.name == *device {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::Denied(format!("{name:?} needs the right gateway to send for {device:?}")))
    }
}

/// What a route asks of a caller.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    AnyRight,
    Right(TokenRight),
    /// `send`, for its own frames, or `gateway`.
    SendOrGateway,
}

impl Need {
    fn check(self, name: &str, rights: &[TokenRight]) -> Result<()> {
        match self {
            Self::Right(right) if !rights.contains(&right) => {
                let right = format!("{right:?}").to_lowercase();
                Err(Error::Denied(format!("{name:?} lacks the right {right}")))
            }
            Self::SendOrGateway if !rights.contains(&TokenRight::Send) => {
                Self::Right(TokenRight::Gateway).check(name, rights)
            }
            Self::AnyRight if rights.is_empty() => {
                Err(Error::Denied(format!("{name:?} has no rights")))
            }
            _ => Ok(()),
        }
    }
}

/// What names a caller while there are no tokens.
pub(crate) enum Credentials {
    /// Nothing: anyone may do anything.
    None,
    /// A client certificate, which may send. Those with these names may do anything.
    Certificates { operators: Vec<String> },
}

pub(crate) struct Access {
    /// Once they have been loaded, only tokens count.
    tokens: ArcSwapOption<Tokens>,
    otherwise: Credentials,
}

impl Access {
    pub(crate) fn new(otherwise: Credentials) -> Self {
        Self { tokens: ArcSwapOption::empty(), otherwise }
    }

    /// Reads the tokens at `path`. After a failure, a token goes on working only if it can still
    /// be seen there, so that no revocation waits for a repair.
    pub(crate) fn load_tokens(&self, path: &Path) -> Result<(), BadInput> {
        let (tokens, outcome) = match Tokens::read(path) {
            Ok(tokens) => (tokens, Ok(())),
            Err(error) => {
                let known = self.tokens.load_full().unwrap_or_default();
                (known.still_listed(path), Err(error))
            }
        };
        self.tokens.store(Some(Arc::new(tokens)));
        outcome
    }

    pub(crate) fn admit(&self, peer: &Peer, token: Option<&[u8]>, need: Need) -> Result<Caller> {
        if let Some(tokens) = &*self.tokens.load() {
            let token = token.map(tokens::hash);
            let entry = token.and_then(|hash| tokens.find(&hash)).ok_or(Error::Unauthenticated)?;
            need.check(&entry.name, &entry.rights)?;
            let is_gateway = entry.rights.contains(&TokenRight::Gateway);
            return Ok(Caller {
                name: entry.name.as_str().into(),
                authenticated: true,
                is_gateway,
                token,
                scope: entry.scope().map(Arc::new),
            });
        }
        let Credentials::Certificates { operators } = &self.otherwise else {
            let name = Arc::clone(&peer.address);
            return Ok(Caller {
                name,
                authenticated: false,
                is_gateway: true,
                token: None,
                scope: None,
            });
        };
        let name = peer.certificate.clone().ok_or(Error::Unauthenticated)?;
        let rights: &[TokenRight] = if operators.iter().any(|operator| **operator == *name) {
            &[
                TokenRight::Send,
                TokenRight::Side,
                TokenRight::Read,
                TokenRight::Gateway,
                TokenRight::Label,
            ]
        } else {
            &[TokenRight::Send]
        };
        need.check(&name, rights)?;
        let is_gateway = rights.contains(&TokenRight::Gateway);
        Ok(Caller { name, authenticated: true, is_gateway, token: None, scope: None })
    }

    /// Fails unless `caller` is `device`, and its token has not been revoked since. Returns the
    /// limits that the token now has.
    pub(crate) fn may_send_as(&self, caller: &Caller, device: &str) -> Result<Option<Scope>> {
        if caller.authenticated && *caller.name != *device {
            let name = &caller.name;
            return Err(Error::Denied(format!("{name:?} cannot act as the device {device:?}")));
        }
        let (Some(tokens), Some(hash)) = (&*self.tokens.load(), &caller.token) else {
            return Ok(None);
        };
        match tokens.find(hash) {
            Some(entry) if entry.rights.contains(&TokenRight::Send) => Ok(entry.scope()),
            _ => Err(Error::Unauthenticated),
        }
    }
}
