//! Signature schemes as data. The named ones are written in the form that any sender file can use.

use std::time::Duration;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use http::HeaderName;
use loadline_config::{
    template::Scope,
    yaml::{At, Short, Text, YamlError, YamlFile, unknown},
};
use loadline_core::units::parse_positive_duration;
use loadline_net::parse_header_name;
use schemars::JsonSchema;
use serde::Deserialize;

const NAMED: [(&str, &str); 6] = [
    (
        "standard-webhooks",
        "{header: webhook-signature, prefix: 'v1,', separator: ' ', encoding: base64, key: base64, \
         content: '{id}.{timestamp}.{body}', id_header: webhook-id, timestamp_header: webhook-timestamp}",
    ),
    (
        "svix",
        "{header: svix-signature, prefix: 'v1,', separator: ' ', encoding: base64, key: base64, \
         content: '{id}.{timestamp}.{body}', id_header: svix-id, timestamp_header: svix-timestamp}",
    ),
    (
        "stripe",
        "{header: stripe-signature, prefix: v1=, separator: ',', content: '{timestamp}.{body}', timestamp_prefix: t=}",
    ),
    ("github", "{header: x-hub-signature-256, prefix: sha256=}"),
    ("shopify", "{header: x-shopify-hmac-sha256, encoding: base64}"),
    (
        "slack",
        "{header: x-slack-signature, prefix: v0=, content: 'v0:{timestamp}:{body}', \
         timestamp_header: x-slack-request-timestamp}",
    ),
];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An HMAC signature.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SchemeSpec {
    /// The header that holds it.
    header: At<String>,
    /// Text before each signature, such as `sha256=`.
    #[serde(default)]
    prefix: String,
    /// The character between entries, where the header holds several.
    separator: Option<char>,
    /// The hash. By default `sha256`.
    #[serde(default)]
    algorithm: Algorithm,
    /// How a signature is written. By default `hex`.
    #[serde(default)]
    encoding: Encoding,
    #[serde(default)]
    key: SigningKey,
    /// What is signed: text with `{body}`, and perhaps `{id}` and `{timestamp}`. By default `{body}`.
    content: Option<At<String>>,
    /// The header that holds `{id}`.
    id_header: Option<At<String>>,
    /// The header that holds the time of signing, in Unix seconds.
    timestamp_header: Option<At<String>>,
    /// Or the text before that time, where it is an entry of the signature's header.
    timestamp_prefix: Option<String>,
    /// How far that time may be from the receiver's. By default 5m.
    tolerance: Option<Text>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Hex,
    Base64,
}

/// How a secret becomes a key.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SigningKey {
    /// Its bytes, whole.
    #[default]
    Text,
    /// Decoded, after any `whsec_` is dropped.
    Base64,
    /// Decoded.
    Hex,
}

#[derive(Debug, Clone)]
pub enum SignedPart {
    Text(String),
    Header(HeaderName),
    Timestamp,
    Body,
}

#[derive(Debug, Clone)]
pub enum TimePlace {
    Header(HeaderName),
    /// An entry of the signature's header, after this prefix.
    Entry(String),
}

#[derive(Debug, Clone)]
pub struct Scheme {
    pub header: HeaderName,
    pub prefix: String,
    pub separator: Option<char>,
    pub algorithm: Algorithm,
    pub encoding: Encoding,
    pub content: Vec<SignedPart>,
    pub timestamp: Option<TimePlace>,
    pub tolerance: Duration,
    key: SigningKey,
}

impl Encoding {
    pub fn decode(self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => hex::decode(text).ok(),
            Self::Base64 => BASE64.decode(text).ok(),
        }
    }
}

impl Scheme {
    pub fn named(name: &str) -> Option<Self> {
        let (_, text) = NAMED.iter().find(|(known, _)| *known == name)?;
        YamlFile::new(name, *text).parse::<SchemeSpec>().ok()?.compile().ok()
    }

    pub(super) fn compile(spec: &At<Short<SchemeSpec>>, scope: &Scope) -> Result<Option<Self>, YamlError> {
        match &spec.value {
            Short::Full(full) => full.compile().map(Some),
            Short::Value(name) => match &*scope.source().scalar(spec.span.holding(name))?.value {
                "none" => Ok(None),
                name => Self::named(name).map(Some).ok_or_else(|| {
                    spec.error(unknown("scheme", name, NAMED.iter().map(|(name, _)| *name).chain(["none"])))
                }),
            },
        }
    }

    /// The error does not repeat the secret.
    pub fn key_of(&self, secret: &str) -> Result<Vec<u8>, &'static str> {
        let key = match self.key {
            SigningKey::Text => Ok(secret.into()),
            SigningKey::Base64 => Encoding::Base64
                .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
                .ok_or("a webhook secret is not base64, as this scheme needs; copy it whole, with any `whsec_`"),
            SigningKey::Hex => {
                Encoding::Hex.decode(secret).ok_or("a webhook secret is not hexadecimal, as `key: hex` says")
            }
        }?;
        if key.is_empty() { Err("a webhook secret is empty, so anyone could sign; give the real one") } else { Ok(key) }
    }
}

impl SchemeSpec {
    fn compile(&self) -> Result<Scheme, YamlError> {
        let header =
            |name: &Option<At<String>>| name.as_ref().map(|name| name.parse_with(parse_header_name)).transpose();
        let timestamp = header(&self.timestamp_header)?.map(TimePlace::Header);
        let timestamp = timestamp.or(self.timestamp_prefix.clone().map(TimePlace::Entry));
        if self.timestamp_prefix.is_some() && self.separator.is_none() {
            return Err(self.header.error("a header with a timestamp and a signature needs a `separator`"));
        }
        let written = self.content.as_ref().map_or(self.header.span.holding("{body}"), At::text);
        let mut content = Vec::new();
        for (index, piece) in written.value.split(['{', '}']).enumerate() {
            content.push(match piece {
                _ if index % 2 == 0 => SignedPart::Text(piece.to_owned()),
                "body" => SignedPart::Body,
                "id" => SignedPart::Header(
                    header(&self.id_header)?.ok_or_else(|| written.error("`{id}` needs `id_header`"))?,
                ),
                "timestamp" if timestamp.is_some() => SignedPart::Timestamp,
                "timestamp" => {
                    return Err(written.error("`{timestamp}` needs `timestamp_header` or `timestamp_prefix`"));
                }
                _ => return Err(written.error("write `{body}`, `{id}` or `{timestamp}`, in single braces")),
            });
        }
        if !content.iter().any(|part| matches!(part, SignedPart::Body)) {
            return Err(written.error("a signature must cover `{body}`"));
        }
        let tolerance = self.tolerance.as_ref().map(|text| text.parse_with(parse_positive_duration)).transpose()?;
        Ok(Scheme {
            header: self.header.parse_with(parse_header_name)?,
            prefix: self.prefix.clone(),
            separator: self.separator,
            algorithm: self.algorithm,
            encoding: self.encoding,
            content,
            timestamp,
            tolerance: tolerance.unwrap_or(Duration::from_secs(300)),
            key: self.key,
        })
    }
}
