//! The tokens and the certificate, which can be replaced while the server runs.

use std::sync::Arc;

use super::shared::Shared;
use crate::tls::{self, TlsError};
use crate::tokens::Tokens;

pub struct Reloader(pub(super) Arc<Shared>);

impl Reloader {
    /// Replaces the tokens. A stream ends if it was opened with a token that is not among the new
    /// ones.
    pub fn set_tokens(&self, tokens: Tokens) {
        self.0.tokens.set(tokens);
    }

    /// Returns whether the server has a certificate. After an error the old one stays in use.
    pub fn reload_certificate(&self) -> Result<bool, TlsError> {
        let Shared { tls: current, config, .. } = &*self.0;
        let (Some(current), Some(chain), Some(key)) = (current, &config.tls_cert, &config.tls_key)
        else {
            return Ok(false);
        };
        current.set(tls::acceptor(chain, key)?);
        Ok(true)
    }
}
