//! Reaching the healthy one among the addresses of a host.
//!
//! An address that answers no SYN is raced against the next. One that accepts and then says nothing looks healthy
//! from here, so each failed attempt starts one address further on.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// The head start of each address over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);
const ADDRESSES_MAX: usize = 16;

/// Blocks until one address accepts, starting from the one at `first`, modulo their count. The socket does not block.
pub fn connect(host: &str, port: u16, first: usize) -> io::Result<TcpStream> {
    let addresses = (host.trim_matches(['[', ']']), port).to_socket_addrs()?;
    let stream = race(&Vec::from_iter(addresses), first)?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

fn race(addresses: &[SocketAddr], first: usize) -> io::Result<TcpStream> {
    let (finish, results) = crossbeam_channel::unbounded();
    let mut failure = io::Error::new(ErrorKind::NotFound, "the host has no address");
    for offset in 0..addresses.len().min(ADDRESSES_MAX) {
        let address = addresses[first.wrapping_add(offset) % addresses.len()];
        let finish = finish.clone();
        std::thread::Builder::new()
            .name("connect".into())
            // The race may be over.
            .spawn(move || {
                drop(finish.send(TcpStream::connect_timeout(&address, ADDRESS_TIMEOUT)))
            })?;
        match results.recv_timeout(STAGGER) {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    drop(finish);
    for result in results {
        match result {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

/// As [`connect`], on the edge runtime.
#[cfg(feature = "edge")]
pub async fn connect_async(
    host: &str,
    port: u16,
    first: usize,
) -> io::Result<tokio::net::TcpStream> {
    let host = host.to_owned();
    let connecting = tokio::task::spawn_blocking(move || connect(&host, port, first));
    tokio::net::TcpStream::from_std(connecting.await??)
}

/// Which address to start from. Clones share it.
#[derive(Clone, Default)]
pub struct Rota(Arc<AtomicUsize>);

/// Moves its rota on when it is dropped, unless it has [`succeeded`](Self::succeeded).
pub struct Attempt {
    pub position: usize,
    rota: Option<Rota>,
}

impl Rota {
    pub fn position(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn attempt(&self) -> Attempt {
        Attempt {
            position: self.position(),
            rota: Some(self.clone()),
        }
    }
}

impl Attempt {
    /// The server has answered.
    pub fn succeeded(mut self) {
        self.rota = None;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(Rota(position)) = &self.rota {
            // Attempts that fail together make one step.
            let next = self.position.wrapping_add(1);
            let _ = position.compare_exchange(self.position, next, Relaxed, Relaxed);
        }
    }
}

#[cfg(all(test, feature = "http"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    fn listener() -> (TcpListener, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        (listener, address)
    }

    #[test]
    fn an_address_that_answers_no_syn_is_passed_over() {
        let ((full, dead), (_healthy, alive)) = (listener(), listener());
        socket2::SockRef::from(&full).listen(0).unwrap();
        let _backlog = TcpStream::connect(dead).unwrap();
        let stream = race(&[dead, dead, alive], 0).unwrap();
        assert_eq!(stream.peer_addr().unwrap(), alive);
    }

    #[test]
    fn attempts_that_fail_together_move_on_by_one_address() {
        let ((_silent, first), (_healthy, second)) = (listener(), listener());
        let rota = Rota::default();
        let reached = || race(&[first, second], rota.position()).unwrap().peer_addr();
        rota.attempt().succeeded();
        assert_eq!(reached().unwrap(), first);
        drop((rota.attempt(), rota.attempt()));
        assert_eq!(reached().unwrap(), second);
    }
}
