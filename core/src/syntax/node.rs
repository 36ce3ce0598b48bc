//! A parsed YAML tree that remembers where each value stood and how it was written.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A place in a file, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// 0 for the file that was named, and from 1 on for those that it includes.
    pub file: u16,
    /// The line.
    pub line: u32,
    /// The column, in characters.
    pub column: u32,
}

impl Position {
    /// A place in the file that was named.
    pub fn new(line: u32, column: u32) -> Self {
        Self {
            file: 0,
            line,
            column,
        }
    }
}

/// A YAML value.
#[derive(Clone, Debug)]
pub struct Node {
    /// Where it starts.
    pub position: Position,
    /// What it is.
    pub content: Content,
}

/// What a [`Node`] is.
#[derive(Clone, Debug)]
pub enum Content {
    /// A single value.
    Scalar(Scalar),
    /// A list.
    List(Vec<Node>),
    /// Keys, which are scalars, and their values, in the order of the file.
    Map(Vec<(Node, Node)>),
}

/// A single value. It stays text until its reader says what it should be, so `007` keeps its zeros.
#[derive(Clone, Debug, Default)]
pub struct Scalar {
    /// The text, with variables expanded.
    pub text: String,
    /// Whether it had quotes or the like, which make it a string whatever it looks like.
    pub quoted: bool,
    /// The text before expansion, if it had variables. Messages show this, as they may be secrets.
    pub written: Option<String>,
    /// How much of the text stands in the file as it is, before any escape or line break.
    pub(crate) verbatim_bytes: u32,
    /// Whether a quote stands before the text.
    pub(crate) opens_with_quote: bool,
}

impl Node {
    /// The scalar, if it is one.
    pub fn scalar(&self) -> Option<&Scalar> {
        match &self.content {
            Content::Scalar(scalar) => Some(scalar),
            _ => None,
        }
    }

    /// The place in the file of this offset into a scalar's text, if that can be told.
    pub(super) fn position_within(&self, offset_bytes: usize) -> Option<Position> {
        let scalar = (self.scalar())
            .filter(|scalar| scalar.written.is_none() && scalar.verbatim_bytes > 0)?;
        let verbatim = scalar.text.get(..scalar.verbatim_bytes as usize)?;
        let before = verbatim.get(..offset_bytes)?.chars().count() as u32;
        Some(Position {
            column: self.position.column + u32::from(scalar.opens_with_quote) + before,
            ..self.position
        })
    }

    /// Marks all of it as part of an included file.
    pub(super) fn move_to_file(&mut self, file: u16) {
        self.position.file = file;
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|item| item.move_to_file(file)),
            Content::Map(entries) => {
                for (key, value) in entries {
                    key.move_to_file(file);
                    value.move_to_file(file);
                }
            }
        }
    }

    fn digest(&self) -> u64 {
        match &self.content {
            Content::Scalar(scalar) => hash((&scalar.text, self.is_null())),
            Content::List(items) => hash(items.iter().map(Self::digest).collect::<Vec<_>>()),
            Content::Map(entries) => Self::digest_entries(entries),
        }
    }

    pub(crate) fn digest_entries(entries: &[(Self, Self)]) -> u64 {
        let hashes = entries
            .iter()
            .map(|(key, value)| hash((key.digest(), value.digest())));
        hashes.fold(0, u64::wrapping_add)
    }

    /// Whether it is YAML's null: nothing, `~` or `null`.
    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(|scalar| {
            let written = scalar.written.as_deref().unwrap_or(&scalar.text);
            !scalar.quoted && matches!(written, "" | "~" | "null" | "Null" | "NULL")
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
