//! Our HTTP/1.1 client and hyper's, each reading a scripted reply. The fuzzer uses these too.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::Method;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use loadline_net::{Http1Connection, Request};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A peer that, once written to, gives one piece for each read and then closes.
#[derive(Default)]
pub struct Script {
    pieces: VecDeque<Vec<u8>>,
    asked: bool,
    reader: Option<Waker>,
}

impl Script {
    pub fn new<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self {
            pieces: pieces.into_iter().filter(|piece| !piece.is_empty()).map(Vec::from).collect(),
            ..Self::default()
        }
    }
}

impl AsyncRead for Script {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.asked {
            self.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        if let Some(mut piece) = self.pieces.pop_front() {
            let rest = piece.split_off(piece.len().min(buffer.remaining()));
            buffer.put_slice(&piece);
            if !rest.is_empty() {
                self.pieces.push_front(rest);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Script {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.asked = true;
        self.reader.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The status and the body, unless the reply was refused.
pub type Reading = Option<(u16, Vec<u8>)>;

/// Also says whether the connection could be used again.
pub async fn ours(method: &Method, script: Script) -> (Reading, bool) {
    let mut connection = Http1Connection::new(script);
    let reading = async {
        let (status, _) =
            connection.send(&Request::new(method.clone(), "http://localhost/".parse().expect("a URL"))).await.ok()?;
        let mut body = Vec::new();
        while let Some(chunk) = connection.chunk().await.ok()? {
            body.extend(chunk);
        }
        Some((status, body))
    };
    (reading.await, connection.is_reusable())
}

pub async fn hypers(method: &Method, bytes: &[u8]) -> Reading {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .handshake(TokioIo::new(Script::new([bytes])))
        .await
        .expect("a handshake sends nothing");
    tokio::spawn(connection);
    let request = http::Request::builder().method(method).body(Empty::<Bytes>::new()).expect("a request");
    let response = sender.send_request(request).await.ok()?;
    Some((response.status().as_u16(), response.into_body().collect().await.ok()?.to_bytes().to_vec()))
}
