//! The router's counterparts, on one thread: posting clients, an MQTT sink and an HTTP server.

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use crate::harness::stub::wire::{self, Frame, PUBLISH_QOS_1, Publish};

const ACCEPTED: &str = r#"{"status":"accepted"}"#;
const PAYLOAD_BYTES: usize = 256;
const NUMBER_START: usize = r#"{"n":"#.len();
const NUMBER_BYTES: usize = 12;

/// JSON of a fixed size, with its number in a fixed place.
pub fn payload(number: u64) -> String {
    let start = format!(r#"{{"n":{number:NUMBER_BYTES$},"filler":""#);
    format!(r#"{start:x<width$}"}}"#, width = PAYLOAD_BYTES - 2)
}

/// The messages that have arrived.
#[derive(Default)]
pub struct Arrivals {
    seen: RefCell<Vec<bool>>,
    pub distinct: Cell<u64>,
    pub out_of_order: Cell<u64>,
    pub damaged: Cell<u64>,
}

impl Arrivals {
    pub fn note(&self, content: &[u8]) {
        let digits = content.get(NUMBER_START..NUMBER_START + NUMBER_BYTES);
        let number = digits.and_then(|it| str::from_utf8(it).ok()?.trim().parse::<u32>().ok());
        let Some(number) = number.filter(|_| content.len() == PAYLOAD_BYTES) else {
            return self.damaged.update(|count| count + 1);
        };
        let (mut seen, index) = (self.seen.borrow_mut(), number as usize);
        if seen.len() <= index {
            seen.resize(index + 1, false);
        }
        if !std::mem::replace(&mut seen[index], true) {
            let is_late = index + 1 < seen.len();
            self.out_of_order.update(|count| count + u64::from(is_late));
            self.distinct.update(|count| count + 1);
        }
    }

    /// Notes a body with one payload, or an array of them.
    pub fn note_body(&self, body: &[u8]) {
        match body.strip_prefix(b"[") {
            Some(rest) => {
                (rest.chunks(PAYLOAD_BYTES + 1)).for_each(|it| self.note(&it[..it.len() - 1]))
            }
            None => self.note(body),
        }
    }
}

/// What all clients share.
#[derive(Default)]
pub struct Posts {
    pub sent: Cell<u64>,
    pub answered: Cell<u64>,
    pub is_over: Cell<bool>,
}

/// One connection, with one request under way at a time.
pub async fn post(mut stream: TcpStream, posts: Rc<Posts>) -> Result<()> {
    stream.set_nodelay(true)?;
    let head = format!(
        "POST /in HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: {PAYLOAD_BYTES}\r\n\r\n"
    );
    let (mut request, mut answer) = (
        (head.clone() + &payload(0)).into_bytes(),
        Vec::with_capacity(1024),
    );
    while !posts.is_over.get() {
        let number = format!("{:NUMBER_BYTES$}", posts.sent.replace(posts.sent.get() + 1));
        request[head.len() + NUMBER_START..][..NUMBER_BYTES].copy_from_slice(number.as_bytes());
        stream.write_all(&request).await?;
        answer.clear();
        while !answer.ends_with(b"}") {
            ensure!(
                stream.read_buf(&mut answer).await? > 0,
                "the server hung up"
            );
        }
        ensure!(
            answer.starts_with(b"HTTP/1.1 200"),
            "the server answered {}",
            String::from_utf8_lossy(&answer)
        );
        posts.answered.update(|count| count + 1);
    }
    Ok(())
}

/// A broker for one client, which only publishes.
pub async fn sink(listener: TcpListener, arrivals: Rc<Arrivals>) -> Result<()> {
    const CONNECT: u8 = 0x10;
    const PINGREQ: u8 = 0xc0;
    let (mut stream, _) = listener.accept().await?;
    stream.set_nodelay(true)?;
    let (mut input, mut output) = (BytesMut::with_capacity(1 << 16), Vec::new());
    while stream.read_buf(&mut input).await? > 0 {
        while let Some(frame) = Frame::parse(&input) {
            match frame.first_byte {
                CONNECT => output.extend([0x20, 3, 0, 0, 0]),
                PINGREQ => output.extend([0xd0, 0]),
                PUBLISH_QOS_1 => {
                    let publish = Publish::parse(frame.body).context("a malformed PUBLISH")?;
                    arrivals.note(publish.payload);
                    output.extend(wire::puback(publish.packet_id));
                }
                _ => {}
            }
            input.advance(frame.bytes.len());
        }
        stream.write_all(&output).await?;
        output.clear();
        input.reserve(1 << 15);
    }
    Ok(())
}

/// Reads each body, shows it to `on_body`, and answers 200 after `latency`.
pub async fn serve(
    listener: TcpListener,
    latency: Duration,
    on_body: Rc<impl Fn(&[u8]) + 'static>,
) -> Result<()> {
    loop {
        let ((stream, _), on_body) = (listener.accept().await?, on_body.clone());
        stream.set_nodelay(true)?;
        let answer = move |request: Request<Incoming>| {
            let on_body = on_body.clone();
            async move {
                let body = request.into_body().collect().await?.to_bytes();
                if !latency.is_zero() {
                    tokio::time::sleep(latency).await;
                }
                on_body(&body);
                Ok::<_, hyper::Error>(Response::new(Full::new(Bytes::from_static(
                    ACCEPTED.as_bytes(),
                ))))
            }
        };
        spawn_local(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)),
        );
    }
}

pub async fn listen(port: u16) -> Result<TcpListener> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?)
}

/// Runs `work` and the tasks that it spawns on this thread.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    tokio::task::LocalSet::new().block_on(&runtime, work)
}
