//! Moves bytes between the socket and the library, in batches.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use super::detached::Detached;
use super::frame::HEAD_BYTES;
use super::interceptor::{Interceptor, Shared};
use super::pace::Pacer;
use super::{Stream, verbatim};
use crate::amqp10::failure::Failure;

/// The size of a receive buffer, and the most that one write carries.
const BATCH_BYTES: usize = 64 << 10;
const SPARE_BYTES_MIN: usize = 4 << 10;

/// Owns the socket. When it is dropped, the library's tasks read an end and stop.
pub struct Pump(JoinHandle<()>);

impl Pump {
    /// Also returns the stream for the library.
    pub(super) fn start(
        socket: Box<dyn Stream>,
        tap: Interceptor,
        detached: Detached,
        shared: Arc<Shared>,
    ) -> (Self, DuplexStream) {
        let (own_end, library_end) = tokio::io::duplex(BATCH_BYTES);
        let task = tokio::spawn(async move {
            let (from_peer, to_peer) = tokio::io::split(socket);
            let (from_library, to_library) = tokio::io::split(own_end);
            let failure = tokio::select! {
                biased;
                failure = read(from_peer, to_library, tap, &shared) => failure,
                written = write(from_library, to_peer, detached) => {
                    written.map_or_else(Failure::broken, |()| Failure::Stopped)
                }
            };
            shared.end(failure);
        });
        (Self(task), library_end)
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Never pushes back, so heartbeats, outcomes and renewals get through whatever the router does.
async fn read(
    mut from_peer: impl AsyncRead + Unpin,
    mut to_library: impl AsyncWrite + Unpin,
    mut tap: Interceptor,
    shared: &Shared,
) -> Failure {
    let (mut input, mut passed) = (BytesMut::new(), Vec::new());
    let mut pacer = Pacer::new(Instant::now());
    loop {
        if input.capacity() - input.len() < SPARE_BYTES_MIN {
            input.reserve(BATCH_BYTES);
        }
        let is_trickling = match from_peer.read_buf(&mut input).await {
            Ok(0) => return Failure::broken(std::io::ErrorKind::UnexpectedEof.into()),
            Ok(read_bytes) => read_bytes < BATCH_BYTES / 2 && input.len() < input.capacity(),
            Err(error) => return Failure::broken(error),
        };
        let messages = match tap.pass(&mut input, &mut passed) {
            Ok(messages) => messages,
            Err(failure) => return failure,
        };
        if to_library.write_all(&passed).await.is_err() {
            return Failure::Stopped;
        }
        passed.clear();
        let in_flight = shared.in_flight.load(Ordering::Relaxed).max(0) as usize;
        if pacer.is_due(Instant::now(), messages, in_flight) && is_trickling {
            Pacer::pause().await;
        }
    }
}

/// Each write carries all that the library has produced since the last.
async fn write(
    mut from_library: impl AsyncRead + Unpin,
    mut to_peer: impl AsyncWrite + Unpin,
    mut detached: Detached,
) -> std::io::Result<()> {
    let mut output = Vec::new();
    // The protocol header comes first, and is no frame.
    let mut header_bytes = HEAD_BYTES;
    loop {
        output.reserve(BATCH_BYTES);
        if from_library.read_buf(&mut output).await? == 0 {
            return to_peer.shutdown().await;
        }
        let Some(frames) = output.get_mut(header_bytes..) else {
            continue;
        };
        let whole_bytes = verbatim::restore(frames);
        let kept_bytes = detached.sift(&mut frames[..whole_bytes]);
        let start = std::mem::take(&mut header_bytes);
        to_peer.write_all(&output[..start + kept_bytes]).await?;
        to_peer.flush().await?;
        output.drain(..start + whole_bytes);
    }
}
