//! Reading a map of the config.

pub(crate) mod setting;

use std::rc::Rc;

use super::report::excerpt;
use super::{
    COMPILED_KEY, Content, Key, Node, Position, Report, Setting, Severity, Shape, closest,
};

/// A map of the config, such as one route. Its readers report problems and carry on.
#[derive(Clone)]
pub struct Section<'a> {
    pub(super) entries: &'a [(Node, Node)],
    pub(super) position: Position,
    /// Opens every message, such as `route "dispatch"`.
    pub(super) owner: Rc<str>,
    pub(crate) report: &'a Report,
}

impl<'a> Section<'a> {
    /// The top level of a file.
    pub fn root(node: &'a Node, report: &'a Report) -> Self {
        Setting {
            name: "the config",
            node,
            owner: "".into(),
            report,
        }
        .section()
    }

    pub(crate) fn empty(report: &'a Report) -> Self {
        Self {
            entries: &[],
            position: Position::default(),
            owner: "".into(),
            report,
        }
    }

    /// A hash of what it says, whatever its layout, comments and order of keys.
    pub fn digest(&self) -> u64 {
        Node::digest_entries(self.entries)
    }

    /// The same section, with `owner` at the start of its messages.
    pub fn named(self, owner: &str) -> Self {
        Self {
            owner: owner.into(),
            ..self
        }
    }

    /// Where the section starts.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<Setting<'a>> {
        self.entries()
            .find(|setting| setting.name == key)
            .filter(|setting| !setting.node.is_null())
    }

    /// The value of `key`; an error if there is none. `example` shows a value.
    pub fn require(&self, key: &str, example: &str) -> Option<Setting<'a>> {
        let setting = self.get(key);
        if setting.is_none() {
            self.error(format!(
                "`{key}` is missing; add it, as in `{key}: {example}`"
            ));
        }
        setting
    }

    /// The map under `key`, which is empty if there is none.
    pub fn section(&self, key: &str) -> Self {
        if let Some(setting) = self.get(key) {
            return setting.section();
        }
        let mut absent = Self {
            entries: &[],
            ..self.clone()
        };
        if self.is_misspelt(key) {
            // What it seems to lack probably stands under the misspelt key.
            absent.position = Position::default();
            self.report.silence(absent.position);
        }
        absent
    }

    /// The items under `key`, if any.
    pub fn list(&self, key: &str) -> Vec<Setting<'a>> {
        self.get(key)
            .map(|setting| setting.list())
            .unwrap_or_default()
    }

    /// Every value, nulls included, in the order of the file.
    pub fn entries(&self) -> impl Iterator<Item = Setting<'a>> {
        self.entries.iter().filter_map(|(key, node)| {
            Some(Setting {
                name: &key.scalar()?.text,
                node,
                owner: self.owner.clone(),
                report: self.report,
            })
        })
    }

    /// Reports the keys that are not among `keys`, here and in the sections that those describe.
    pub fn check_keys(&self, keys: &[Key]) {
        self.check_own_keys(keys);
        for setting in self.entries() {
            if let Some(key) = keys.iter().find(|key| key.name == setting.name) {
                check_nested(&setting, key.shape);
            }
        }
    }

    /// Whether `key` is absent because of a slip that [`check_keys`](Self::check_keys) reported.
    pub fn is_misspelt(&self, key: &str) -> bool {
        self.report.is_misspelt(self.position, key) && self.get(key).is_none()
    }

    pub(crate) fn check_own_keys(&self, keys: &[Key]) {
        for ((key_node, _), setting) in self.entries.iter().zip(self.entries()) {
            let name = || excerpt(setting.name);
            let key = keys.iter().find(|key| key.name == setting.name);
            let (severity, message) = match key.map(|key| (key.shape, key.help)) {
                None if self.report.is_full() || setting.name == COMPILED_KEY => continue,
                None => (
                    Severity::Error,
                    format!(
                        "unknown key `{}`; {}",
                        name(),
                        self.suggest(setting.name, keys)
                    ),
                ),
                Some((Shape::Ignored, help)) => {
                    (Severity::Notice, format!("`{}` is ignored: {help}", name()))
                }
                Some((Shape::Refused, help)) => (
                    Severity::Error,
                    format!("`{}` is not supported: {help}", name()),
                ),
                Some(_) => continue,
            };
            self.report_at(severity, key_node.position, message);
        }
    }

    fn suggest(&self, name: &str, keys: &[Key]) -> String {
        let usable = keys
            .iter()
            .filter(|key| !matches!(key.shape, Shape::Ignored | Shape::Refused));
        let parent = usable.clone().find(|key| {
            matches!(key.shape, Shape::Section(nested) if nested.iter().any(|nested| nested.name == name))
        });
        let names: Vec<_> = usable.map(|key| key.name).collect();
        match (parent, closest(name, names.iter().copied())) {
            (Some(parent), _) => {
                self.report.note_misspelt(self.position, name);
                format!("move it under `{}`", parent.name)
            }
            (None, Some(likely)) => {
                self.report.note_misspelt(self.position, likely);
                format!("did you mean `{likely}`?")
            }
            (None, None) if name.bytes().all(|byte| byte.is_ascii_digit()) => {
                "a comma ends the value before it, so write a number without one, as in 1000 or 1.5"
                    .into()
            }
            (None, None) if names.is_empty() => "remove it, as nothing can be set here".into(),
            (None, None) => format!("the keys here are {}", names.join(", ")),
        }
    }

    /// Reports an error at the start of the section, unless it names in backticks a key that
    /// [is misspelt](Self::is_misspelt), and so only follows from that.
    pub fn error(&self, message: impl Into<String>) {
        let message = message.into();
        let paths = message.split('`').skip(1).step_by(2);
        if !paths
            .flat_map(|path| path.split('.'))
            .any(|key| self.is_misspelt(key))
        {
            self.report_at(Severity::Error, self.position, message);
        }
    }

    /// Whether an error was found so far, in which case what was read may lack parts.
    pub fn config_has_errors(&self) -> bool {
        self.report.has_errors()
    }

    /// Reports a likely mistake at the start of the section.
    pub fn warn(&self, message: impl Into<String>) {
        self.report_at(Severity::Warning, self.position, message.into());
    }

    fn report_at(&self, severity: Severity, position: Position, message: String) {
        self.report
            .add(severity, position, with_owner(&self.owner, message));
    }
}

pub(super) fn with_owner(owner: &str, message: String) -> String {
    if owner.is_empty() {
        message
    } else {
        format!("{owner}: {message}")
    }
}

fn check_nested(setting: &Setting<'_>, shape: Shape) {
    match (shape, &setting.node.content) {
        (Shape::Section(keys) | Shape::TextOr(keys), Content::Map(_)) => {
            setting.section().check_keys(keys)
        }
        (Shape::List(item_shape), Content::List(_)) => {
            setting
                .list()
                .iter()
                .for_each(|item| check_nested(item, *item_shape));
        }
        _ => {}
    }
}
