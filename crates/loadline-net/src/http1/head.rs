//! A response's head, and what it says about the body and the connection (RFC 9112 §6.3 and §9.3).

use std::mem::MaybeUninit;

use loadline_core::failure;

use super::framing::{Framing, MAX_HEAD};
use crate::Failure;

const MAX_FIELDS: usize = 256;

pub struct Head {
    pub length: usize,
    pub status: u16,
    pub framing: Framing,
    pub keep_alive: bool,
}

impl Head {
    pub fn is_interim(&self) -> bool {
        (100..200).contains(&self.status) && self.status != 101
    }
}

/// Parses `bytes` and gives the response to `read`. `None` until the whole head is there.
fn with_response<'a, T>(
    bytes: &'a [u8],
    read: impl FnOnce(&httparse::Response<'_, 'a>, usize) -> T,
) -> Result<Option<T>, Failure> {
    let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    let parsed = httparse::ParserConfig::default()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .parse_response_with_uninit_headers(&mut response, bytes, &mut fields);
    match parsed {
        Ok(httparse::Status::Complete(length @ ..=MAX_HEAD)) => Ok(Some(read(&response, length))),
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_HEAD => Ok(None),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            Err(Failure::because(failure::RESPONSE_TOO_LARGE, "the head exceeds 64 KiB or 256 fields"))
        }
        Err(error) => Err(Failure::because(failure::PROTOCOL, format_args!("the reply is not HTTP/1.1 ({error})"))),
    }
}

pub fn parse(bytes: &[u8], answers_head: bool) -> Result<Option<Head>, Failure> {
    with_response(bytes, |response, length| interpret(response, length, answers_head))?.transpose()
}

/// The fields of a head that [`parse`] has accepted.
pub fn fields(head: &[u8]) -> Vec<(&str, &[u8])> {
    let fields =
        with_response(head, |response, _| response.headers.iter().map(|field| (field.name, field.value)).collect());
    fields.ok().flatten().unwrap_or_default()
}

fn interpret(response: &httparse::Response<'_, '_>, length: usize, answers_head: bool) -> Result<Head, Failure> {
    let invalid = |what| Failure::because(failure::PROTOCOL, what);
    let status = response.code.filter(|code| *code >= 100).ok_or_else(|| invalid("the status is below 100"))?;
    let is_1_1 = response.version == Some(1);
    let (mut close, mut keep_alive, mut last_coding) = (false, is_1_1, None);
    let mut stated_length = None;
    for field in response.headers.iter() {
        if field.name.eq_ignore_ascii_case("content-length") {
            for item in tokens(field.value) {
                let number = decimal(item);
                stated_length = Some(number.filter(|_| stated_length.is_none_or(|earlier| earlier == number)));
            }
        } else if field.name.eq_ignore_ascii_case("transfer-encoding") {
            last_coding = tokens(field.value).next_back();
        } else if field.name.eq_ignore_ascii_case("connection") {
            close |= has_token(field.value, "close");
            keep_alive |= has_token(field.value, "keep-alive");
        }
    }
    let framing = match (last_coding, stated_length) {
        _ if answers_head || matches!(status, ..200 | 204 | 304) => Framing::Done,
        (Some(_), _) if !is_1_1 => return Err(invalid("HTTP/1.0 has no Transfer-Encoding")),
        (Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Framing::ChunkSize,
        (Some(_), _) | (None, None) => Framing::UntilClose,
        (None, Some(Some(0))) => Framing::Done,
        (None, Some(Some(left))) => Framing::Length { left },
        (None, Some(None)) => return Err(invalid("Content-Length is not one number")),
    };
    // Two framings at once may be read differently along the way, so nothing more is sent after them.
    let ends_connection =
        framing == Framing::UntilClose || status == 101 || (last_coding.is_some() && stated_length.is_some());
    Ok(Head { length, status, framing, keep_alive: keep_alive && !close && !ends_connection })
}

fn decimal(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The items of a field that is a list.
pub fn tokens(list: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub fn has_token(list: &[u8], token: &str) -> bool {
    tokens(list).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}
