//! Writing JSON text.

use simd_json::{Node, StaticNode};
use smallvec::SmallVec;

/// Appends `text` as a JSON string.
pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    write(text, out);
}

/// An array or an object whose end has not been written.
struct Open {
    is_object: bool,
    /// Keys count as items.
    items: usize,
    items_written: usize,
}

/// Appends the value that `nodes` make up. Nesting costs no stack, as config can raise its limit.
pub(super) fn write_nodes(nodes: &[Node<'_>], out: &mut Vec<u8>) {
    let mut open = SmallVec::<[Open; 8]>::new();
    for node in nodes {
        if let Some(parent) = open.last_mut() {
            match parent.items_written {
                0 => {}
                written if parent.is_object && written % 2 == 1 => out.push(b':'),
                _ => out.push(b','),
            }
            parent.items_written += 1;
        }
        match *node {
            Node::String(text) => write(text, out),
            Node::Static(StaticNode::Null) => write((), out),
            Node::Static(StaticNode::Bool(flag)) => write(flag, out),
            Node::Static(StaticNode::I64(number)) => write(number, out),
            Node::Static(StaticNode::U64(number)) => write(number, out),
            Node::Static(StaticNode::F64(number)) => write(number, out),
            Node::Array { len, .. } => {
                out.push(b'[');
                open.push(Open {
                    is_object: false,
                    items: len,
                    items_written: 0,
                });
            }
            Node::Object { len, .. } => {
                out.push(b'{');
                open.push(Open {
                    is_object: true,
                    items: 2 * len,
                    items_written: 0,
                });
            }
        }
        while let Some(last) = open.last().filter(|last| last.items_written == last.items) {
            out.push(if last.is_object { b'}' } else { b']' });
            open.pop();
        }
    }
}

fn write(scalar: impl serde::Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, &scalar).expect("a Vec takes every scalar");
}
