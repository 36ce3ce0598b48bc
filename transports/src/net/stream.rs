//! A socket, with or without TLS, and with or without a WebSocket inside that.

use std::io::{self, ErrorKind, Read, Write};

use rustls::ClientConnection;
use shardbridge_core::ports::{Io, SocketId};

use super::dial;
use super::output::Output;
use super::tls::describe;
use super::url::Security;
use super::websocket::{Tunnel, Upgrade};

/// How much is encrypted for one write.
const CIPHERTEXT_BYTES_MAX: usize = 256 << 10;

/// The bytes of one connection.
pub struct Stream {
    carrier: Carrier,
    tunnel: Option<Box<Tunnel>>,
    /// The position in the [`Output`] up to which the socket has everything.
    written: u64,
}

/// The socket and its TLS.
struct Carrier {
    socket: SocketId,
    tls: Option<Box<Tls>>,
    /// As that of the [`Stream`], in what it is given.
    written: u64,
}

struct Tls {
    connection: ClientConnection,
    ciphertext: Output,
}

impl Stream {
    /// `first_address` is as for [`dial::connect`].
    pub fn connect(
        io: &mut dyn Io,
        (host, port): (&str, u16),
        security: Option<&Security>,
        first_address: usize,
    ) -> Result<Self, rustls::Error> {
        let mut tls = None;
        if let Some((config, name)) = security {
            let mut connection = ClientConnection::new(config.clone(), name.clone())?;
            connection.set_buffer_limit(Some(CIPHERTEXT_BYTES_MAX));
            tls = Some(Box::new(Tls {
                connection,
                ciphertext: Output::default(),
            }));
        }
        let name = host.to_owned();
        let dial = Box::new(move || dial::connect(&name, port, first_address));
        let socket = io.connect(host, port, dial);
        Ok(Self {
            carrier: Carrier {
                socket,
                tls,
                written: 0,
            },
            tunnel: None,
            written: 0,
        })
    }

    /// Sends all that follows through a WebSocket.
    pub fn upgrade(&mut self, upgrade: &Upgrade) {
        self.tunnel = Some(Box::new(Tunnel::new(upgrade)));
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Reads as [`Io::read`] does. `Interrupted` means that it is worth calling again.
    pub fn read(&mut self, io: &mut dyn Io, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tunnel {
            None => self.carrier.read(io, buffer),
            Some(tunnel) => tunnel.read(buffer, |space| self.carrier.read(io, space)),
        }
    }

    /// Writes until nothing is left or the socket would block.
    pub fn write(&mut self, io: &mut dyn Io, output: &mut Output) -> io::Result<()> {
        let Some(tunnel) = &mut self.tunnel else {
            let result = self.carrier.write(io, output);
            self.written = self.carrier.written;
            return result;
        };
        loop {
            self.carrier.write(io, &mut tunnel.frames)?;
            if self.carrier.written < tunnel.frames.end() {
                return Ok(());
            }
            self.written = output.position();
            if !tunnel.wrap(output) {
                return Ok(());
            }
        }
    }

    pub fn close(self, io: &mut dyn Io) {
        self.carrier.close(io);
    }
}

impl Carrier {
    fn read(&mut self, io: &mut dyn Io, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            return io.read(self.socket, buffer);
        };
        match tls.read_plaintext(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
        tls.connection.read_tls(&mut Socket(io, self.socket))?;
        tls.connection.process_new_packets().map_err(|error| {
            io::Error::other(format!(
                "TLS failed: {}; check the `tls` section and the port",
                describe(&error)
            ))
        })?;
        tls.read_plaintext(buffer)
            .map_err(|error| match error.kind() {
                ErrorKind::WouldBlock => ErrorKind::Interrupted.into(),
                _ => error,
            })
    }

    fn write(&mut self, io: &mut dyn Io, output: &mut Output) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            let result = write_pending(io, self.socket, output);
            self.written = output.position();
            return result;
        };
        loop {
            write_pending(io, self.socket, &mut tls.ciphertext)?;
            if !tls.ciphertext.pending().is_empty() {
                return Ok(());
            }
            self.written = output.position();
            if !tls.connection.is_handshaking() && !output.pending().is_empty() {
                let count = tls.connection.writer().write(output.pending())?;
                output.consume(count);
            }
            if !tls.connection.wants_write() {
                return Ok(());
            }
            while tls.connection.wants_write() {
                tls.ciphertext.put(|out| tls.connection.write_tls(out))?;
            }
        }
    }

    fn close(mut self, io: &mut dyn Io) {
        if let Some(tls) = &mut self.tls {
            tls.connection.send_close_notify();
            // A courtesy: the connection ends whether or not the alert gets out.
            let _ = self.write(io, &mut Output::default());
        }
        io.close(self.socket);
    }
}

impl Tls {
    fn read_plaintext(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.connection.reader().read(buffer) {
            // The protocols frame themselves, so an end without TLS's goodbye truncates nothing unnoticed.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        }
    }
}

fn write_pending(io: &mut dyn Io, socket: SocketId, output: &mut Output) -> io::Result<()> {
    while !output.pending().is_empty() {
        match io.write(socket, output.pending()) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => output.consume(count),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

struct Socket<'a>(&'a mut dyn Io, SocketId);

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(self.1, buffer)
    }
}
