//! A regular expression that shards do not contend for.

use regex_automata::meta::{BuildError, Regex};
use regex_automata::util::syntax;
use thread_local::ThreadLocal;

use crate::syntax::Setting;

/// The size of one automaton. The `regex` crate has the same limit.
const AUTOMATON_BYTES_MAX: usize = 10 << 20;
/// What a [`Regex`] holds beside the memory that it reports.
const OVERHEAD_BYTES: usize = 4096;

/// A [`Regex`] gives its scratch memory to its first user without a lock, and to other threads from
/// behind one. So each thread uses a clone, which shares the compiled program.
pub(super) struct Pattern {
    text: Box<str>,
    regex: Regex,
    clones: ThreadLocal<Regex>,
}

impl Pattern {
    pub fn read(pattern: &Setting<'_>) -> Option<Self> {
        let compiled = Self::compile(pattern.text_to_compile()?, pattern);
        compiled
            .map_err(|cause| {
                cause.map(|cause| pattern.error(format!("{} {cause}", pattern.shown())))
            })
            .ok()
    }

    /// Compiles `text`, whose memory is counted against `setting`. Without a cause, it has been reported there.
    pub fn compile(text: &str, setting: &Setting<'_>) -> Result<Self, Option<String>> {
        // A field may hold any bytes.
        let config = Regex::config().utf8_empty(false);
        let regex = Regex::builder()
            .configure(config.nfa_size_limit(Some(AUTOMATON_BYTES_MAX)))
            .syntax(syntax::Config::new().utf8(false))
            .build(text)
            .map_err(|error| Some(explain(&error)))?;
        (setting.charge(regex.memory_usage() + OVERHEAD_BYTES)).ok_or(None)?;
        Ok(Self {
            text: text.into(),
            regex,
            clones: ThreadLocal::new(),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub fn is_match(&self, text: &[u8]) -> bool {
        self.clones.get_or(|| self.regex.clone()).is_match(text)
    }
}

impl std::fmt::Debug for Pattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.text.fmt(formatter)
    }
}

fn explain(error: &BuildError) -> String {
    let Some(error) = error.syntax_error() else {
        return format!(
            "compiles to more than the limit of {} MiB; lower its counts of repeats, or write `[a-z0-9_]` for a Unicode class such as `\\w`",
            AUTOMATON_BYTES_MAX >> 20
        );
    };
    // The lines before the last repeat the pattern, with its variables expanded.
    let error = error.to_string();
    let cause = error.lines().last().unwrap_or_default();
    format!(
        "is no regular expression: {}; use RE2 syntax, with `\\` before a literal symbol",
        cause.trim_start_matches("error: ")
    )
}
