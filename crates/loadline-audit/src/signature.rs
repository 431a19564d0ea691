//! Verifies an HMAC over a callback's raw bytes, in constant time.

use http::{HeaderMap, HeaderName};
use loadline_core::moment::Moment;
use loadline_history::Signature;
use loadline_plan::sender::{Algorithm, Scheme, SignedPart, TimePlace};
use ring::hmac;
use subtle::ConstantTimeEq;

#[derive(Debug, Clone)]
pub struct Verifier {
    scheme: Scheme,
    keys: Vec<hmac::Key>,
    tag_length: usize,
}

impl Verifier {
    pub fn new(scheme: &Scheme, secrets: &[impl AsRef<str>]) -> Result<Self, &'static str> {
        let algorithm = match scheme.algorithm {
            Algorithm::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            Algorithm::Sha256 => hmac::HMAC_SHA256,
            Algorithm::Sha384 => hmac::HMAC_SHA384,
            Algorithm::Sha512 => hmac::HMAC_SHA512,
        };
        let keys = secrets.iter().map(|secret| Ok(hmac::Key::new(algorithm, &scheme.key_of(secret.as_ref())?)));
        let tag_length = algorithm.digest_algorithm().output_len();
        Ok(Self { scheme: scheme.clone(), keys: keys.collect::<Result<_, &str>>()?, tag_length })
    }

    /// Valid if any signature in the header is that of any secret.
    pub fn verify(&self, headers: &HeaderMap, body: &[u8], now: Moment) -> Signature {
        self.check(headers, body, now).err().unwrap_or(Signature::Valid)
    }

    fn check(&self, headers: &HeaderMap, body: &[u8], now: Moment) -> Result<(), Signature> {
        let scheme = &self.scheme;
        let header = |name: &HeaderName| headers.get(name).ok_or(Signature::Missing);
        header(&scheme.header)?;
        let entries = || {
            let values = headers.get_all(&scheme.header).into_iter().filter_map(|value| value.to_str().ok());
            values.flat_map(|value| value.split(|c| Some(c) == scheme.separator)).map(str::trim)
        };
        let timestamp = match &scheme.timestamp {
            None => None,
            Some(TimePlace::Header(name)) => Some(header(name)?.to_str().map_err(|_| Signature::Malformed)?),
            Some(TimePlace::Entry(prefix)) => {
                Some(entries().find_map(|entry| entry.strip_prefix(prefix)).ok_or(Signature::Malformed)?)
            }
        };
        let signed_at = timestamp.map(str::parse::<i64>).transpose().map_err(|_| Signature::Malformed)?;
        let offered = entries().filter_map(|entry| scheme.encoding.decode(entry.strip_prefix(&scheme.prefix)?));
        let offered: Vec<_> = offered.filter(|tag| tag.len() == self.tag_length).collect();
        if offered.is_empty() {
            return Err(Signature::Malformed);
        }

        let mut matched = false;
        for key in &self.keys {
            let mut context = hmac::Context::with_key(key);
            for part in &scheme.content {
                context.update(match part {
                    SignedPart::Text(text) => text.as_bytes(),
                    SignedPart::Header(name) => header(name)?.as_bytes(),
                    SignedPart::Timestamp => timestamp.unwrap_or_default().as_bytes(),
                    SignedPart::Body => body,
                });
            }
            let expected = context.sign();
            offered.iter().for_each(|tag| matched |= bool::from(tag.ct_eq(expected.as_ref())));
        }
        match signed_at {
            _ if !matched => Err(Signature::Wrong),
            Some(at) if at.abs_diff(now.unix_seconds()) > scheme.tolerance.as_secs() => Err(Signature::Stale),
            _ => Ok(()),
        }
    }
}
