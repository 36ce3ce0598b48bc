//! The CONNECT that a session's options make.

use super::codec::{Dialect, kind, properties, put_field, put_packet};
use super::options::SessionOptions;

/// Appends a CONNECT. It announces no Maximum Packet Size, over which a broker would discard.
pub fn put_connect(out: &mut Vec<u8>, options: &SessionOptions, dialect: Dialect) {
    let will_flags = (options.will.as_ref()).map_or(0, |will| {
        0x04 | (will.qos as u8) << 3 | u8::from(will.retain) << 5
    });
    let flags = u8::from(options.session_expiry_s == 0) << 1
        | will_flags
        | u8::from(options.password.is_some()) << 6
        | u8::from(options.username.is_some()) << 7;
    let mut body = Vec::new();
    put_field(&mut body, b"MQTT");
    body.extend([dialect as u8, flags]);
    body.extend(options.keep_alive_s.to_be_bytes());
    if dialect == Dialect::V5 {
        body.extend([8, properties::SESSION_EXPIRY]);
        body.extend(options.session_expiry_s.to_be_bytes());
        body.push(properties::RECEIVE_MAXIMUM);
        body.extend(options.receive_maximum.to_be_bytes());
    }
    put_field(&mut body, options.client_id.as_bytes());
    if let Some(will) = &options.will {
        if dialect == Dialect::V5 {
            body.push(0);
        }
        put_field(&mut body, will.topic.as_bytes());
        put_field(&mut body, will.payload.as_bytes());
    }
    for credential in [&options.username, &options.password].into_iter().flatten() {
        put_field(&mut body, credential.as_bytes());
    }
    put_packet(out, kind::CONNECT, &body);
}
