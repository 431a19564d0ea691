//! A TCP socket that makes as few system calls as its readers and writers allow.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_util::io::poll_read_buf;

/// rustls asks for 4 KiB at a time, and h2 for a frame.
const READ_AHEAD: usize = 48 << 10;

pub struct Socket {
    stream: TcpStream,
    /// Holds no memory while the socket waits, since ten thousand of them may be idle.
    ahead: BytesMut,
    /// The last read gave all that was asked for, so the next is likely to find more.
    is_flowing: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, ahead: BytesMut::new(), is_flowing: false }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, ahead, is_flowing } = self.get_mut();
        if ahead.is_empty() {
            if !*is_flowing || buffer.remaining() >= READ_AHEAD {
                ready!(Pin::new(stream).poll_read(context, buffer))?;
                *is_flowing = buffer.remaining() == 0;
                return Poll::Ready(Ok(()));
            }
            ready!(stream.poll_read_ready(context))?;
            let mut fresh = BytesMut::with_capacity(READ_AHEAD);
            *is_flowing = ready!(poll_read_buf(Pin::new(stream), context, &mut fresh))? >= buffer.remaining();
            *ahead = fresh;
        }
        let length = ahead.len().min(buffer.remaining());
        buffer.put_slice(&ahead[..length]);
        ahead.advance(length);
        if ahead.is_empty() {
            *ahead = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// `send` is cheaper than `writev`, which goes through the file layer.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match pieces {
            [bytes] => self.poll_write(context, bytes),
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, pieces),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
