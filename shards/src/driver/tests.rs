//! Each reactor against real sockets. A wake-up that is lost shows as a wait that runs out.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::{Executor, Reactor};

const PATIENCE: Duration = Duration::from_secs(60);

fn on_each(test: impl Fn(&mut dyn Reactor)) {
    test(&mut *Executor::uring().unwrap().0);
    test(&mut *Executor::epoll().unwrap().0);
    test(&mut *Executor::glommio().unwrap().0);
}

fn connect(reactor: &mut dyn Reactor) -> (usize, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    ours.set_nonblocking(true).unwrap();
    let peer = listener.accept().unwrap().0;
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    (reactor.adopt(ours).unwrap(), peer)
}

fn wait(reactor: &mut dyn Reactor) {
    let start = Instant::now();
    reactor.wait(PATIENCE).unwrap();
    assert!(start.elapsed() < PATIENCE, "nothing ended the wait");
}

fn read_soon(
    reactor: &mut dyn Reactor,
    stream: usize,
    buffer: &mut [u8],
) -> std::io::Result<usize> {
    loop {
        match reactor.read(stream, buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => wait(reactor),
            result => return result,
        }
    }
}

#[test]
fn writes_of_any_size_come_back_whole_and_in_order_through_full_sockets() {
    on_each(|reactor| {
        let (stream, peer) = connect(reactor);
        let echo = std::thread::spawn(move || std::io::copy(&mut &peer, &mut &peer).unwrap());
        let mut chance = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 24 << 20];
        chance.fill(&mut bytes);
        let (mut written, mut read, mut buffer) = (0, 0, vec![0; 100_000]);
        let mut size = || [1, 300, 2_000, 20_000, 100_000][chance.usize(..5)];
        while read < bytes.len() {
            while written < bytes.len()
                && let Ok(count) = reactor
                    .write_deferred(stream, &bytes[written..bytes.len().min(written + size())])
            {
                written += count;
            }
            while let Ok(count) = reactor.read(stream, &mut buffer[..size()]) {
                assert!(count > 0 && buffer[..count] == bytes[read..read + count]);
                read += count;
            }
            if read < bytes.len() {
                wait(reactor);
            }
        }
        reactor.close(stream);
        reactor.wait(Duration::ZERO).unwrap();
        assert_eq!(echo.join().unwrap(), bytes.len() as u64);
    });
}

#[test]
fn an_end_behind_the_last_bytes_is_seen() {
    on_each(|reactor| {
        let ((stream, mut peer), mut buffer) = (connect(reactor), [0; 16]);
        assert_eq!(
            reactor.read(stream, &mut buffer).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
        peer.write_all(b"bye").unwrap();
        drop(peer);
        reactor.pause(Duration::from_millis(1)).unwrap();
        assert_eq!(read_soon(reactor, stream, &mut buffer).unwrap(), 3);
        assert_eq!(read_soon(reactor, stream, &mut buffer).unwrap(), 0);
    });
}

#[test]
fn a_close_sends_the_last_write_and_ends_a_receive_that_waits() {
    on_each(|reactor| {
        // More than the ring has entries.
        let pairs: Vec<_> = (0..300).map(|_| connect(reactor)).collect();
        pairs
            .iter()
            .for_each(|(stream, _)| assert!(reactor.read(*stream, &mut [0; 4]).is_err()));
        reactor.wait(Duration::ZERO).unwrap();
        for (stream, _) in &pairs {
            assert_eq!(reactor.write_deferred(*stream, b"last").unwrap(), 4);
            reactor.close(*stream);
        }
        reactor.wait(Duration::ZERO).unwrap();
        for (_, peer) in pairs {
            assert_eq!(std::io::read_to_string(peer).unwrap(), "last");
        }
    });
}

#[test]
fn a_write_to_a_peer_that_has_gone_fails() {
    on_each(|reactor| {
        let (stream, mut peer) = connect(reactor);
        reactor.write_deferred(stream, b"unread").unwrap();
        reactor.wait(Duration::ZERO).unwrap();
        peer.read_exact(&mut [0]).unwrap();
        drop(peer);
        assert!(read_soon(reactor, stream, &mut [0; 4]).is_err());
        let _ = reactor.write_deferred(stream, b"x");
        reactor.wait(Duration::ZERO).unwrap();
        assert_eq!(
            reactor.write_deferred(stream, b"x").unwrap_err().kind(),
            ErrorKind::BrokenPipe
        );
    });
}

#[test]
fn a_plain_write_reaches_the_socket_at_once_behind_what_was_deferred() {
    on_each(|reactor| {
        let ((stream, mut peer), mut buffer) = (connect(reactor), [0; 2]);
        reactor.write_deferred(stream, b"a").unwrap();
        reactor.write(stream, b"b").unwrap();
        peer.read_exact(&mut buffer).unwrap();
        assert_eq!(&buffer, b"ab");
    });
}

/// A short read had marked the socket as empty, which hid a broker's DISCONNECT from a link that had paused.
#[test]
fn the_last_words_of_a_peer_can_be_read_after_a_write_has_failed() {
    on_each(|reactor| {
        let ((stream, mut peer), mut buffer) = (connect(reactor), [0; 16]);
        peer.write_all(b"hello").unwrap();
        assert_eq!(read_soon(reactor, stream, &mut buffer).unwrap(), 5);
        peer.write_all(b"bye").unwrap();
        drop(peer);
        assert!((0..1_000_000).any(|_| reactor.write(stream, b"x").is_err()));
        reactor.wait(Duration::ZERO).unwrap();
        assert_eq!(reactor.read(stream, &mut buffer).unwrap(), 3);
    });
}

#[test]
fn every_wake_from_another_thread_ends_a_wait() {
    on_each(|reactor| {
        for _ in 0..100 {
            let waker = reactor.waker();
            let thread = std::thread::spawn(move || waker.wake());
            wait(reactor);
            thread.join().unwrap();
        }
    });
}
