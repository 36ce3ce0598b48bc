//! A list of entries with ids, and the references to them.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::bridges::Kind;
use crate::syntax::report::excerpt;
use crate::syntax::{Content, Key, Section, Setting, closest};

const ID_BYTES_MAX: usize = 128;
/// A suggestion compares with every id. The bound keeps loading linear in the size of the file.
const COMPARISONS_MAX: usize = 1_000_000;

/// The entries of one section, such as `senders`.
pub(super) struct Catalog<'a, T> {
    /// What one entry is called.
    kind: &'static str,
    pub entries: Vec<Entry<'a, T>>,
    positions_by_id: HashMap<&'a str, usize>,
    /// Whether every id is known. If not, a reference may be right although it leads nowhere.
    is_complete: bool,
    comparisons: Cell<usize>,
}

pub(super) struct Entry<'a, T> {
    /// Empty if the entry has none, or one that is taken.
    pub id: &'a str,
    pub section: Section<'a>,
    pub value: T,
    /// Whether a route depends on it.
    pub is_used: Cell<bool>,
}

/// Where a reference leads.
pub(super) enum Referent {
    Found(usize),
    /// It was reported, and this entry was probably meant.
    Likely(usize),
    Unknown,
}

impl Referent {
    pub fn found(self) -> Option<usize> {
        match self {
            Self::Found(position) => Some(position),
            _ => None,
        }
    }
}

impl<'a, T> Catalog<'a, T> {
    /// Reads the section that is the plural of `kind`. `read` gets each entry with its keys checked.
    pub fn read(
        root: &Section<'a>,
        kind: &'static str,
        keys: &[Key],
        mut read: impl FnMut(&Section<'a>) -> T,
    ) -> Self {
        let name = format!("{kind}s");
        let is_list = |list: Setting<'_>| matches!(list.node.content, Content::List(_));
        let mut catalog = Self {
            kind,
            entries: Vec::new(),
            positions_by_id: HashMap::new(),
            is_complete: root.get(&name).map_or(!root.is_misspelt(&name), is_list),
            comparisons: Cell::new(0),
        };
        for (position, item) in root.list(&name).into_iter().enumerate() {
            if !matches!(item.node.content, Content::Map(_)) {
                item.error(format!(
                    "each entry of `{name}` must be a map, as in `- id: my-{kind}`"
                ));
                catalog.is_complete = false;
                continue;
            }
            let section = item.section();
            let owner = match section.get("id").and_then(|id| id.node.scalar()) {
                Some(id) if let Some(side) = side_of(&id.text) => side,
                Some(id) => format!(
                    "{kind} \"{}\"",
                    excerpt(id.written.as_ref().unwrap_or(&id.text))
                ),
                None => format!("{kind} number {}", position + 1),
            };
            let section = section.named(&owner);
            section.check_keys(keys);
            let id = catalog.register(&section).unwrap_or_default();
            catalog.entries.push(Entry {
                id,
                value: read(&section),
                section,
                is_used: Cell::new(false),
            });
        }
        catalog
    }

    /// Follows a reference, and reports it if it leads nowhere.
    pub fn resolve(&self, reference: &Setting<'_>) -> Referent {
        let Some(id) = reference.text() else {
            return Referent::Unknown;
        };
        if let Some(position) = self.positions_by_id.get(id) {
            return Referent::Found(*position);
        }
        if !self.is_complete {
            return Referent::Unknown;
        }
        self.comparisons
            .set(self.comparisons.get() + self.entries.len());
        let ids = || {
            self.entries
                .iter()
                .map(|entry| entry.id)
                .filter(|id| !id.is_empty())
        };
        let likely = (self.comparisons.get() <= COMPARISONS_MAX)
            .then(|| closest(id, ids()))
            .flatten();
        let kind = self.kind;
        let fix = match (likely, self.entries.len()) {
            (Some(likely), _) => format!("did you mean \"{}\"?", excerpt(likely)),
            (None, 1..=8) => {
                let ids: Vec<_> = ids().map(excerpt).collect();
                format!("add it under `{kind}s`, or name one of {}", ids.join(", "))
            }
            (None, _) => format!("add it under `{kind}s`"),
        };
        reference.error(format!("there is no {kind} {}; {fix}", reference.shown()));
        likely.map_or(Referent::Unknown, |id| {
            Referent::Likely(self.positions_by_id[id])
        })
    }

    /// Follows the reference under `key`, which `section` must have.
    pub fn require(&self, section: &Section<'_>, key: &str) -> Option<usize> {
        let example = match self.entries.first() {
            Some(entry) if !entry.id.is_empty() => excerpt(entry.id),
            _ => format!("my-{}", self.kind),
        };
        self.resolve(&section.require(key, &example)?).found()
    }

    /// Records that a route depends on an entry.
    pub fn mark_used(&self, position: usize) -> &T {
        self.entries[position].is_used.set(true);
        &self.entries[position].value
    }

    pub fn warn_of_unused(&self, consequence: &str) {
        for entry in self.entries.iter().filter(|entry| !entry.is_used.get()) {
            entry.section.warn(format!(
                "no route uses it, so {consequence}; use it or remove it"
            ));
        }
    }

    /// Takes the id of the entry that comes next.
    fn register(&mut self, section: &Section<'a>) -> Option<&'a str> {
        let setting = section.require("id", &format!("my-{}", self.kind));
        let Some((id, setting)) = setting.and_then(|setting| Some((read_id(&setting)?, setting)))
        else {
            self.is_complete = false;
            return None;
        };
        if let Some(first) = self.positions_by_id.get(id) {
            let earlier = self.entries[*first].section.position();
            let mut line = earlier.line.to_string();
            if earlier.file != setting.node.position.file {
                line += &format!(" of {}", setting.report.file_of(earlier).display());
            }
            setting.error(format!(
                "the {} on line {line} has this id too; give each its own",
                self.kind
            ));
            // A copied entry is often meant to have the id that a reference asks for.
            self.is_complete = false;
            return None;
        }
        self.positions_by_id.insert(id, self.entries.len());
        Some(id)
    }
}

/// An id, which is safe in a log line, a URL path, a file name and a metric label.
pub(super) fn read_id<'a>(setting: &Setting<'a>) -> Option<&'a str> {
    let id = setting.text()?;
    // Unlike `char::is_alphanumeric`, `\w` takes in the combining marks that many scripts need.
    static FORM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\w[\w.:-]*$").expect("the pattern is valid"));
    let is_sound = id.len() <= ID_BYTES_MAX && FORM.is_match(id);
    if !is_sound {
        setting.error(format!(
            "`{}` is {}, but must be up to {ID_BYTES_MAX} bytes of letters, digits and `_`, with `-`, `.` and `:` allowed after the first",
            setting.name,
            setting.shown()
        ));
    }
    (is_sound && !setting.report.is_condemned(setting.node.position)).then_some(id)
}

/// `bridges.topics` or `bridges.queues`, if `id` is of the kind that their endpoints and routes get.
pub fn side_of(id: &str) -> Option<String> {
    let rest = id.strip_prefix("bridges:")?;
    let fits = |kind: &Kind| {
        (rest.strip_prefix(kind.name())).is_some_and(|rest| rest == "s" || rest.starts_with(':'))
    };
    let kind = Kind::ALL.into_iter().find(fits)?;
    Some(format!("bridges.{}s", kind.name()))
}
