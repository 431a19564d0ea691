//! The framing of [`loadline_core::wire`] on a pipe, for both ends.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use loadline_core::wire::{self, LARGEST_RECORD};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_util::codec::{Encoder, FramedRead, LengthDelimitedCodec};

/// The most that a login shell may print before the greeting.
const MOST_NOISE: u64 = 1 << 20;

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(LARGEST_RECORD).new_codec()
}

/// A record with its length. Cloning it copies nothing.
pub fn frame(record: &impl Serialize) -> Bytes {
    let mut framed = BytesMut::new();
    codec().encode(Bytes::from(wire::encode(record)), &mut framed).expect("records are far below the limit");
    framed.freeze()
}

pub async fn send(pipe: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    pipe.write_all(bytes).await?;
    pipe.flush().await
}

pub struct Records<R>(FramedRead<BufReader<R>, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Records<R> {
    /// Reads up to the other side's greeting, and gives its version. `None` if the pipe ends without one.
    pub async fn greeted(pipe: R) -> Option<(String, Self)> {
        let (mut opening, mut line) = (BufReader::new(pipe).take(MOST_NOISE), Vec::new());
        while opening.read_until(b'\n', &mut line).await.ok()? > 0 {
            if let Some(version) = wire::greeted_version(&line) {
                return Some((version, Self(FramedRead::new(opening.into_inner(), codec()))));
            }
            line.clear();
        }
        None
    }

    /// `None` at the end of the pipe. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(record) = self.0.next().await.transpose()? else { return Ok(None) };
        wire::decode(&record).map(Some).map_err(io::Error::other)
    }
}
