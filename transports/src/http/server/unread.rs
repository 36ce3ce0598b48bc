//! The body of a request that was answered before it had been read.
//!
//! The next request is behind it, so it is either read to its end, or the answer says that the connection closes.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::edge::lock;

const SKIPPED_BYTES_MAX: usize = 1 << 20;
const SKIP_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a connection gets back what its handler has left of a body.
#[derive(Clone, Default)]
pub(super) struct Unread(Arc<Mutex<Option<Incoming>>>);

/// The body of a request.
pub(crate) struct RequestBody {
    /// Until it is dropped.
    body: Option<Incoming>,
    unread: Unread,
}

impl Unread {
    pub fn lend(&self, body: Incoming) -> RequestBody {
        RequestBody {
            body: Some(body),
            unread: self.clone(),
        }
    }

    /// `is_withheld` says that the client sends its body only when asked to.
    pub async fn settle<T>(&self, response: &mut Response<T>, is_withheld: bool) {
        let Some(mut body) = lock(&self.0).take() else {
            return;
        };
        let is_worth_reading = !is_withheld
            && response.status() != StatusCode::REQUEST_TIMEOUT
            && body.size_hint().lower() <= SKIPPED_BYTES_MAX as u64;
        let skip = async {
            let mut left_bytes = SKIPPED_BYTES_MAX;
            while let Some(frame) = body.frame().await {
                left_bytes =
                    left_bytes.checked_sub(frame.ok()?.data_ref().map_or(0, Bytes::len))?;
            }
            Some(())
        };
        if !is_worth_reading || tokio::time::timeout(SKIP_TIMEOUT, skip).await != Ok(Some(())) {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = self
            .body
            .as_mut()
            .map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context));
        if matches!(frame, Poll::Ready(None)) {
            self.body = None;
        }
        frame
    }

    fn size_hint(&self) -> SizeHint {
        self.body
            .as_ref()
            .map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(body) = self.body.take().filter(|body| !body.is_end_stream()) {
            *lock(&self.unread.0) = Some(body);
        }
    }
}
