//! The glommio driver. It learns from io_uring which sockets are ready. Its executor runs for one call at a time.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use atomic_waker::AtomicWaker;
use futures_lite::{AsyncRead, AsyncWrite, FutureExt};
use glommio::net::TcpStream;
use glommio::{LocalExecutor, LocalExecutorBuilder};
use slab::Slab;

use super::Reactor;

/// In effect never. If this timer fires after the executor has polled the ring and before it runs the task, the
/// executor takes the woken task for idle, and sleeps until some other event.
const PREEMPT_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);

/// Rung by the sockets and by other threads. It outlives the task of each wait.
#[derive(Default)]
struct Bell {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake();
    }
}

pub(super) struct Glommio {
    streams: Slab<TcpStream>,
    executor: LocalExecutor,
    bell: Arc<Bell>,
    waker: Waker,
}

impl Glommio {
    pub fn new() -> io::Result<Self> {
        // Registered buffers serve only file I/O, which the writer threads do.
        let builder = LocalExecutorBuilder::default()
            .io_memory(0)
            .preempt_timer(PREEMPT_INTERVAL);
        let bell = Arc::<Bell>::default();
        Ok(Self {
            streams: Slab::new(),
            executor: (builder.make()).map_err(|error| io::Error::other(error.to_string()))?,
            waker: bell.clone().into(),
            bell,
        })
    }

    /// Tries an operation once. It can only be started within the executor.
    fn attempt(
        &mut self,
        stream: usize,
        operation: impl FnOnce(Pin<&mut TcpStream>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> io::Result<usize> {
        let (stream, context) = (
            Pin::new(&mut self.streams[stream]),
            &mut Context::from_waker(&self.waker),
        );
        match self.executor.run(async { operation(stream, context) }) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl Reactor for Glommio {
    fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn adopt(&mut self, stream: std::net::TcpStream) -> io::Result<usize> {
        let stream = self
            .executor
            .run(async { socket2::Socket::from(stream).into() });
        Ok(self.streams.insert(stream))
    }

    fn read(&mut self, stream: usize, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(stream, |stream, context| stream.poll_read(context, buffer))
    }

    fn write(&mut self, stream: usize, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(stream, |stream, context| stream.poll_write(context, bytes))
    }

    fn close(&mut self, stream: usize) {
        let stream = self.streams.remove(stream);
        self.executor.run(async { drop(stream) });
    }

    fn pause(&mut self, span: Duration) -> io::Result<()> {
        std::thread::sleep(span);
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let rung = poll_fn(|context| {
            self.bell.task.register(context.waker());
            match self.bell.has_rung.swap(false, SeqCst) || timeout.is_zero() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        self.executor
            .run(rung.or(async { glommio::timer::sleep(timeout).await }));
        self.bell.task.take();
        Ok(())
    }
}

impl Drop for Glommio {
    fn drop(&mut self) {
        self.executor.run(async { self.streams.clear() });
    }
}
