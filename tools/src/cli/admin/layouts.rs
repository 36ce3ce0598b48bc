//! The shell's answers, laid out as EMS lays them out.

use std::collections::BTreeMap;

use shardbridge_core::bridges::{Bridge, Destination, Kind};

use crate::base::text;
use crate::cli::table::Table;

pub(super) const HELP: &str = "\
Commands, in which TYPE is topic or queue:
  create bridge source=TYPE:NAME target=TYPE:NAME [selector=\"...\"] [consume=true]
  delete bridge source=TYPE:NAME target=TYPE:NAME
  show bridges [type=TYPE] [PATTERN]   Each source, and how many targets it has
  show bridge TYPE NAME                The targets of a source
  show topic NAME, show queue NAME     The bridges that copy its messages
  commit                               Does nothing: each change is saved at once
  echo on|off                          Whether changes are reported
  help, exit

Words may be abbreviated. EMS's other commands are skipped, with a notice.
In a source or a pattern, * is one element of a name, and a final > is one or more.
";
const NONE_FOUND: &str = "No bridges found\n";

pub(super) fn created(bridge: &Bridge, existed: bool) -> &'static str {
    match (existed, &bridge.selector) {
        (false, _) => "Bridge has been created\n",
        (true, Some(_)) => {
            "Bridge has been created\nIt existed already, and its selector has been replaced\n"
        }
        (true, None) => {
            "Bridge has been created\nIt existed already, and has been replaced by one with no selector\n"
        }
    }
}

/// `show bridges`.
pub(super) fn sources(bridges: &[Bridge], patterns: &[Destination]) -> anyhow::Result<String> {
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    for Bridge { source, target, .. } in bridges {
        if patterns.iter().any(|pattern| covers(pattern, source)) {
            counts.entry(source).or_default()[usize::from(target.kind() == Kind::Topic)] += 1;
        }
    }
    let rows = counts.into_iter().map(|(source, [queues, topics])| {
        let name = format!("{} {}", letter(source), source.name());
        [name, queues.to_string(), topics.to_string()]
    });
    table(["Source Name", "Queue Targets", "Topic Targets"], rows)
}

/// `show bridge`.
pub(super) fn targets(bridges: &[Bridge], source: &Destination) -> anyhow::Result<String> {
    let own = bridges.iter().filter(|bridge| bridge.source == *source);
    let rows = own.map(
        |Bridge {
             target, selector, ..
         }| {
            [
                target.name(),
                letter(target),
                selector.as_deref().unwrap_or_default(),
            ]
            .map(String::from)
        },
    );
    table(["Target Name", "Type", "Selector"], rows)
}

/// `show topic` and `show queue`. Bridges on a pattern count too, and name it.
pub(super) fn destination(bridges: &[Bridge], shown: &Destination) -> String {
    let own = bridges
        .iter()
        .filter(|bridge| covers(&bridge.source, shown));
    let lines = Vec::from_iter(own.map(|bridge| {
        let mut line = text::escape(&bridge.target_line());
        if bridge.source != *shown {
            line += &format!(" (from {})", text::escape(bridge.source.name()));
        }
        line
    }));
    let bridges = if lines.is_empty() {
        "<none>".into()
    } else {
        lines.join(",\n         ")
    };
    let label = match shown.kind() {
        Kind::Topic => "Topic",
        Kind::Queue => "Queue",
    };
    let name = text::escape(shown.name());
    format!(
        "{label}: {name}\nType: static\nProperties: <none>\nJNDI Names: <none>\nBridges: {bridges}\n"
    )
}

/// Whether every name that fits `other` fits `pattern`.
fn covers(pattern: &Destination, other: &Destination) -> bool {
    pattern.kind() == other.kind()
        && pattern.matches(other.name())
        && (pattern.name().ends_with('>') || !other.name().ends_with('>'))
}

fn letter(destination: &Destination) -> &'static str {
    match destination.kind() {
        Kind::Topic => "T",
        Kind::Queue => "Q",
    }
}

fn table(headings: [&str; 3], rows: impl Iterator<Item = [String; 3]>) -> anyhow::Result<String> {
    let mut out = Vec::new();
    let mut table = Table::new(&mut out, headings);
    for row in rows {
        table.row(row.each_ref().map(String::as_str))?;
    }
    table.finish()?;
    Ok(if out.is_empty() {
        NONE_FOUND.into()
    } else {
        String::from_utf8(out)?
    })
}
