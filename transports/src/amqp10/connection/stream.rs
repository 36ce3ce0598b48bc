//! A connection on the edge runtime, with or without TLS.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use crate::net::url::Security;
use crate::net::{dial, tls};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Connects as [`dial::connect`] does. The error gives the cause.
pub async fn open(
    host: &str,
    port: u16,
    security: Option<Security>,
    first_address: usize,
) -> Result<Box<dyn Stream>, String> {
    let tcp = (dial::connect_async(host, port, first_address).await)
        .map_err(|error| format!("cannot connect: {error}"))?;
    let Some((config, name)) = security else {
        return Ok(Box::new(tcp));
    };
    match TlsConnector::from(config).connect(name, tcp).await {
        Ok(secured) => Ok(Box::new(secured)),
        Err(error) => Err(format!(
            "TLS failed: {}; check the port and the `tls` options",
            tls::describe(&error)
        )),
    }
}
