//! Finds a response body's bytes and its end (RFC 9112 §6 and §7.1).

use bytes::{Buf, Bytes, BytesMut};
use loadline_core::failure;

use crate::Failure;

/// The limit on a head, on a chunk's size line and on the trailers.
pub const MAX_HEAD: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Length { left: u64 },
    UntilClose,
    ChunkSize,
    Chunk { left: u64 },
    ChunkEnd,
    Trailers { read: usize },
    Done,
}

impl Framing {
    /// Takes the next piece of the body from `input`. `None` means that the body is done or more is needed.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Bytes>, Failure> {
        let invalid = |what| Err(Failure::because(failure::PROTOCOL, what));
        let too_large =
            || Err(Failure::because(failure::RESPONSE_TOO_LARGE, "a chunk's size line or the trailers exceed 64 KiB"));
        while !input.is_empty() {
            match self {
                Self::Done => break,
                Self::UntilClose => return Ok(Some(input.split().freeze())),
                Self::Length { left } | Self::Chunk { left } => {
                    let data = input.split_to((*left).min(input.len() as u64) as usize).freeze();
                    *left -= data.len() as u64;
                    match self {
                        Self::Length { left: 0 } => *self = Self::Done,
                        Self::Chunk { left: 0 } => *self = Self::ChunkEnd,
                        _ => {}
                    }
                    return Ok(Some(data));
                }
                Self::ChunkSize => match httparse::parse_chunk_size(input) {
                    Ok(httparse::Status::Complete((length, _))) if length > MAX_HEAD => return too_large(),
                    Ok(httparse::Status::Complete((length, left))) if input[0].is_ascii_hexdigit() => {
                        input.advance(length);
                        *self = if left == 0 { Self::Trailers { read: 0 } } else { Self::Chunk { left } };
                    }
                    Ok(httparse::Status::Partial) if input.len() > MAX_HEAD => return too_large(),
                    Ok(httparse::Status::Partial) => break,
                    _ => return invalid("a chunk's size is not a hexadecimal number"),
                },
                Self::ChunkEnd => match input[..] {
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        *self = Self::ChunkSize;
                    }
                    [b'\r'] => break,
                    _ => return invalid("a chunk is longer than its size"),
                },
                Self::Trailers { read } => match memchr::memmem::find(input, b"\r\n") {
                    line if *read + line.map_or(input.len(), |length| length + 2) > MAX_HEAD => return too_large(),
                    None => break,
                    Some(length) => {
                        input.advance(length + 2);
                        *self = if length == 0 { Self::Done } else { Self::Trailers { read: *read + length + 2 } };
                    }
                },
            }
        }
        Ok(None)
    }
}
