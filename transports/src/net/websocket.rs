//! A byte stream inside binary WebSocket frames. Frames are never held whole, so a packet of any size can pass.

use std::io::{self, Cursor, ErrorKind, Write};

use tungstenite::handshake::client::{Response, generate_key};
use tungstenite::handshake::derive_accept_key;
use tungstenite::handshake::machine::TryParse;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::output::Output;

/// The size of a frame that is sent, of one read, and of the answer to the handshake.
const CHUNK_BYTES: usize = 64 << 10;
const CONTROL_BYTES_MAX: u64 = 125;

/// What to ask a server for.
#[derive(Clone)]
pub struct Upgrade {
    /// The value of `Host`.
    pub authority: String,
    /// With its query.
    pub path: String,
    pub protocol: &'static str,
}

pub struct Tunnel {
    /// For the connection underneath.
    pub frames: Output,
    /// What the server must answer, until it has.
    accept_key: Option<String>,
    incoming: Box<[u8]>,
    /// The part of `incoming` that is yet to be looked at.
    unread: std::ops::Range<usize>,
    /// Of the data frame that is arriving.
    payload_bytes_left: u64,
}

impl Tunnel {
    pub fn new(
        Upgrade {
            authority,
            path,
            protocol,
        }: &Upgrade,
    ) -> Self {
        let (key, mut frames) = (generate_key(), Output::default());
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {authority}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {key}\r\nSec-WebSocket-Protocol: {protocol}\r\n\r\n"
        );
        frames.put(|out| out.extend_from_slice(request.as_bytes()));
        Self {
            frames,
            accept_key: Some(derive_accept_key(key.as_bytes())),
            incoming: vec![0; CHUNK_BYTES].into(),
            unread: 0..0,
            payload_bytes_left: 0,
        }
    }

    /// Moves the start of `output` into a frame. False if there is nothing, or the handshake is not over.
    pub fn wrap(&mut self, output: &mut Output) -> bool {
        let count = output.pending().len().min(CHUNK_BYTES);
        if count == 0 || self.accept_key.is_some() {
            return false;
        }
        put_frame(
            &mut self.frames,
            OpCode::Data(Data::Binary),
            &output.pending()[..count],
        );
        output.consume(count);
        true
    }

    /// Reads the stream into `buffer`, calling `fill` once at most. `Interrupted` means that it is worth calling again.
    pub fn read(
        &mut self,
        buffer: &mut [u8],
        fill: impl FnOnce(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if let Some(count) = self.unwrap(buffer)? {
            return Ok(count);
        }
        self.incoming.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        if self.unread.end == CHUNK_BYTES {
            return Err(no_websocket("its answer does not end"));
        }
        match fill(&mut self.incoming[self.unread.end..])? {
            0 if self.accept_key.is_some() => return Err(no_websocket("it hung up")),
            0 => return Ok(0),
            count => self.unread.end += count,
        }
        self.unwrap(buffer)?
            .ok_or_else(|| ErrorKind::Interrupted.into())
    }

    /// `None` if more must arrive first, and 0 once the server has closed.
    fn unwrap(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if !self.finish_handshake()? {
            return Ok(None);
        }
        let mut filled = 0;
        while filled < buffer.len() && !self.unread.is_empty() {
            let unread = &self.incoming[self.unread.clone()];
            if self.payload_bytes_left > 0 {
                let count = self
                    .payload_bytes_left
                    .min(unread.len().min(buffer.len() - filled) as u64)
                    as usize;
                buffer[filled..filled + count].copy_from_slice(&unread[..count]);
                filled += count;
                self.unread.start += count;
                self.payload_bytes_left -= count as u64;
                continue;
            }
            let mut cursor = Cursor::new(unread);
            let Some((header, length)) =
                FrameHeader::parse(&mut cursor).map_err(io::Error::other)?
            else {
                break;
            };
            let header_bytes = cursor.position() as usize;
            match header.opcode {
                OpCode::Data(Data::Binary | Data::Continue) if header.mask.is_none() => {
                    self.payload_bytes_left = length
                }
                OpCode::Control(Control::Close) => return Ok(Some(filled)),
                OpCode::Control(kind) if length <= CONTROL_BYTES_MAX => {
                    let Some(payload) = unread.get(header_bytes..header_bytes + length as usize)
                    else {
                        break;
                    };
                    // A server that pings and does not read gets no more answers.
                    if kind == Control::Ping && self.frames.has_room() {
                        put_frame(&mut self.frames, OpCode::Control(Control::Pong), payload);
                    }
                    self.unread.start += payload.len();
                }
                _ => {
                    return Err(io::Error::other(
                        "the server sent a WebSocket frame that is not binary",
                    ));
                }
            }
            self.unread.start += header_bytes;
        }
        // Mosquitto 2.0.11 writes 4 KiB of a frame each time that it wakes, which unprompted is ten times a second.
        // A pong that nobody has asked for is legal, and draws no answer.
        if filled > 0
            && self.payload_bytes_left > 0
            && self.unread.is_empty()
            && self.frames.pending().is_empty()
        {
            put_frame(&mut self.frames, OpCode::Control(Control::Pong), b"");
        }
        Ok((filled > 0).then_some(filled))
    }

    fn finish_handshake(&mut self) -> io::Result<bool> {
        let Some(expected) = &self.accept_key else {
            return Ok(true);
        };
        let parsed = Response::try_parse(&self.incoming[self.unread.clone()]);
        let Some((size_bytes, response)) =
            parsed.map_err(|_| no_websocket("it does not speak HTTP"))?
        else {
            return Ok(false);
        };
        if response.status() != 101
            || response
                .headers()
                .get("sec-websocket-accept")
                .is_none_or(|key| key != expected)
        {
            return Err(no_websocket(&format!("it answered {}", response.status())));
        }
        self.unread.start += size_bytes;
        self.accept_key = None;
        Ok(true)
    }
}

fn put_frame(frames: &mut Output, opcode: OpCode, payload: &[u8]) {
    // A mask keeps a publisher from choosing the bytes on the wire, and no publisher sees one.
    let mask = fastrand::u32(..).to_ne_bytes();
    let header = FrameHeader {
        opcode,
        mask: Some(mask),
        ..FrameHeader::default()
    };
    frames.put(|out| {
        header
            .format(payload.len() as u64, out.by_ref())
            .expect("a vector takes everything");
        out.extend(
            payload
                .iter()
                .enumerate()
                .map(|(position, byte)| byte ^ mask[position % 4]),
        );
    });
}

fn no_websocket(cause: &str) -> io::Error {
    io::Error::other(format!(
        "no WebSocket was opened, as {cause}; check the URL's port and path, which is often `/mqtt`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_is_the_same_however_frames_and_reads_are_cut() {
        for (piece_bytes, room_bytes) in [(1, 7), (3, 1), (1000, 1000)] {
            let mut tunnel = Tunnel::new(&Upgrade {
                authority: "broker".into(),
                path: "/".into(),
                protocol: "mqtt",
            });
            let key = tunnel.accept_key.clone().unwrap();
            let answer = format!("HTTP/1.1 101 OK\r\nSec-WebSocket-Accept: {key}\r\n\r\n");
            let frames = b"\x02\x02ab\x89\x01!\x80\x00\x82\x7e\x00\x03cde\x88\x00";
            let wire = [answer.as_bytes(), frames].concat();
            let (mut pieces, mut stream, asked) = (
                wire.chunks(piece_bytes),
                Vec::<u8>::new(),
                tunnel.frames.end(),
            );
            loop {
                let mut buffer = vec![0; room_bytes];
                match tunnel.read(&mut buffer, |mut space| space.write(pieces.next().unwrap())) {
                    Ok(0) => break,
                    Ok(count) => stream.extend(&buffer[..count]),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Interrupted),
                }
            }
            assert_eq!(stream, b"abcde");
            assert_eq!(tunnel.frames.pending()[asked as usize..][..2], *b"\x8a\x81");
        }
    }
}
