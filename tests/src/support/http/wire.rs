//! Requests and responses, and their bytes.

use std::io::{self, BufRead, Read, Write};

use serde_json::Value;

const HEADERS_MAX: usize = 2048;

/// A socket, with or without TLS.
pub(super) trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// A request to send, or one that a [`Webhook`](super::Webhook) got.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The method.
    pub method: String,
    /// The path and the query, as on the wire.
    pub target: String,
    /// The headers in order. Received names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

/// A response that was received, or one for a [`Webhook`](super::Webhook) to give.
#[derive(Clone, Debug, Default)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The headers in order. Received names are in lower case.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: Vec<u8>,
}

macro_rules! headers_and_body {
    ($message:ty) => {
        impl $message {
            /// Appends a header.
            pub fn with_header(mut self, name: &str, value: &str) -> Self {
                self.headers.push((name.into(), value.into()));
                self
            }

            /// The first value of a header, whatever its letter case.
            pub fn header(&self, name: &str) -> Option<&str> {
                find(&self.headers, name)
            }

            /// The body as text.
            pub fn text(&self) -> String {
                String::from_utf8_lossy(&self.body).into()
            }

            /// The body, which must be JSON.
            #[track_caller]
            pub fn json(&self) -> Value {
                serde_json::from_slice(&self.body)
                    .unwrap_or_else(|_| panic!("not JSON: {:?}", self.text()))
            }
        }
    };
}

headers_and_body!(Request);
headers_and_body!(Response);

impl Request {
    /// A request without headers.
    pub fn new(method: &str, target: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            method: method.into(),
            target: target.into(),
            headers: Vec::new(),
            body: body.into(),
        }
    }

    /// A GET.
    pub fn get(target: &str) -> Self {
        Self::new("GET", target, "")
    }

    /// A POST.
    pub fn post(target: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::new("POST", target, body)
    }

    /// A POST of `application/json`.
    pub fn post_json(target: &str, body: &Value) -> Self {
        Self::post(target, body.to_string()).with_header("Content-Type", "application/json")
    }

    /// The bytes, with `Host` and `Content-Length` unless the request has its own.
    pub fn to_bytes(&self) -> Vec<u8> {
        let host = if self.header("host").is_some() {
            ""
        } else {
            "\r\nHost: 127.0.0.1"
        };
        encode(
            format!("{} {} HTTP/1.1{host}", self.method, self.target),
            &self.headers,
            &self.body,
        )
    }

    pub(super) fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let (head, mut slots) = (
            read_head(reader)?,
            vec![httparse::EMPTY_HEADER; HEADERS_MAX],
        );
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let mut request = Self::new(
            parsed.method.unwrap_or_default(),
            parsed.path.unwrap_or_default(),
            "",
        );
        request.headers = owned(parsed.headers);
        request.body = read_body(reader, &request.headers)?;
        Ok(request)
    }
}

impl Response {
    /// Makes a [`Webhook`](super::Webhook) close the connection in place of an answer.
    pub const HANG_UP: Self = Self {
        status: 0,
        headers: Vec::new(),
        body: Vec::new(),
    };

    /// A response without headers or body.
    pub fn new(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        encode(
            format!("HTTP/1.1 {} Status", self.status),
            &self.headers,
            &self.body,
        )
    }

    /// Reads up to the body.
    pub(super) fn read_head(reader: &mut impl BufRead) -> io::Result<Self> {
        let (head, mut slots) = (
            read_head(reader)?,
            vec![httparse::EMPTY_HEADER; HEADERS_MAX],
        );
        let mut parsed = httparse::Response::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        Ok(Self {
            status: parsed.code.unwrap_or_default(),
            headers: owned(parsed.headers),
            body: Vec::new(),
        })
    }
}

fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let found = headers
        .iter()
        .find(|(other, _)| other.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value.as_str())
}

fn owned(headers: &[httparse::Header<'_>]) -> Vec<(String, String)> {
    let pair = |header: &httparse::Header<'_>| {
        (
            header.name.to_ascii_lowercase(),
            String::from_utf8_lossy(header.value).into(),
        )
    };
    headers.iter().map(pair).collect()
}

fn encode(mut head: String, headers: &[(String, String)], body: &[u8]) -> Vec<u8> {
    for (name, value) in headers {
        head += &format!("\r\n{name}: {value}");
    }
    if find(headers, "content-length")
        .or(find(headers, "transfer-encoding"))
        .is_none()
    {
        head += &format!("\r\nContent-Length: {}", body.len());
    }
    [head.as_bytes(), b"\r\n\r\n", body].concat()
}

fn read_head(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

pub(super) fn read_body(
    reader: &mut impl BufRead,
    headers: &[(String, String)],
) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    if find(headers, "transfer-encoding") == Some("chunked") {
        while read_chunk(reader, &mut body)? {}
    } else if let Some(length) = find(headers, "content-length") {
        body.resize(length.parse().map_err(io::Error::other)?, 0);
        reader.read_exact(&mut body)?;
    }
    Ok(body)
}

/// Appends one chunk. False if it was the empty one that ends a body.
pub(super) fn read_chunk(reader: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<bool> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
    let mut chunk = vec![0; size + "\r\n".len()];
    reader.read_exact(&mut chunk)?;
    body.extend_from_slice(&chunk[..size]);
    Ok(size > 0)
}
