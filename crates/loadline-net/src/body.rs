//! Undoes a body's `Content-Encoding`, so that checks see what the application sent.

use std::io::Read;

use bytes::Bytes;
use loadline_core::failure;

use crate::{Failure, too_large};

/// More than this is decoded on another thread, so that other requests' clocks do not run meanwhile.
const ON_THE_SPOT: u64 = 256 << 10;

pub async fn decode(mut body: Bytes, codings: Vec<String>, limit: u64) -> Result<Bytes, Failure> {
    for coding in codings.into_iter().rev() {
        let decoded = match undo(&coding, &body, ON_THE_SPOT.min(limit))? {
            Some(decoded) => Some(decoded),
            None => tokio::task::spawn_blocking(move || undo(&coding, &body, limit))
                .await
                .map_err(|error| Failure::because(failure::DECODE, error))??,
        };
        body = decoded.ok_or_else(|| too_large(limit))?.into();
    }
    Ok(body)
}

/// `None` if the result would exceed `limit`.
fn undo(coding: &str, body: &[u8], limit: u64) -> Result<Option<Vec<u8>>, Failure> {
    let decoder: Box<dyn Read> = match coding {
        "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
        "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(body)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(body, 4096)),
        _ => {
            return Err(Failure::because(
                failure::DECODE,
                format_args!("`{coding}` is not supported; accept only gzip, deflate or br"),
            ));
        }
    };
    let mut decoded = Vec::new();
    decoder
        .take(limit.saturating_add(1))
        .read_to_end(&mut decoded)
        .map_err(|error| Failure::because(failure::DECODE, error))?;
    Ok((decoded.len() as u64 <= limit).then_some(decoded))
}
