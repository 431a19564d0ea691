//! OAuth tokens. Each grant has one for all threads, renewed in the background while it is still good.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use http::HeaderValue;
use loadline_config::http::OAuth;
use loadline_core::units::MAX_DURATION;
use loadline_net::{AuthError, Client, Failure, Network, Trace, lock};
use serde_json::Value;

/// The least time between requests to a token endpoint that fails, or whose tokens are refused.
const RETRY: Duration = Duration::from_secs(1);
/// Shares of a token's life. The gap leaves time to retry, and the rest lets the last requests arrive in time.
const RENEW_AT: f64 = 0.5;
const USE_UNTIL: f64 = 0.9;

#[derive(Default)]
pub struct Tokens(Mutex<Vec<Arc<Token>>>);

pub struct Token {
    grant: Arc<OAuth>,
    state: Mutex<State>,
    /// Held by the one task that is asking for a token.
    renewing: Arc<tokio::sync::Mutex<()>>,
}

struct State {
    /// The `authorization` header, and when to stop sending it.
    current: Option<(HeaderValue, Instant)>,
    asked_at: Instant,
    renew_at: Instant,
    last_failure: Option<String>,
}

impl Tokens {
    pub fn of(&self, grant: &Arc<OAuth>) -> Arc<Token> {
        let mut tokens = lock(&self.0);
        let known = tokens.iter().position(|token| Arc::ptr_eq(&token.grant, grant) || token.grant == *grant);
        let index = known.unwrap_or_else(|| {
            let now = Instant::now();
            let state = Mutex::new(State { current: None, asked_at: now, renew_at: now, last_failure: None });
            tokens.push(Arc::new(Token { grant: grant.clone(), state, renewing: Arc::default() }));
            tokens.len() - 1
        });
        tokens[index].clone()
    }
}

impl Token {
    /// Waits only when there is no good token.
    pub async fn header(self: Arc<Self>, network: &Arc<Network>, timeout: Duration) -> Result<HeaderValue, AuthError> {
        let Some(header) = self.current() else {
            let _turn = self.renewing.lock().await;
            self.renew_if_due(network, timeout).await;
            return self.current().ok_or_else(|| AuthError {
                origin: self.grant.request.url.origin().ascii_serialization(),
                cause: lock(&self.state).last_failure.clone().unwrap_or_else(|| "it expired at once".into()),
            });
        };
        if self.is_due()
            && let Ok(turn) = self.renewing.clone().try_lock_owned()
        {
            let network = network.clone();
            tokio::task::spawn_local(async move {
                self.renew_if_due(&network, timeout).await;
                drop(turn);
            });
        }
        Ok(header)
    }

    /// The target refused the token. It may have been revoked, or have had a life that was not stated.
    pub fn doubt(&self) {
        let mut state = lock(&self.state);
        state.renew_at = state.renew_at.min(state.asked_at + RETRY);
    }

    fn current(&self) -> Option<HeaderValue> {
        lock(&self.state)
            .current
            .as_ref()
            .filter(|(_, until)| Instant::now() < *until)
            .map(|(header, _)| header.clone())
    }

    fn is_due(&self) -> bool {
        lock(&self.state).renew_at <= Instant::now()
    }

    async fn renew_if_due(&self, network: &Arc<Network>, timeout: Duration) {
        if !self.is_due() {
            return;
        }
        let asked_at = Instant::now();
        let answer = tokio::time::timeout(timeout, self.ask(network)).await.unwrap_or_else(|_| Err("timeout".into()));
        let mut state = lock(&self.state);
        (state.asked_at, state.renew_at) = (asked_at, Instant::now() + RETRY);
        state.last_failure = answer.as_ref().err().cloned();
        if let Ok((header, life)) = answer {
            state.current = Some((header, asked_at + life.mul_f64(USE_UNTIL)));
            if !life.is_zero() {
                state.renew_at = asked_at + life.mul_f64(RENEW_AT);
            }
        }
    }

    /// On a connection of its own, so that it neither waits behind the load nor takes a place from it.
    async fn ask(&self, network: &Arc<Network>) -> Result<(HeaderValue, Duration), String> {
        let (client, trace) = (Client::new(network.clone()), Trace::default());
        let mut response = client.send(&self.grant.request, &trace).await.map_err(|failure| failure.to_string())?;
        let body = response.bytes(&trace).await.map_err(|failure| failure.to_string())?;
        read_answer(response.status(), &body)
    }
}

/// RFC 6749, 5.1 and 5.2.
fn read_answer(status: u16, body: &[u8]) -> Result<(HeaderValue, Duration), String> {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    if !(200..300).contains(&status) {
        let code = answer["error"].as_str().map(|code| format!(": {:.80}", code.escape_debug().to_string()));
        return Err(format!("{}{}", Failure::Status(status), code.unwrap_or_default()));
    }
    let token = answer["access_token"].as_str().filter(|token| !token.is_empty());
    let mut header = token
        .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok())
        .ok_or("the reply is not JSON with an `access_token`")?;
    header.set_sensitive(true);
    // Some servers write the number as a string.
    let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Ok((header, life.map_or(MAX_DURATION, |life| life.min(MAX_DURATION))))
}
