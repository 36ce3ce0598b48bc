//! Building the tree from the parser's events, within bounds on its depth and its memory.

use std::collections::hash_map::{Entry, HashMap};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::text::Cursor;
use super::{FILE_BYTES_MAX, Fatal, Lookup, syntax, variables};
use crate::syntax::{Content, Node, Position, Report, Scalar, Severity};

/// Bounds the recursion here and in every reader of the tree.
const DEPTH_MAX: usize = 128;
/// Bounds the tree, with the copies that aliases make and the values of variables.
const TREE_BYTES_MAX: usize = 256 << 20;
/// A node with the least allocation for its text.
const NODE_BYTES: usize = size_of::<Node>() + 32;
/// About as many nodes as the tree has room for.
const ITEMS_MAX: usize = 2_000_000;

/// An anchored node, and what an alias of it adds to the tree.
struct Anchored {
    node: Node,
    size_bytes: usize,
    height: usize,
}

struct Builder<'a> {
    text: &'a str,
    cursor: Cursor<'a>,
    parser: Parser<'a, StrInput<'a>>,
    report: &'a Report,
    variable: Option<Lookup<'a>>,
    anchors: HashMap<usize, Anchored>,
    size_bytes: usize,
}

/// Variables are expanded in values only.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    Value,
}

type Located<'a> = (Event<'a>, Position);

pub(super) fn build(
    text: &str,
    report: &Report,
    variable: Option<Lookup<'_>>,
) -> Result<Node, Fatal> {
    // The parser reads a whole `[...]` or `{...}` ahead, at 200 bytes an item, before it gives
    // out the first. So items that could never fit in the tree are refused unread.
    let commas = text.bytes().filter(|byte| *byte == b',').count();
    if commas > ITEMS_MAX {
        let message = format!(
            "the config has {commas} commas, and the limit is {ITEMS_MAX}; check that it is the right file"
        );
        return Err(Fatal(Position::new(1, 1), message));
    }
    let mut builder = Builder {
        text,
        cursor: Cursor::new(text),
        parser: Parser::new_from_str(text),
        report,
        variable,
        anchors: HashMap::new(),
        size_bytes: 0,
    };
    let mut root = None;
    while let Some(event) = builder.next_before(&Event::StreamEnd)? {
        if let (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) = event {
            continue;
        }
        let node = builder.node(event, Role::Value, 0)?;
        if node.is_null() {
            continue;
        }
        if root.is_some() {
            let message = "a second YAML document starts here; a config is one, so remove the `---` above and join the sections";
            return Err(Fatal(node.position, message.into()));
        }
        root = Some(node);
    }
    Ok(root.unwrap_or(Node {
        position: Position::new(1, 1),
        content: Content::Map(Vec::new()),
    }))
}

impl<'a> Builder<'a> {
    /// The next event, unless it is `end`.
    fn next_before(&mut self, end: &Event<'_>) -> Result<Option<Located<'a>>, Fatal> {
        match self.parser.next_event() {
            Some(Ok((event, span))) if event != *end => {
                Ok(Some((event, syntax::position(&span.start))))
            }
            Some(Err(error)) => Err(syntax::explain(&error, self.text)),
            _ => Ok(None),
        }
    }

    fn node(&mut self, event: Located<'a>, role: Role, depth: usize) -> Result<Node, Fatal> {
        let (event, position) = event;
        self.grow(NODE_BYTES, depth, position)?;
        let (content, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, depth, position),
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == ScalarStyle::Plain;
                if anchor != 0 && is_plain && text.is_empty() {
                    let message =
                        "this anchor has no value; put the value in quotes if its `&` is text";
                    self.report.condemn(position, message.into());
                }
                let opens_with_quote =
                    matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
                let start = Position {
                    column: position.column + u32::from(opens_with_quote),
                    ..position
                };
                let scalar = Scalar {
                    verbatim_bytes: self.cursor.verbatim_bytes(start, &text) as u32,
                    opens_with_quote,
                    text: text.into_owned(),
                    quoted: self
                        .tag_makes_text(tag.as_deref(), position)
                        .unwrap_or(!is_plain),
                    written: None,
                };
                (self.scalar(scalar, role, position)?, anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                self.tag_makes_text(tag.as_deref(), position);
                let mut items = Vec::new();
                while let Some(event) = self.next_before(&Event::SequenceEnd)? {
                    items.push(self.node(event, Role::Value, depth + 1)?);
                }
                items.shrink_to_fit();
                (Content::List(items), anchor)
            }
            Event::MappingStart(anchor, tag) => {
                self.tag_makes_text(tag.as_deref(), position);
                (self.map(depth)?, anchor)
            }
            _ => return Err(Fatal(position, "invalid YAML: a value is missing".into())),
        };
        let node = Node { position, content };
        if anchor != 0 {
            let (size_bytes, height) = measure(&node);
            self.grow(size_bytes, depth, position)?;
            let anchored = Anchored {
                node: node.clone(),
                size_bytes,
                height,
            };
            self.anchors.insert(anchor, anchored);
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, depth: usize, position: Position) -> Result<Node, Fatal> {
        let Some(anchored) = self.anchors.get(&anchor) else {
            let message = "this alias is inside the value that it names; move it out";
            return Err(Fatal(position, message.into()));
        };
        self.grow(anchored.size_bytes, depth + anchored.height, position)?;
        Ok(self.anchors[&anchor].node.clone())
    }

    fn scalar(&mut self, mut scalar: Scalar, role: Role, at: Position) -> Result<Content, Fatal> {
        if let Some(variable) = self.variable
            && role == Role::Value
            && scalar.text.contains("${")
        {
            let (text, problems) = variables::expand(&scalar.text, variable, self.report);
            if text.len() > FILE_BYTES_MAX {
                let message = "with its variables this value exceeds 16 MiB; shorten them";
                return Err(Fatal(at, message.into()));
            }
            for problem in problems {
                self.report.condemn(at, problem);
            }
            scalar.written = Some(std::mem::replace(&mut scalar.text, text));
        }
        self.grow(text_bytes(&scalar), 0, at)?;
        Ok(Content::Scalar(scalar))
    }

    fn map(&mut self, depth: usize) -> Result<Content, Fatal> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut lines_by_key = HashMap::new();
        while let Some(event) = self.next_before(&Event::MappingEnd)? {
            let position = event.1;
            let key = self.node(event, Role::Key, depth + 1)?;
            let Some(event) = self.next_before(&Event::MappingEnd)? else {
                break;
            };
            let value = self.node(event, Role::Value, depth + 1)?;
            let Some(name) = key.scalar() else {
                let message =
                    "a key must be a single value; put it in quotes if it holds `{` or `[`";
                self.report.condemn(position, message.into());
                continue;
            };
            match lines_by_key.entry(name.text.clone()) {
                Entry::Occupied(first) => self.repeated_key(first.key(), *first.get(), position),
                Entry::Vacant(slot) => {
                    slot.insert(position.line);
                    if name.text == "<<" && !name.quoted {
                        merged = self.entries_to_merge(value, position);
                    } else {
                        entries.push((key, value));
                    }
                }
            }
        }
        // The map's own keys win, and then the earliest of the merged ones.
        entries.extend(merged.into_iter().filter(|(key, _)| {
            key.scalar()
                .is_some_and(|name| lines_by_key.insert(name.text.clone(), 0).is_none())
        }));
        entries.shrink_to_fit();
        Ok(Content::Map(entries))
    }

    fn repeated_key(&self, name: &str, first_line: u32, position: Position) {
        let fix = match name {
            "<<" => "merge several maps with `<<: [*a, *b]`",
            _ => "keep one of the two",
        };
        let name = crate::syntax::report::excerpt(name);
        let message = format!("the key `{name}` is already on line {first_line}; {fix}");
        self.report.add(Severity::Error, position, message);
    }

    fn entries_to_merge(&self, value: Node, position: Position) -> Vec<(Node, Node)> {
        let maps = match value.content {
            Content::List(items) => items,
            _ => vec![value],
        };
        let mut merged = Vec::new();
        for map in maps {
            if let Content::Map(entries) = map.content {
                merged.extend(entries);
            } else {
                let message = "`<<` takes a map or a list of maps, as in `<<: *defaults`";
                self.report.add(Severity::Error, position, message.into());
            }
        }
        merged
    }

    /// Whether a tag makes a scalar text, or `None` if there is no known tag.
    fn tag_makes_text(&self, tag: Option<&Tag>, position: Position) -> Option<bool> {
        let tag = tag?;
        match (tag.is_yaml_core_schema(), tag.suffix.as_str()) {
            (true, "str") | (false, "!") => Some(true),
            (true, "int" | "float" | "bool" | "null" | "map" | "seq" | "merge") => Some(false),
            _ => {
                // What looks like a tag may be a password, so it is not shown.
                let message = "this YAML tag is not supported; remove it, or put the value in quotes if its `!` is text";
                self.report.condemn(position, message.into());
                None
            }
        }
    }

    fn grow(&mut self, size_bytes: usize, depth: usize, position: Position) -> Result<(), Fatal> {
        self.size_bytes += size_bytes;
        let message = if depth > DEPTH_MAX {
            format!("the config nests deeper than the limit of {DEPTH_MAX} levels; flatten it")
        } else if self.size_bytes > TREE_BYTES_MAX {
            format!(
                "with its aliases and variables expanded, the config exceeds the limit of {} MiB in memory; repeat less",
                TREE_BYTES_MAX >> 20
            )
        } else {
            return Ok(());
        };
        Err(Fatal(position, message))
    }
}

fn text_bytes(scalar: &Scalar) -> usize {
    scalar.text.len() + scalar.written.as_ref().map_or(0, String::len)
}

/// The bytes that a copy of `node` takes, and the number of levels below it.
fn measure(node: &Node) -> (usize, usize) {
    let add = |(size_bytes, height): (usize, usize), child: &Node| {
        let (child_bytes, child_height) = measure(child);
        (size_bytes + child_bytes, height.max(child_height + 1))
    };
    match &node.content {
        Content::Scalar(scalar) => (NODE_BYTES + text_bytes(scalar), 0),
        Content::List(items) => items.iter().fold((NODE_BYTES, 0), add),
        Content::Map(entries) => entries
            .iter()
            .flat_map(|(key, value)| [key, value])
            .fold((NODE_BYTES, 0), add),
    }
}
