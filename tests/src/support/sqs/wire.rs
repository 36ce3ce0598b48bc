//! SQS's JSON protocol over HTTP/1.1, with one request to a connection.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use serde_json::{Value, json};

use crate::wait::DEADLINE;

/// An HTTP response.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The status code.
    pub status: u16,
    /// The body, as a string if it is not JSON.
    pub body: Value,
}

impl Answer {
    /// A success.
    pub fn ok(body: Value) -> Self {
        Self { status: 200, body }
    }

    /// The failure of a whole request.
    pub fn error(status: u16, code: &str) -> Self {
        let body = json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": "scripted"});
        Self { status, body }
    }
}

/// Calls an action. moto reads the service and region from the signature's scope, and checks no more.
pub(super) fn call(port: u16, region: &str, action: &str, input: &Value) -> io::Result<Answer> {
    let headers = format!(
        "Content-Type: application/x-amz-json-1.0\r\nX-Amz-Target: AmazonSQS.{action}\r\n{}",
        authorization(region, "sqs")
    );
    post(port, "/", &headers, &input.to_string())
}

pub(super) fn authorization(region: &str, service: &str) -> String {
    format!(
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20250101/{region}/{service}/aws4_request, \
         SignedHeaders=host, Signature=0\r\n"
    )
}

pub(super) fn post(port: u16, path: &str, headers: &str, body: &str) -> io::Result<Answer> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(DEADLINE))?;
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n{headers}\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let parsed = response.split_once("\r\n\r\n").and_then(|(head, body)| {
        Some(Answer {
            status: head.split(' ').nth(1)?.parse().ok()?,
            body: serde_json::from_str(body).unwrap_or_else(|_| body.into()),
        })
    });
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}
