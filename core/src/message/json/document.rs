//! A payload that is parsed when the first path is looked up, and never again.
//!
//! simd-json decodes strings in place, so it works on a copy. A [`Document`] therefore borrows its
//! [`Buffers`] and not the message, whose headers may change between lookups.

use std::mem;

use simd_json::{ErrorType, Node, StaticNode, Tape};

use super::path::{Path, Step};
use super::{plain, text, wide_numbers, without_bom};
use crate::message::Value;

/// The largest payload whose buffers are kept. A tape can be a dozen times the size of its text.
pub(super) const KEPT_PAYLOAD_BYTES_MAX: usize = 256 << 10;

/// Bounds what is wasted on a payload that turns out not to be plain.
const PLAIN_BYTES_MAX: usize = 64 << 10;

/// The memory that parsing reuses from one message to the next.
#[derive(Default)]
pub(crate) struct Buffers {
    /// With the depth limit that it was made for.
    parser: Option<(usize, simd_json::Buffers)>,
    pub(super) copy: Vec<u8>,
    plain_copy: Vec<u8>,
    quoted_copy: Vec<u8>,
    nodes: Vec<Node<'static>>,
    nested_text: Vec<u8>,
}

impl Buffers {
    /// Gives back the memory that an unusually large payload took.
    #[inline]
    pub fn trim(&mut self) {
        if self.copy.len().max(self.nested_text.len()) > KEPT_PAYLOAD_BYTES_MAX {
            *self = Self::default();
        }
    }
}

/// Why a payload has no values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    NotJson,
    TooDeep,
}

/// The JSON of one payload. Every call must be given that same payload.
pub(crate) struct Document<'a> {
    depth_max: usize,
    /// Taken by the first lookup.
    buffers: Option<&'a mut Buffers>,
    parsed: Option<Parsed<'a>>,
}

struct Parsed<'a> {
    tape: Tape<'a>,
    flaw: Option<Flaw>,
    /// Where the tape's memory goes back to.
    nodes: &'a mut Vec<Node<'static>>,
    nested_text: &'a mut Vec<u8>,
}

impl<'a> Document<'a> {
    #[inline]
    pub fn new(buffers: &'a mut Buffers, depth_max: usize) -> Self {
        Self {
            depth_max,
            buffers: Some(buffers),
            parsed: None,
        }
    }

    /// The value at `path`. An array or an object is written out as compact JSON.
    pub fn get(&mut self, payload: &[u8], path: &Path) -> Option<Value<'_>> {
        let parsed = self.parsed(payload)?;
        let nodes = find(&parsed.tape.0, path)?;
        Some(match *nodes.first()? {
            Node::String(text) => text.into(),
            Node::Static(StaticNode::Null) => Value::Null,
            Node::Static(StaticNode::Bool(flag)) => flag.into(),
            Node::Static(StaticNode::I64(number)) => number.into(),
            Node::Static(StaticNode::U64(number)) => number.into(),
            Node::Static(StaticNode::F64(number)) => number.into(),
            Node::Array { .. } | Node::Object { .. } => {
                parsed.nested_text.clear();
                text::write_nodes(nodes, parsed.nested_text);
                Value::Json(parsed.nested_text)
            }
        })
    }

    /// Whether there is a value at `path`.
    pub fn has(&mut self, payload: &[u8], path: &Path) -> bool {
        self.parsed(payload)
            .is_some_and(|parsed| find(&parsed.tape.0, path).is_some())
    }

    /// Whether the payload is JSON within the depth limit.
    pub fn is_sound(&mut self, payload: &[u8]) -> bool {
        self.parsed(payload).is_some()
    }

    /// What is wrong with the payload, if a lookup has had it parsed.
    #[inline]
    pub fn flaw(&self) -> Option<Flaw> {
        self.parsed.as_ref()?.flaw
    }

    #[inline]
    fn parsed(&mut self, payload: &[u8]) -> Option<&mut Parsed<'a>> {
        if let Some(buffers) = self.buffers.take() {
            self.parsed = Some(Parsed::new(without_bom(payload), buffers, self.depth_max));
        }
        self.parsed.as_mut().filter(|parsed| parsed.flaw.is_none())
    }
}

impl<'a> Parsed<'a> {
    fn new(json: &[u8], buffers: &'a mut Buffers, depth_max: usize) -> Self {
        let Buffers {
            parser,
            copy,
            plain_copy,
            quoted_copy,
            nodes,
            nested_text,
        } = buffers;
        let mut tape = Tape(mem::take(nodes));
        if json.len() <= PLAIN_BYTES_MAX {
            plain_copy.clear();
            plain_copy.extend_from_slice(json);
            if plain::fill_tape(plain_copy, depth_max, &mut tape.0) {
                return Self {
                    tape,
                    flaw: None,
                    nodes,
                    nested_text,
                };
            }
            tape.0.clear();
        }
        parser.take_if(|(depth, _)| *depth != depth_max);
        let (_, parser) = parser.get_or_insert_with(|| {
            (
                depth_max,
                simd_json::Buffers::with_max_depth(json.len(), depth_max),
            )
        });
        copy.clear();
        copy.extend_from_slice(json);
        let mut result = simd_json::fill_tape(copy, parser, &mut tape);
        let blames_a_number = result.as_ref().is_err_and(|error| {
            matches!(
                error.error(),
                ErrorType::InvalidNumber | ErrorType::InvalidExponent
            )
        });
        if blames_a_number && wide_numbers::quote(json, quoted_copy) {
            result = simd_json::fill_tape(quoted_copy, parser, &mut tape);
        }
        let flaw = result.err().map(|error| match error.error() {
            ErrorType::DepthLimitExceeded => Flaw::TooDeep,
            _ => Flaw::NotJson,
        });
        Self {
            tape,
            flaw,
            nodes,
            nested_text,
        }
    }
}

impl Drop for Parsed<'_> {
    fn drop(&mut self) {
        *self.nodes = Tape(mem::take(&mut self.tape.0)).reset().0;
    }
}

/// The nodes of the value at `path`. On a tape, a container is followed by all that it holds.
fn find<'t, 'a>(mut nodes: &'t [Node<'a>], path: &Path) -> Option<&'t [Node<'a>]> {
    for step in &path.steps {
        let (container, mut rest) = nodes.split_first()?;
        nodes = match (step, *container) {
            (Step::Name(name), Node::Object { .. }) => {
                // No early exit, because the last of duplicate keys wins.
                let mut found = None;
                while let Some(key) = rest.split_off_first() {
                    let value = next_value(&mut rest)?;
                    if matches!(key, Node::String(key) if *key == &**name) {
                        found = Some(value);
                    }
                }
                found?
            }
            (&Step::Index(index), Node::Array { len, .. }) => {
                let from_start = if index < 0 { index + len as i64 } else { index };
                std::iter::from_fn(|| next_value(&mut rest)).nth(from_start.try_into().ok()?)?
            }
            _ => return None,
        };
    }
    Some(nodes)
}

#[inline]
fn next_value<'t, 'a>(nodes: &mut &'t [Node<'a>]) -> Option<&'t [Node<'a>]> {
    let inner = match nodes.first()? {
        Node::Array { count, .. } | Node::Object { count, .. } => *count,
        _ => 0,
    };
    nodes.split_off(..=inner)
}
