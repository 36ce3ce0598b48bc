//! What the peer sends, on its way to the library.
//!
//! The library gathers each message in memory, decodes it by unbounded recursion, and can only
//! drop the link over one that is too large. So the tap takes the payload out of each delivery and
//! puts a serial number in its place, by which the receiver claims it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::{Bytes, BytesMut};
use tokio::sync::watch;

use super::frame::{self, AMQP, Composite, HEAD_BYTES, NULL, at};
use super::payload::{Intake, Payload};
use crate::amqp10::failure::{Condition, Failure};
use crate::edge::lock;

/// Starts the name of a link whose payloads are taken out, unless that is a subscription's. A connection has one at a time.
pub const TAPPED_LINK: &str = "shardbridge-in-";

const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x01\x00\x00";
/// The library visits each number in a disposition's range.
const RANGE_MAX: u32 = 1 << 20;
const FRAME_BYTES_MIN: u32 = 512;

/// What a peer says of itself.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    pub sessions_max: usize,
    pub is_rabbitmq: bool,
    /// RabbitMQ 3's plugin, which does not count the deliveries under way against new credit.
    pub is_rabbitmq_3: bool,
}

/// What the pump's task and the connection's owner share.
#[derive(Default)]
pub struct Shared {
    pub peer: OnceLock<Peer>,
    pub in_flight: AtomicIsize,
    /// Whether the peer has ended the tapped link, or its session.
    pub is_detached: AtomicBool,
    unclaimed: Mutex<VecDeque<(u64, Payload)>>,
    ending: watch::Sender<Option<Failure>>,
}

impl Shared {
    /// `None` for an aborted delivery. Payloads before this one belong to links that are gone.
    pub fn claim(&self, serial: u64) -> Option<Payload> {
        let mut unclaimed = lock(&self.unclaimed);
        std::iter::from_fn(|| unclaimed.pop_front_if(|(first, _)| *first <= serial))
            .find_map(|(found, payload)| (found == serial).then_some(payload))
    }

    /// How many deliveries have arrived that the link has yet to claim.
    pub fn unclaimed_count(&self) -> usize {
        lock(&self.unclaimed).len()
    }

    /// The first cause counts.
    pub fn end(&self, cause: Failure) {
        self.ending.send_modify(|ending| {
            ending.get_or_insert(cause);
        });
    }

    pub fn cause(&self) -> Option<Failure> {
        (self.ending.borrow().clone()).filter(|cause| *cause != Failure::Stopped)
    }

    pub async fn ended(&self) -> Failure {
        // The sender is `self`, so the wait cannot fail.
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
        self.cause().unwrap_or(Failure::Stopped)
    }
}

pub struct Interceptor {
    shared: Arc<Shared>,
    frame_bytes_max: usize,
    intake: Option<Intake>,
    has_greeted: bool,
    /// The peer's channel and handle for the tapped link.
    link: Option<(u16, u32)>,
    serial: u64,
}

impl Interceptor {
    pub fn new(shared: Arc<Shared>, frame_bytes_max: u32, intake: Option<Intake>) -> Self {
        Self {
            shared,
            frame_bytes_max: frame_bytes_max as usize,
            intake,
            has_greeted: false,
            link: None,
            serial: 0,
        }
    }

    /// Moves the whole frames of `input` to `out`. Returns how many messages they bring or settle.
    pub fn pass(&mut self, input: &mut BytesMut, out: &mut Vec<u8>) -> Result<usize, Failure> {
        let mut messages = 0;
        while let Some(&[a, b, c, d, ..]) = input.first_chunk::<HEAD_BYTES>() {
            if !std::mem::replace(&mut self.has_greeted, true) {
                if !input.starts_with(PROTOCOL_HEADER) {
                    return Err(Failure::malformed("the greeting of another protocol"));
                }
                out.extend_from_slice(&input.split_to(HEAD_BYTES));
                continue;
            }
            let size_bytes = u32::from_be_bytes([a, b, c, d]) as usize;
            if !(HEAD_BYTES..=self.frame_bytes_max).contains(&size_bytes) {
                return Err(Failure::malformed("a frame whose size is not allowed"));
            }
            if input.len() < size_bytes {
                break;
            }
            messages += self.pass_frame(&input.split_to(size_bytes).freeze(), out)?;
        }
        Ok(messages)
    }

    fn pass_frame(&mut self, whole: &Bytes, out: &mut Vec<u8>) -> Result<usize, Failure> {
        let unreadable = || Failure::malformed("a frame that cannot be read");
        let (offset_bytes, kind) = (usize::from(whole[4]) * 4, whole[5]);
        let channel = u16::from_be_bytes([whole[6], whole[7]]);
        let mut rest = (whole.get(offset_bytes..))
            .filter(|_| kind == AMQP && offset_bytes >= HEAD_BYTES)
            .ok_or_else(unreadable)?;
        if rest.is_empty() {
            frame::put_head(out, AMQP, channel, 0);
            return Ok(0);
        }
        let halved;
        let mut body = Composite::take(&mut rest).ok_or_else(unreadable)?;
        let link_at = |index| frame::uint(body.field(index)).map(|handle| (channel, handle));
        let is_tapped = |index| self.link.is_some() && self.link == link_at(index);
        let mut messages = 0;
        match body.code {
            frame::TRANSFER if is_tapped(at::TRANSFER_HANDLE) => {
                return self.divert(body, channel, whole.slice_ref(rest), out);
            }
            // A reply to a request of the hooks, which is small.
            frame::TRANSFER => {
                let mut sections = rest;
                while !sections.is_empty() {
                    frame::take_value(&mut sections).ok_or_else(unreadable)?;
                }
                if frame::is_true(body.field(at::TRANSFER_MORE)) {
                    return Err(Failure::malformed("a reply of more than one frame"));
                }
            }
            frame::DISPOSITION => {
                let first = frame::uint(body.field(at::DISPOSITION_FIRST)).unwrap_or(0);
                let last = frame::uint(body.field(at::DISPOSITION_LAST)).unwrap_or(first);
                if last.saturating_sub(first) > RANGE_MAX {
                    return Err(Failure::malformed("an outcome for messages never sent"));
                }
                messages = last.saturating_sub(first) as usize + 1;
            }
            // The library would add the deliveries that it has queued to this count once more.
            frame::FLOW if is_tapped(at::FLOW_HANDLE) => {
                if let Some(count) = body.fields.get_mut(at::FLOW_DELIVERY_COUNT) {
                    *count = NULL;
                }
            }
            frame::ATTACH => {
                let name = frame::bytes(body.field(at::ATTACH_NAME)).unwrap_or_default();
                if let Some(intake) = &mut self.intake
                    && name.starts_with(
                        intake
                            .lasting_link
                            .as_deref()
                            .unwrap_or(TAPPED_LINK)
                            .as_bytes(),
                    )
                {
                    intake.discard();
                    lock(&self.shared.unclaimed).clear();
                    self.shared.is_detached.store(false, Ordering::Relaxed);
                    self.link = link_at(at::ATTACH_HANDLE);
                } else if is_tapped(at::ATTACH_HANDLE) {
                    self.link = None;
                }
            }
            frame::DETACH if is_tapped(at::DETACH_HANDLE) => {
                self.shared.is_detached.store(true, Ordering::Relaxed);
            }
            frame::END if self.link.is_some_and(|(tapped, _)| tapped == channel) => {
                self.shared.is_detached.store(true, Ordering::Relaxed);
            }
            frame::OPEN => {
                self.meet(&body)?;
                // The library sends a heartbeat only as the peer's time runs out.
                if let Some(idle_ms) = frame::uint(body.field(at::OPEN_IDLE_TIME_OUT)) {
                    let [a, b, c, d] = idle_ms.div_ceil(2).to_be_bytes();
                    halved = [0x70, a, b, c, d];
                    body.fields[at::OPEN_IDLE_TIME_OUT] = &halved;
                }
            }
            frame::CLOSE => self.shared.end(Failure::Closed(condition(body.field(0)))),
            _ => {}
        }
        if matches!(body.code, frame::OPEN | frame::FLOW) {
            body.put_frame(out, AMQP, channel, &[]);
        } else {
            frame::put_head(out, AMQP, channel, whole.len() - offset_bytes);
            out.extend_from_slice(&whole[offset_bytes..]);
        }
        Ok(messages)
    }

    fn meet(&self, open: &Composite<'_>) -> Result<(), Failure> {
        let number = |index| frame::uint(open.field(index));
        if number(at::OPEN_MAX_FRAME_SIZE).is_some_and(|size| size < FRAME_BYTES_MIN) {
            return Err(Failure::malformed("a frame limit below the standard's"));
        }
        let properties = open.field(at::OPEN_PROPERTIES);
        let is_rabbitmq = memchr::memmem::find(properties, b"RabbitMQ").is_some();
        let version = text_after(properties, b"version").unwrap_or_default();
        let peer = Peer {
            sessions_max: number(at::OPEN_CHANNEL_MAX).unwrap_or(u16::MAX.into()) as usize + 1,
            is_rabbitmq,
            is_rabbitmq_3: is_rabbitmq && version.starts_with(b"3."),
        };
        (self.shared.peer.set(peer)).map_err(|_| Failure::malformed("a second `open`"))
    }

    /// Each frame still reaches the library, since the session's window counts frames.
    fn divert(
        &mut self,
        mut transfer: Composite<'_>,
        channel: u16,
        piece: Bytes,
        out: &mut Vec<u8>,
    ) -> Result<usize, Failure> {
        let intake = self.intake.as_mut().ok_or(Failure::Stopped)?;
        if frame::is_true(transfer.field(at::TRANSFER_ABORTED)) {
            // It goes on as a delivery without a payload, or the library would miscount its credit.
            transfer.fields.truncate(at::TRANSFER_MORE);
            intake.discard();
        } else if frame::is_true(transfer.field(at::TRANSFER_MORE)) {
            intake.append(&piece)?;
            transfer.put_frame(out, AMQP, channel, &[]);
            return Ok(0);
        } else {
            let payload = intake.finish(piece)?;
            lock(&self.shared.unclaimed).push_back((self.serial, payload));
        }
        let mut stand_in = [0, 0x53, frame::VALUE, 0x80, 0, 0, 0, 0, 0, 0, 0, 0];
        stand_in[4..].copy_from_slice(&self.serial.to_be_bytes());
        transfer.put_frame(out, AMQP, channel, &stand_in);
        self.serial += 1;
        Ok(1)
    }
}

/// The text that follows `key` in an encoded map.
fn text_after<'a>(map: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut rest = &map[memchr::memmem::find(map, key)? + key.len()..];
    frame::bytes(frame::take_value(&mut rest)?)
}

fn condition(mut error: &[u8]) -> Option<Condition> {
    let error = Composite::take(&mut error)?;
    let text =
        |index| String::from_utf8_lossy(frame::bytes(error.field(index)).unwrap_or_default());
    Some(Condition::new(&text(0), &text(1)))
}
