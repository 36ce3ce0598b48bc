//! The listening sockets of the process, and what is mounted on each.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Type};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{self, Admission};
use super::site::{Mounted, Site};
use super::{Handler, Listener};
use crate::edge::{Down, lock};

const BACKLOG: i32 = 1024;
/// Connections beyond the limit that are told so. Further ones wait in the backlog.
const REFUSALS_MAX: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

static SOCKETS: Mutex<BTreeMap<SocketAddr, Weak<Socket>>> = Mutex::new(BTreeMap::new());
static RESERVED: Mutex<BTreeMap<SocketAddr, std::net::TcpListener>> = Mutex::new(BTreeMap::new());

/// A bound address that is kept for the router, so that no other process can take it first.
pub struct Reservation(SocketAddr);

impl Reservation {
    /// Binds `address`, in which port 0 stands for any free one.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = bind(address)?;
        let address = socket.local_addr()?;
        lock(&RESERVED).insert(address, socket);
        Ok(Self(address))
    }

    /// The value for `http.listen_addr`.
    pub fn address(&self) -> SocketAddr {
        self.0
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&RESERVED).remove(&self.0);
    }
}

/// Keeps a socket and its connections open while a reload replaces what is mounted on it.
/// Paths that are still unmounted when the last hold ends have left the config, and become unknown.
pub struct SocketHold(Arc<Socket>);

impl SocketHold {
    /// Holds the socket of this `http.listen_addr`, if it is open.
    pub fn on(address: SocketAddr) -> Option<Self> {
        let socket = lock(&SOCKETS).get(&address)?.upgrade()?;
        socket.holds.fetch_add(1, Ordering::SeqCst);
        Some(Self(socket))
    }
}

impl Drop for SocketHold {
    fn drop(&mut self) {
        let mut paths = lock(&self.0.site.paths);
        if self.0.holds.fetch_sub(1, Ordering::SeqCst) == 1 {
            paths.retain(|_, mounted| mounted.is_some());
        }
    }
}

/// Dropping it closes the socket, and each connection once its response is written.
struct Socket {
    site: Arc<Site>,
    accepting: JoinHandle<()>,
    holds: AtomicUsize,
    _open: watch::Sender<()>,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

/// Keeps a path served.
pub(crate) struct Mount {
    socket: Arc<Socket>,
    path: Vec<u8>,
    in_use: watch::Sender<()>,
}

impl Mount {
    /// Unmounts, and waits until the requests in hand are answered. A streaming body may go on.
    pub async fn close(self) {
        let in_use = self.in_use.clone();
        drop(self);
        in_use.closed().await;
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        lock(&self.socket.site.paths).insert(std::mem::take(&mut self.path), None);
    }
}

pub(super) fn mount(
    listener: &Listener,
    path: &str,
    handler: Arc<dyn Handler>,
) -> Result<Mount, Down> {
    let address = listener.settings.listen_addr;
    let mut sockets = lock(&SOCKETS);
    let socket = match sockets.get(&address).and_then(Weak::upgrade) {
        Some(socket) => socket,
        None => Arc::new(open(listener).map_err(|error| cannot_listen(address, &error))?),
    };
    sockets.retain(|_, socket| socket.strong_count() > 0);
    sockets.insert(address, Arc::downgrade(&socket));

    let (in_use, _in_use) = watch::channel(());
    match lock(&socket.site.paths).entry(path.into()).or_default() {
        Some(_) => return Err(format!("{path} is served already; choose another `path`").into()),
        vacant => *vacant = Some(Mounted { handler, _in_use }),
    }
    Ok(Mount {
        socket,
        path: path.into(),
        in_use,
    })
}

fn cannot_listen(address: SocketAddr, error: &io::Error) -> String {
    let cause = match error.kind() {
        io::ErrorKind::AddrInUse => {
            "the port is already in use; stop what holds it, or change".into()
        }
        io::ErrorKind::AddrNotAvailable => "this host has no such address; change".into(),
        _ => format!("{error}; check"),
    };
    format!("cannot listen on {address}: {cause} `http.listen_addr`")
}

fn bind(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn open(listener: &Listener) -> io::Result<Socket> {
    let address = listener.settings.listen_addr;
    let reserved = lock(&RESERVED).remove(&address);
    let socket = TcpListener::from_std(reserved.map_or_else(|| bind(address), Ok)?)?;
    let scheme = if listener.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let address = socket.local_addr()?;
    tracing::info!("listening on {scheme}://{address}");
    let site = Arc::new(Site {
        listener: listener.clone(),
        paths: Mutex::default(),
        bound: Instant::now(),
    });
    let (_open, open) = watch::channel(());
    Ok(Socket {
        accepting: tokio::spawn(accept(socket, site.clone(), open)),
        site,
        holds: AtomicUsize::new(0),
        _open,
    })
}

async fn accept(socket: TcpListener, site: Arc<Site>, open: watch::Receiver<()>) {
    let served_max = connections_max(site.listener.settings.max_connections);
    let served = Arc::new(Semaphore::new(served_max));
    let all = Arc::new(Semaphore::new(served_max + REFUSALS_MAX));
    let mut is_failing = false;
    while let Ok(slot) = all.clone().acquire_owned().await {
        let stream = match socket.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("cannot accept an HTTP connection: {error}; it keeps trying");
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        is_failing = false;
        let (site, open) = (site.clone(), open.clone());
        let seat = served.clone().try_acquire_owned();
        tokio::spawn(async move {
            let admission = match seat {
                Ok(_) => Admission::Served,
                Err(_) => Admission::Refused,
            };
            connection::serve(stream, &site, admission, open).await;
            drop((seat, slot));
        });
    }
}

/// Clients must not use up the descriptors that stores and brokers need.
fn connections_max(configured: usize) -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let affordable = usize::try_from(files / 2).unwrap_or(usize::MAX);
    if affordable < configured {
        tracing::info!(
            "serving at most {affordable} HTTP connections, half of the limit on open files; raise `ulimit -n` for more"
        );
    }
    configured.min(affordable)
}
