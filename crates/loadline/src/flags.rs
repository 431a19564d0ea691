//! The flags that describe a request, and the parsers that several commands share.

mod protocol;
mod request;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use loadline_stack::Backend;
use secrecy::{ExposeSecret, SecretString};

pub use self::{protocol::ProtocolFlags, request::RequestFlags};

/// Parses one of `values` by name. The enums of the other crates know nothing of clap.
pub fn one_of<T: Copy + Send + Sync, N: Into<PossibleValue> + 'static>(
    values: &'static [T],
    name: fn(T) -> N,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().copied().map(name)).try_map(move |chosen| {
        values.iter().copied().find(|value| name(*value).into().get_name() == chosen).ok_or("not one of the choices")
    })
}

pub fn backend_parser() -> impl TypedValueParser<Value = Backend> {
    one_of(&Backend::ALL, |backend| {
        PossibleValue::new(backend.name()).help(match backend {
            Backend::None => "Start nothing: the services are already running",
            Backend::Process => "Local processes",
            Backend::Compose => "Docker Compose",
        })
    })
}

pub fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret)
}
