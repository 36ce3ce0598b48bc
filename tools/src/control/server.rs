//! The router's end of the control socket: a thread for each command, up to a bound.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use socket2::SockRef;

use super::Request;
use super::asker::Asker;
use super::dlq::DlqEdit;
use super::flight::Flight;
use super::request::State;
use super::running::Running;
use super::wire::{self, Call, Greeting, Pieces, Reply};
use crate::base::data_dir::DataDir;
use crate::base::socket;
use crate::base::{failure, text};

const CLIENTS_MAX: usize = 128;
/// How many of those may wait for their reader. The rest are for commands that are soon over.
const STREAMS_MAX: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Long, as the answer may be going into a pager.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const SIGN_OF_LIFE_INTERVAL: Duration = Duration::from_secs(5);
/// A search that outlasts this is abandoned, and the stores recover as after a crash.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);
const FAILURE_CHARACTERS_MAX: usize = 4096;

/// The socket. Commands that connect wait until it is served. Dropping it removes the file.
pub(crate) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    stopping: AtomicBool,
    /// Each open stream holds a clone.
    streams: Arc<()>,
}

/// Answers commands. Dropping it cuts off those in progress, and releases the engine's stores.
pub(crate) struct Server {
    listener: Arc<Listener>,
    /// Disconnects when the last of its threads has ended.
    ended: Receiver<()>,
}

impl Listener {
    pub fn bind(data_dir: &DataDir) -> anyhow::Result<Self> {
        let path = socket::path(data_dir.path());
        let socket = socket::listen(data_dir.path())
            .with_context(|| format!("cannot create the control socket {}", path.display()))?;
        Ok(Self {
            socket,
            path,
            stopping: AtomicBool::new(false),
            streams: Arc::default(),
        })
    }

    pub fn serve(self, router: Arc<Running>) -> anyhow::Result<Server> {
        let listener = Arc::new(self);
        let shared = Arc::clone(&listener);
        let (running, ended) = crossbeam_channel::bounded(0);
        thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                thread::scope(|scope| shared.accept_all(scope, &router));
                drop((router, shared, running));
            })
            .context("cannot start the control socket's thread")?;
        Ok(Server { listener, ended })
    }

    fn accept_all<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        router: &'scope Running,
    ) {
        let mut clients: Vec<Weak<UnixStream>> = Vec::new();
        loop {
            let accepted = self.socket.accept();
            if self.stopping.load(Ordering::Acquire) {
                break;
            }
            let Ok((stream, _)) = accepted else {
                // Most likely the process is out of descriptors for now.
                thread::sleep(ACCEPT_RETRY_PAUSE);
                continue;
            };
            // A command that is turned away before the greeting tries again.
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() < CLIENTS_MAX {
                let stream = Arc::new(stream);
                clients.push(Arc::downgrade(&stream));
                let _ =
                    thread::Builder::new()
                        .name("control".into())
                        .spawn_scoped(scope, move || {
                            attend(stream, &self.streams, router);
                        });
            }
        }
        for client in clients.iter().filter_map(Weak::upgrade) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.listener.stopping.store(true, Ordering::Release);
        // On Linux this fails the `accept` that the thread is blocked in.
        let _ = SockRef::from(&self.listener.socket).shutdown(Shutdown::Both);
        let _ = self.ended.recv_timeout(STOP_TIMEOUT);
    }
}

fn attend(stream: Arc<UnixStream>, streams: &Arc<()>, router: &Running) {
    let mut unfinished = None;
    if let Err(error) = converse(&stream, streams, router, &mut unfinished) {
        tracing::debug!("a command left the control socket early: {error}");
    }
    drop(stream);
    if let Some(flight) = unfinished {
        flight.see_through(router.engine.dead_letters());
    }
}

fn converse(
    stream: &UnixStream,
    streams: &Arc<()>,
    router: &Running,
    unfinished: &mut Option<Flight>,
) -> io::Result<()> {
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    let version = wire::VERSION;
    wire::send(stream, &Greeting { version })?;
    let answered = read_request(stream).and_then(|request| {
        let seat = request.is_stream().then(|| streams.clone());
        ensure!(
            seat.is_none() || Arc::strong_count(streams) <= 1 + STREAMS_MAX,
            "too many listings and taps are open; close one of the {STREAMS_MAX}, which may be in a pager"
        );
        answer(&request, stream, router, unfinished)
    });
    let reply = answered.map_or_else(
        |error| {
            Reply::Failed(text::excerpt(
                &failure::describe(&error),
                FAILURE_CHARACTERS_MAX,
            ))
        },
        |()| Reply::Done,
    );
    wire::send(stream, &reply)
}

/// Streams the answer, with empty pieces between, as a long search may find nothing to say.
fn answer(
    request: &Request,
    stream: &UnixStream,
    router: &Running,
    unfinished: &mut Option<Flight>,
) -> anyhow::Result<()> {
    let pieces = Pieces(Mutex::new(stream));
    let has_hung_up = AtomicBool::new(false);
    stream.set_read_timeout(None)?;
    thread::scope(|scope| {
        let (_until_done, answered) = crossbeam_channel::bounded::<()>(0);
        let mut signs_of_life = &pieces;
        thread::Builder::new().spawn_scoped(scope, move || {
            while answered.recv_timeout(SIGN_OF_LIFE_INTERVAL) == Err(RecvTimeoutError::Timeout)
                && signs_of_life.write(&[]).is_ok()
            {}
        })?;
        thread::Builder::new().spawn_scoped(scope, || {
            let _ = (&mut &*stream).read_exact(&mut [0]);
            has_hung_up.store(true, Ordering::Relaxed);
        })?;
        let _until_answered = EndsReading(stream);
        let mut out = BufWriter::new(&pieces);
        let is_interrupted = || has_hung_up.load(Ordering::Relaxed);
        let mut asker = Asker::new(&mut out, &is_interrupted);
        request.answer(State::Running(router, unfinished), &mut asker)?;
        Ok(out.flush()?)
    })
}

/// Wakes the thread that waits for the command to hang up, however the answer ends.
struct EndsReading<'a>(&'a UnixStream);

impl Drop for EndsReading<'_> {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Read);
    }
}

fn read_request(stream: &UnixStream) -> anyhow::Result<Request> {
    let deadline = Instant::now() + REQUEST_TIMEOUT;
    let mut stream = BufReader::new(Timed { stream, deadline });
    let call: Call<serde_json::Value> =
        wire::receive(&mut stream).context("the router cannot read the request")?;
    ensure!(
        call.version == wire::VERSION,
        wire::version_mismatch(wire::VERSION, call.version)
    );
    let mut request = serde_json::from_value(call.request).context(
        "the router does not know this request; restart it if it is older than the command",
    )?;
    if let Request::Import(attachment)
    | Request::Edit(DlqEdit {
        message: attachment,
        ..
    }) = &mut request
    {
        attachment
            .receive(stream)
            .context("the router cannot read the request")?;
    }
    Ok(request)
}

/// Reads that must all end by one deadline.
struct Timed<'a> {
    stream: &'a UnixStream,
    deadline: Instant,
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.stream.set_read_timeout(Some(left))?;
        self.stream.read(buffer)
    }
}
