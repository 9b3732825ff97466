//! Counts bytes at the socket: below HTTP/2 and TLS, above TCP.

use std::{
    io,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::{InspectReader, InspectWriter};

#[derive(Debug, Default)]
struct Counts {
    sent: AtomicU64,
    received: AtomicU64,
}

/// The bytes that have crossed some sockets. Clones share the counts.
#[derive(Debug, Clone, Default)]
pub struct Traffic(Arc<Counts>);

impl Traffic {
    /// Bytes written.
    pub fn sent(&self) -> u64 {
        self.0.sent.load(Relaxed)
    }

    /// Bytes read.
    pub fn received(&self) -> u64 {
        self.0.received.load(Relaxed)
    }
}

/// A socket that adds its bytes to a [`Traffic`].
#[derive(Debug)]
pub struct Counted<T>(pub T, pub Traffic);

fn adding_to(count: &AtomicU64) -> impl FnMut(&[u8]) {
    |bytes| {
        count.fetch_add(bytes.len() as u64, Relaxed);
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Counted<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self(socket, Traffic(counts)) = &mut *self;
        pin!(InspectReader::new(socket, adding_to(&counts.received))).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Counted<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self(socket, Traffic(counts)) = &mut *self;
        pin!(InspectWriter::new(socket, adding_to(&counts.sent))).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
