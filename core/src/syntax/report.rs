//! The problems found in a config.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use super::budget::Budget;
use super::value_file::ValueFile;
use super::{Node, Position};

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The config cannot run.
    Error,
    /// It runs, but probably not as meant.
    Warning,
    /// It runs as meant, in a way worth knowing.
    Notice,
}

/// One problem. Displays as `file:line:column: message`, with `warning:` or `notice:` if no error.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    /// The place in the file.
    pub position: Position,
    /// The file.
    pub file: PathBuf,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong, and what to do.
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { line, column, .. } = self.position;
        let label = match self.severity {
            Severity::Error => "",
            Severity::Warning => "warning: ",
            Severity::Notice => "notice: ",
        };
        write!(
            formatter,
            "{}:{line}:{column}: {label}{}",
            self.file.display(),
            self.message
        )
    }
}

/// How many problems of one severity a report keeps. Nobody reads more, and they cost memory.
const DIAGNOSTICS_MAX: usize = 1000;

/// Collects the problems of one config while it is read, and keeps out those that follow from others.
#[derive(Debug)]
pub struct Report {
    file: PathBuf,
    included: RefCell<Vec<PathBuf>>,
    findings: RefCell<Findings>,
    value_files: RefCell<Vec<ValueFile>>,
    pub(crate) budget: Cell<Budget>,
}

#[derive(Debug, Default)]
struct Findings {
    diagnostics: BTreeSet<Diagnostic>,
    /// By severity.
    counts: [usize; 3],
    /// Values that are known to be unusable, of which nothing more is worth saying.
    condemned: HashSet<Position>,
    /// Keys that a section lacks because of a slip that is already reported.
    misspelt: HashSet<(Position, String)>,
}

impl Report {
    /// An empty report on `file`.
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self {
            file: file.into(),
            included: RefCell::default(),
            findings: RefCell::default(),
            value_files: RefCell::default(),
            budget: Cell::new(Budget::UNLIMITED),
        }
    }

    /// Records a problem.
    pub fn add(&self, severity: Severity, position: Position, message: String) {
        if !self.is_condemned(position) {
            self.record(severity, position, message);
        }
    }

    /// Whether the config cannot run.
    pub fn has_errors(&self) -> bool {
        self.findings.borrow().counts[Severity::Error as usize] > 0
    }

    pub(crate) fn note_value_file(&self, file: ValueFile) {
        let mut files = self.value_files.borrow_mut();
        if !files.contains(&file) {
            files.push(file);
        }
    }

    /// The files that values were taken from.
    pub(crate) fn value_files(&self) -> Vec<ValueFile> {
        self.value_files.borrow().clone()
    }

    /// The directory that relative paths start at.
    pub fn directory(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }

    /// The file that `position` is in.
    pub(crate) fn file_of(&self, position: Position) -> PathBuf {
        let included = self.included.borrow();
        let index = usize::from(position.file).checked_sub(1);
        (index
            .and_then(|index| included.get(index))
            .unwrap_or(&self.file))
        .clone()
    }

    /// Takes over the report on an included file, and marks that file's tree as such.
    pub(crate) fn include(&self, other: Self, root: Option<&mut Node>) {
        self.included.borrow_mut().push(other.file);
        let file = self.included.borrow().len() as u16;
        root.into_iter().for_each(|root| root.move_to_file(file));
        let findings = other.findings.into_inner();
        for Diagnostic {
            position,
            severity,
            message,
            ..
        } in findings.diagnostics
        {
            self.record(severity, Position { file, ..position }, message);
        }
        for position in findings.condemned {
            self.silence(Position { file, ..position });
        }
        for value_file in other.value_files.into_inner() {
            self.note_value_file(value_file);
        }
    }

    /// The problems, in the order of the file, each once.
    pub fn finish(self) -> Vec<Diagnostic> {
        self.findings.into_inner().diagnostics.into_iter().collect()
    }

    /// Records an error that makes a value unusable, and silences its readers.
    pub(crate) fn condemn(&self, position: Position, message: String) {
        self.record(Severity::Error, position, message);
        self.silence(position);
    }

    pub(crate) fn silence(&self, position: Position) {
        self.findings.borrow_mut().condemned.insert(position);
    }

    pub(crate) fn is_condemned(&self, position: Position) -> bool {
        self.findings.borrow().condemned.contains(&position)
    }

    pub(crate) fn note_misspelt(&self, section: Position, key: &str) {
        let misspelt = &mut self.findings.borrow_mut().misspelt;
        misspelt.insert((section, key.into()));
    }

    pub(crate) fn is_misspelt(&self, section: Position, key: &str) -> bool {
        let misspelt = &self.findings.borrow().misspelt;
        misspelt.contains(&(section, key.into()))
    }

    /// Whether further errors go unrecorded, so that costly advice can be spared.
    pub(crate) fn is_full(&self) -> bool {
        self.findings.borrow().counts[Severity::Error as usize] > DIAGNOSTICS_MAX
    }

    fn record(&self, severity: Severity, position: Position, message: String) {
        let findings = &mut *self.findings.borrow_mut();
        let count = &mut findings.counts[severity as usize];
        let (position, message) = match *count {
            ..DIAGNOSTICS_MAX => (position, message),
            DIAGNOSTICS_MAX => (
                Position::new(1, 1),
                format!(
                    "only {DIAGNOSTICS_MAX} problems of this severity are shown; fix them to see the rest"
                ),
            ),
            _ => return,
        };
        *count += usize::from(findings.diagnostics.insert(Diagnostic {
            file: self.file_of(position),
            position,
            severity,
            message,
        }));
    }
}

/// A name from the file for use in a message: short, and harmless to a terminal.
pub(crate) fn excerpt(name: &str) -> String {
    let end = name.floor_char_boundary(80);
    let ellipsis = if end < name.len() { "..." } else { "" };
    format!("{}{ellipsis}", name[..end].escape_debug())
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The distance is quadratic, and nobody mistypes a name into a longer text than this.
    const LENGTH_MAX: usize = 100;
    if word.len() > LENGTH_MAX {
        return None;
    }
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= LENGTH_MAX)
        .map(|candidate| {
            (
                strsim::jaro_winkler(&word, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}
