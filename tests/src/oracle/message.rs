//! Messages, of which every byte follows from the id.

use fastrand::Rng;

use super::stream::{Binding, Kind};
use super::{Oracle, Stream};

const SITES: [&str; 3] = ["lyon", "osaka", "austin"];
/// One payload in this many is large.
const LARGE_EVERY: u32 = 50;

/// A message of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// It rises in the order of publication within a stream.
    pub id: u64,
    /// The position of its stream.
    pub stream: usize,
    /// Its shard key within that stream.
    pub key: u32,
    /// Its fate.
    pub kind: Kind,
    site: &'static str,
    padding_bytes: usize,
    /// The messages that are published as one in its place, of which it is the last. Empty unless its stream is batched.
    pub batch: Vec<Self>,
}

impl Message {
    pub(super) fn of(id: u64, stream: &Stream) -> Self {
        let mut chance = Rng::with_seed(id);
        let kind = match chance.u32(..1000) {
            roll if roll < stream.broken_per_mille => Kind::Broken,
            800..950 => Kind::Alert,
            950.. => Kind::Noise,
            _ => Kind::Reading,
        };
        let padding_bytes_max = match chance.u32(..LARGE_EVERY) {
            0 => stream.large_bytes_max,
            _ => 200,
        };
        Self {
            id,
            stream: Oracle::place(id).0,
            key: chance.u32(..stream.keys),
            kind,
            site: SITES[chance.usize(..if stream.has_one_site { 1 } else { SITES.len() })],
            padding_bytes: chance.usize(..=padding_bytes_max),
            batch: Vec::new(),
        }
    }

    pub(super) fn id_in(payload: &[u8]) -> Option<u64> {
        let rest = payload.strip_prefix(b"{\"id\":")?;
        let digits = rest.split(|byte| *byte == b',').next()?;
        str::from_utf8(digits).ok()?.parse().ok()
    }

    /// The id of the message whose payload starts near the start of `packet`.
    pub fn id_within(packet: &[u8]) -> Option<u64> {
        (0..packet.len().min(256)).find_map(|start| Self::id_in(&packet[start..]))
    }

    /// Its MQTT topic or routing key: `in/STREAM/KEY`.
    pub fn source(&self) -> String {
        format!("in/{}/{}", self.stream, self.key)
    }

    /// Its headers, sorted.
    pub fn headers(&self) -> Vec<(String, String)> {
        let mut headers = vec![("key".into(), self.key.to_string())];
        headers.extend((self.kind == Kind::Noise).then(|| ("noise".into(), "yes".into())));
        headers.extend((self.kind != Kind::Broken).then(|| ("site".into(), self.site.into())));
        headers
    }

    /// Its JSON.
    pub fn payload(&self) -> Vec<u8> {
        let (id, key) = (self.id, self.key);
        let level = if self.kind == Kind::Alert { 95 } else { 20 };
        let word = format!("{:016x}", Rng::with_seed(!id).u64(..));
        let padding = &word.repeat(self.padding_bytes / word.len() + 1)[..self.padding_bytes];
        format!(r#"{{"id":{id},"key":{key},"level":{level},"padding":"{padding}"}}"#).into_bytes()
    }

    /// The headers and the payload that its source sends.
    pub fn as_published(&self) -> (Vec<(String, String)>, Vec<u8>) {
        if self.batch.is_empty() {
            return (self.headers(), self.payload());
        }
        let elements = self.batch.iter().map(|message| {
            let (headers, body) = (
                serde_json::Value::from_iter(message.headers()),
                message.payload(),
            );
            format!(
                r#"{{"headers":{headers},"body":{}}}"#,
                String::from_utf8_lossy(&body)
            )
        });
        (
            Vec::new(),
            format!("[{}]", Vec::from_iter(elements).join(",")).into_bytes(),
        )
    }

    /// The payload of the message in an element of a batch.
    pub(super) fn unwrap(element: &[u8]) -> Option<&[u8]> {
        let (_, body) = str::from_utf8(element).ok()?.split_once(r#""body":"#)?;
        Some(body.strip_suffix('}')?.as_bytes())
    }

    /// Its address at `binding` without the edition, unless it can have none.
    pub(super) fn address_stem(&self, binding: Binding) -> Option<String> {
        (self.kind != Kind::Broken)
            .then(|| format!("out/{}/{}/{}", binding.id(self.stream), self.site, self.key))
    }
}
