//! A loopback TCP proxy that cuts, stalls, throttles, swallows and refuses. It knows no protocol and records nothing.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

const CHUNK_BYTES: usize = 16 * 1024;

/// The directions that a fault affects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the router.
    ToServer,
    /// To the router.
    FromServer,
    /// Either.
    Both,
}

/// What the proxy does with traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Passes it on.
    Open,
    /// Holds it back, and passes it on late.
    Stall(Way),
    /// Passes it on to the server no faster than this.
    Throttle {
        /// For each connection.
        bytes_per_second: u64,
    },
    /// Discards it. A connection that has lost a byte stays silent until one of its ends closes it.
    Swallow(Way),
    /// Resets every connection, old or new.
    Refuse,
}

/// Each connection that has lost a byte holds a receiver.
type Gaps = watch::Sender<()>;

/// Stands between one replica and one server, for as long as its runtime lives.
pub struct Proxy {
    port: u16,
    mode: watch::Sender<Mode>,
    cuts: watch::Sender<()>,
    gaps: Gaps,
}

impl Proxy {
    /// Listens on a free port, and forwards to `server_port`.
    pub fn start(runtime: &Runtime, server_port: u16) -> io::Result<Self> {
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let proxy = Self {
            port: listener.local_addr()?.port(),
            mode: watch::Sender::new(Mode::Open),
            cuts: watch::Sender::new(()),
            gaps: Gaps::default(),
        };
        let (mode, cuts) = (proxy.mode.clone(), proxy.cuts.clone());
        let gaps = proxy.gaps.clone();
        runtime.spawn(async move {
            while let Ok((router, _)) = listener.accept().await {
                tokio::spawn(serve(
                    router,
                    server_port,
                    mode.subscribe(),
                    cuts.subscribe(),
                    gaps.clone(),
                ));
            }
        });
        Ok(proxy)
    }

    /// The port for the router.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Applies to open connections and to new ones.
    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
        if mode == Mode::Refuse {
            self.cut();
        }
    }

    /// Whether traffic passes, on every connection.
    pub fn is_sound(&self) -> bool {
        *self.mode.borrow() == Mode::Open && self.gaps.receiver_count() == 0
    }

    /// Resets the open connections, wherever in a packet they are.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}

async fn serve(
    mut router: TcpStream,
    server_port: u16,
    mode: watch::Receiver<Mode>,
    mut cuts: watch::Receiver<()>,
    gaps: Gaps,
) -> io::Result<()> {
    if *mode.borrow() == Mode::Refuse {
        return router.set_zero_linger();
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await?;
    router.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_router, to_router) = router.split();
    let (from_server, to_server) = server.split();
    let copies = async {
        tokio::try_join!(
            copy(from_router, to_server, Way::ToServer, mode.clone(), &gaps),
            copy(from_server, to_router, Way::FromServer, mode.clone(), &gaps),
        )
    };
    tokio::select! {
        outcome = copies => outcome.map(drop),
        _ = cuts.changed() => router.set_zero_linger().and(server.set_zero_linger()),
    }
}

async fn copy(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: Way,
    mut mode: watch::Receiver<Mode>,
    gaps: &Gaps,
) -> io::Result<()> {
    let ways = [way, Way::Both];
    let mut chunk = vec![0; CHUNK_BYTES];
    let mut gap = None;
    loop {
        let length = from.read(&mut chunk).await?;
        let flowing = mode.wait_for(|mode| !ways.map(Mode::Stall).contains(mode));
        let now = *flowing.await.map_err(io::Error::other)?;
        let is_swallowed = ways.map(Mode::Swallow).contains(&now);
        if is_swallowed {
            gap = Some(gaps.subscribe());
        }
        if length == 0 {
            // The other end learns of the close only once the network works again.
            let healed = mode.wait_for(|mode| !ways.map(Mode::Swallow).contains(mode));
            drop(healed.await.map_err(io::Error::other)?);
            return to.shutdown().await;
        }
        if gap.is_none() {
            to.write_all(&chunk[..length]).await?;
        }
        if let (Mode::Throttle { bytes_per_second }, Way::ToServer) = (now, way) {
            let seconds = length as f64 / bytes_per_second.max(1) as f64;
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        }
    }
}
