//! The classes under which failures are counted, each with what it means and what to do about it.

use std::{
    borrow::{Borrow, Cow},
    fmt,
};

use serde::{Deserialize, Serialize};

/// A kind of failure. It holds no text of the target's, so it may be saved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Class(Cow<'static, str>);

/// Classes with their advice, as [`failure_classes`](crate::failure_classes) lists them.
pub type Described = &'static [(Class, &'static str)];

/// Declares a constant for each class, and `CLASSES` with them all, so that none is without advice.
#[macro_export]
macro_rules! failure_classes {
    ($($constant:ident = $name:literal: $advice:literal;)*) => {
        $(pub const $constant: $crate::failure::Class = $crate::failure::Class::built_in($name);)*
        pub const CLASSES: $crate::failure::Described = &[$(($constant, $advice)),*];
    };
}

failure_classes! {
    TIMEOUT = "timeout": "no whole response came in time; the target is overloaded, or needs a longer --timeout";
    CONNECT = "connect": "no connection could be made; check the address, the route and the target's listen backlog";
    CONNECTION_REFUSED = "connection_refused":
        "nothing accepted the connection; check the port and that the service is running";
    CONNECTION_CLOSED = "connection_closed":
        "the target hung up before answering; look for a crash or a connection limit";
    STALE_CONNECTION = "stale_connection":
        "the target closed an idle connection as it was reused; raise its keep-alive timeout";
    TRUNCATED_BODY = "truncated_body":
        "the response ended before its stated length; look for a crash or a proxy's timeout";
    STREAM_RESET = "stream_reset":
        "the target reset the HTTP/2 stream; look for a stream limit, a crash or a proxy's timeout";
    PROTOCOL = "protocol": "the reply was not valid HTTP; check the scheme, the port and the HTTP version";
    TLS = "tls": "the TLS handshake failed; check the scheme, or trust the certificate with --cacert or -k";
    DNS = "dns": "the host name did not resolve; check its spelling, or give an address with --resolve";
    DECODE = "decode": "the body did not match its Content-Encoding; check the target's compression";
    RESPONSE_TOO_LARGE = "response_too_large":
        "the response passed the size limit and was cut; ask for a smaller one";
    REDIRECT = "redirect":
        "the target answered with a redirect; follow it with -L, or accept it with --expect-status";
    TOO_MANY_REDIRECTS = "too_many_redirects": "the redirects did not end; look for a loop, or use the final URL";
    INVALID_JSON = "invalid_json":
        "the body was not JSON, which a check or a capture needs; see it with loadline probe";
    CHECK_HEADER = "check_header": "the reply was not the expected one; see it with loadline probe";
    CHECK_BODY = "check_body": "the reply was not the expected one; see it with loadline probe";
    CHECK_JSON = "check_json": "the reply was not the expected one; see it with loadline probe";
    CAPTURE = "capture": "the reply lacked a value that a later step needs; see it with loadline probe";
    SESSION_DROPPED = "session_dropped":
        "the target closed a session that was being held; look for a session limit or an idle timeout";
    DEGRADED_REPLY = "degraded_reply":
        "under load the target sent replies far quicker than at low load, and of another type or size, as an error \
         page is. If they are good, say what a good body holds with --expect-body (`check` in a plan)";
    ADDRESS_REFUSED = "address_refused":
        "the address is not loopback or private; --allow-non-local permits any but a link-local one";
    UNEXPECTED_SUCCESS = "unexpected_success":
        "an operation that the plan says must fail did not; see its reply with loadline probe";
    UNFINISHED = "unfinished": "the request was still open when its stage ended; the target had fallen behind";
    TEMPLATE = "template": "a value could not be put into the request; see which with loadline probe";
    TRIGGER_NOT_ACCEPTED = "trigger_not_accepted":
        "the sender did not accept the trigger; look for a rate limit or a full queue";
}

/// A slot that the generator could not send. It is counted apart from failures.
pub const MISSED: Class = Class::built_in("missed");

impl Class {
    #[doc(hidden)]
    pub const fn built_in(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    /// One that a plan names.
    pub fn named(name: &str) -> Self {
        Self(name.to_owned().into())
    }

    pub fn of_status(status: u16) -> Self {
        Self(format!("http_{status}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether no connection could be made.
    pub fn is_unreachable(&self) -> bool {
        [CONNECTION_REFUSED, CONNECT, DNS, TLS].contains(self)
    }

    /// Whether no byte of the request was sent.
    pub fn is_unsent(&self) -> bool {
        self.is_unreachable() || [ADDRESS_REFUSED, MISSED].contains(self)
    }

    /// Whether it is what the death of the target would look like.
    pub fn is_lost_connection(&self) -> bool {
        [CONNECTION_REFUSED, CONNECTION_CLOSED, STALE_CONNECTION].contains(self)
    }

    /// Whether a plan may expect it. The others are the plan's own mistakes, or judgements on a whole operation.
    pub fn can_be_expected(&self) -> bool {
        ![TEMPLATE, ADDRESS_REFUSED, UNFINISHED, UNEXPECTED_SUCCESS, DEGRADED_REPLY, TRIGGER_NOT_ACCEPTED]
            .contains(self)
    }

    /// The advice for an HTTP status.
    pub fn status_advice(&self) -> Option<&'static str> {
        Some(match self.0.strip_prefix("http_")?.parse::<u16>().ok()? {
            401 | 403 => "the target refused the credentials; send them with -H or -u",
            404 => "the target has no such path; check the URL",
            405 => "the target does not take this method; set it with -X",
            429 => "the target's rate limiter refused the request; raise its limit to measure what lies behind it",
            400..500 => {
                "the target rejected the request; see why with loadline probe, or accept it with --expect-status"
            }
            502 | 504 => "a proxy got no good answer from the service behind it; read that service's log",
            503 => "the target shed load or was not ready; check its queue and worker limits",
            500.. => "the target failed while handling the request; read its log",
            _ => "the status was not an expected one; accept it with --expect-status",
        })
    }
}

impl Borrow<str> for Class {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
