//! What needs no broker. The end-to-end tests run the rest against RabbitMQ.

mod config;
mod mapping;
mod protocol;

use super::client::{Content, Event, Inbox};
use super::wire::{
    BODY, CHANNEL, CONTENT_CLASS, DELIVER, HEADER, METHOD, put_frame, put_short_string,
};
use crate::net::buffer::ReceiveBuffer;

/// The frames of a delivery with the tag 7, its body in pieces of `piece_bytes`.
fn delivery(properties: &[u8], body: &[u8], piece_bytes: usize) -> Vec<u8> {
    let mut out = Vec::new();
    put_frame(&mut out, METHOD, CHANNEL, |out| {
        out.extend(DELIVER);
        put_short_string(out, b"consumer");
        out.extend(7_u64.to_be_bytes());
        out.push(0);
        put_short_string(out, b"exchange");
        put_short_string(out, b"order.created");
    });
    put_frame(&mut out, HEADER, CHANNEL, |out| {
        out.extend(CONTENT_CLASS);
        out.extend((body.len() as u64).to_be_bytes());
        out.extend(properties);
    });
    for piece in body.chunks(piece_bytes) {
        put_frame(&mut out, BODY, CHANNEL, |out| out.extend(piece));
    }
    out
}

/// The messages in `bytes`, when they are read `read_bytes` at a time.
fn contents(bytes: &[u8], read_bytes: usize, message_bytes_max: usize) -> Vec<Content> {
    let mut inbox = Inbox::new(message_bytes_max, &std::env::temp_dir());
    let (mut input, mut contents) = (ReceiveBuffer::default(), Vec::new());
    for read in bytes.chunks(read_bytes) {
        input.extend(read);
        while let Some(Event::Content(content)) = inbox.next_event(&mut input).unwrap() {
            contents.push(content);
        }
    }
    assert!(input.bytes().is_empty());
    contents
}
