//! The login. The library's own refuses EXTERNAL on a TLS stream that it did not make itself.

use crate::common::quoting::printable;
use smallvec::smallvec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame::{self, Composite, HEAD_BYTES, SASL, SASL_INIT, SASL_MECHANISMS, SASL_OUTCOME};
use super::{Broker, Login};
use crate::amqp10::failure::Failure;

const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
const FRAME_BYTES_MAX: usize = 64 << 10;

pub async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    broker: &Broker,
) -> Result<(), Failure> {
    let (mechanism, response, to_check) = match &broker.login {
        Login::Anonymous => ("ANONYMOUS", String::new(), "whether it needs a `username`"),
        Login::External => (
            "EXTERNAL",
            String::new(),
            "that the certificate names a user",
        ),
        Login::Plain { username, password } => (
            "PLAIN",
            format!("\0{username}\0{password}"),
            "the user name and the password",
        ),
    };
    write(stream, &PROTOCOL_HEADER).await?;
    if read_head(stream).await? != PROTOCOL_HEADER {
        return Err(Failure::malformed("the greeting of another protocol"));
    }
    let offered = symbols(&read_first_field(stream, SASL_MECHANISMS).await?);
    if !offered.iter().any(|name| name == mechanism) {
        return Err(Failure::Lost(format!(
            "it does not offer SASL {mechanism}, only {}; change `sasl_mechanism`, or the broker's settings",
            printable(&offered.join(", "))
        )));
    }
    let name = frame::encode_bytes(0xa3, mechanism.as_bytes());
    let response = frame::encode_bytes(0xa0, response.as_bytes());
    let host = frame::encode_bytes(0xa1, broker.host.as_bytes());
    let mut out = Vec::new();
    let init = Composite {
        code: SASL_INIT,
        fields: smallvec![&name[..], &response[..], &host[..]],
    };
    init.put_frame(&mut out, SASL, 0, &[]);
    write(stream, &out).await?;
    let problem = match read_first_field(stream, SASL_OUTCOME).await {
        Ok(code) => match frame::uint(&code) {
            Some(0) => return Ok(()),
            Some(1) => "it refused the login".into(),
            _ => "it could not check the login".into(),
        },
        // Some brokers refuse by hanging up.
        Err(failure) => format!("{failure}, at the login"),
    };
    Err(Failure::Lost(format!(
        "{problem} (SASL {mechanism}); check {to_check}"
    )))
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<(), Failure> {
    stream.write_all(bytes).await.map_err(Failure::broken)?;
    stream.flush().await.map_err(Failure::broken)
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> Result<[u8; HEAD_BYTES], Failure> {
    let mut head = [0; HEAD_BYTES];
    let read = stream.read_exact(&mut head).await;
    read.map(|_| head).map_err(Failure::broken)
}

async fn read_first_field(
    stream: &mut (impl AsyncRead + Unpin),
    code: u8,
) -> Result<Vec<u8>, Failure> {
    let unexpected = || Failure::malformed("a frame that has no place in a login");
    let [size @ .., offset_words, kind, _, _] = read_head(stream).await?;
    let size_bytes = u32::from_be_bytes(size) as usize;
    if kind != SASL || offset_words < 2 || !(HEAD_BYTES..=FRAME_BYTES_MAX).contains(&size_bytes) {
        return Err(unexpected());
    }
    let mut rest = vec![0; size_bytes - HEAD_BYTES];
    let read = stream.read_exact(&mut rest).await;
    read.map_err(Failure::broken)?;
    rest.get(usize::from(offset_words) * 4 - HEAD_BYTES..)
        .and_then(|mut body| Composite::take(&mut body))
        .filter(|body| body.code == code)
        .map(|body| body.field(0).to_vec())
        .ok_or_else(unexpected)
}

/// The names in a symbol, or in an array of them.
fn symbols(value: &[u8]) -> Vec<String> {
    let mut elements = match value {
        [0xe0, _, _, elements @ ..] | [0xf0, _, _, _, _, _, _, _, _, elements @ ..] => elements,
        single => single,
    };
    let length_bytes = match elements.split_off_first() {
        Some(0xa3) => 1,
        Some(0xb3) => 4,
        _ => return Vec::new(),
    };
    let next = || {
        let digits = elements.split_off(..length_bytes)?;
        let name = elements.split_off(..frame::big_endian(digits) as usize)?;
        Some(String::from_utf8_lossy(name).into_owned())
    };
    std::iter::from_fn(next).collect()
}
