//! Loopback ports that stay reserved while a server restarts.

use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::sync::Mutex;

/// Below Linux's ephemeral range, so that no outgoing connection takes a port whose server is down.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// The UDP port of the same number is the reservation: other test processes see it, and it ends with ours.
static RESERVATIONS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A loopback TCP port that nothing listens on, and that no other test gets while this process lives.
pub fn free_port() -> u16 {
    for port in PORTS {
        let address = (Ipv4Addr::LOCALHOST, port);
        let Ok(reservation) = UdpSocket::bind(address) else {
            continue;
        };
        // A listener would live on in any child that is being forked just now.
        if TcpStream::connect(address).is_err() {
            RESERVATIONS.lock().unwrap().push(reservation);
            return port;
        }
    }
    panic!("no loopback port is free in {PORTS:?}");
}
