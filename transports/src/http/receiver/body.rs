//! Reading bodies, within one allowance of memory for all requests of a receiver.

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Refusal;
use crate::http::server::RequestBody;

pub(super) struct Bodies {
    /// One permit for each byte.
    allowance: Semaphore,
    size_bytes_max: usize,
}

/// A body's part of the allowance, which returns when this is dropped.
pub(super) type Claim<'a> = Option<SemaphorePermit<'a>>;

impl Bodies {
    pub fn new(size_bytes_max: usize, total_bytes_max: usize) -> Self {
        Self {
            allowance: Semaphore::new(total_bytes_max),
            size_bytes_max,
        }
    }

    /// Memory is claimed as bytes arrive, so announcing a large body takes none from others. A claim
    /// never waits, as bodies that are half read would wait for each other.
    pub async fn read(&self, mut body: RequestBody) -> Result<(Vec<u8>, Claim<'_>), Refusal> {
        let announced = body.size_hint().exact();
        let end = announced.map_or(self.size_bytes_max, |size| {
            size.try_into().unwrap_or(usize::MAX)
        });
        if end > self.size_bytes_max {
            return Err(self.too_large());
        }
        let (mut bytes, mut claim) = (Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| {
                Refusal::new(
                    StatusCode::BAD_REQUEST,
                    "the body is cut short or badly chunked",
                )
            })?;
            let Some(piece) = frame.data_ref() else {
                continue;
            };
            let needed = bytes.len() + piece.len();
            if needed > end {
                return Err(self.too_large());
            }
            if needed > bytes.capacity() {
                let capacity = (2 * bytes.capacity()).clamp(needed, end);
                self.extend(&mut claim, capacity - bytes.capacity())?;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(piece);
        }
        // The engine counts a message's length, not its capacity.
        bytes.shrink_to_fit();
        Ok((bytes, claim))
    }

    fn extend<'a>(&'a self, claim: &mut Claim<'a>, size_bytes: usize) -> Result<(), Refusal> {
        let more = u32::try_from(size_bytes).ok()
            .and_then(|permits| self.allowance.try_acquire_many(permits).ok())
            .ok_or_else(|| Refusal::for_now(
                "other requests fill the memory for bodies; try again, or raise `bridge.memory_budget`",
            ))?;
        match claim {
            Some(claimed) => claimed.merge(more),
            None => *claim = Some(more),
        }
        Ok(())
    }

    fn too_large(&self) -> Refusal {
        let limit = self.size_bytes_max;
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "the body has more than {limit} bytes; send less, or raise the receiver's `max_body_size`"
            ),
        )
    }
}
