//! `include`: one config in several files.
//!
//! Their lists are joined and their sections merged, so the order of the files never decides a value.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::without_extensions;
use crate::plan::IncludedFile;
use crate::syntax::report::excerpt;
use crate::syntax::{
    Content, FILE_BYTES_MAX, Node, Report, Section, Setting, Severity, parse_yaml,
};

const FILES_MAX: usize = 1000;

/// Reads the files that `root`, the tree of `file`, names: each once, and a pattern's in the order of their names.
pub(super) fn read(file: &Path, root: &Node, report: &Report) -> Vec<IncludedFile> {
    let Some(setting) = Section::root(root, report).get("include") else {
        return Vec::new();
    };
    let patterns = match setting.node.content {
        Content::List(_) => setting.list(),
        _ => vec![setting],
    };
    let mut seen = HashSet::<PathBuf>::from_iter(file.canonicalize());
    let (mut files, mut room_bytes) = (Vec::new(), FILE_BYTES_MAX as u64);
    for pattern in patterns {
        for path in matches(&pattern) {
            if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                continue;
            }
            let contents = fs::metadata(&path).and_then(|metadata| {
                if !metadata.is_file() {
                    return Err(std::io::Error::other(
                        "it is no regular file; for a directory, write DIRECTORY/*.yaml",
                    ));
                }
                room_bytes = (room_bytes.checked_sub(metadata.len()))
                    .filter(|_| files.len() < FILES_MAX)
                    .ok_or_else(|| {
                        std::io::Error::other(format!(
                            "a config includes at most {FILES_MAX} files and {} MiB",
                            FILE_BYTES_MAX >> 20
                        ))
                    })?;
                fs::read(&path)
            });
            match contents {
                Ok(bytes) => files.push(IncludedFile { path, bytes }),
                Err(error) => {
                    pattern.error(format!("cannot include {}: {error}", path.display()));
                    break;
                }
            }
        }
    }
    files
}

fn matches(pattern: &Setting<'_>) -> Vec<PathBuf> {
    let (Some(path), Some(text)) = (pattern.path(), pattern.text()) else {
        return Vec::new();
    };
    if !text.contains(['*', '?', '[']) || path.exists() {
        return vec![path];
    }
    // Hidden files are editors' locks and swap files, and the inner folders of a mounted volume.
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let directory = glob::Pattern::escape(&pattern.report.directory().to_string_lossy());
    let found = glob::glob_with(&Path::new(&directory).join(text).to_string_lossy(), options)
        .map_err(|error| error.msg.to_owned())
        .and_then(|paths| {
            (paths.take(FILES_MAX + 2).collect::<Result<Vec<_>, _>>())
                .map_err(|error| error.to_string())
        });
    match &found {
        Ok(paths) if paths.is_empty() => {
            pattern.warn(format!("no file matches {}", pattern.shown()))
        }
        Ok(_) => {}
        Err(cause) => pattern.error(format!("cannot include {}: {cause}", pattern.shown())),
    }
    found.unwrap_or_default()
}

/// Adds the files to `root`. `None` if one of them is no YAML, as what it declares would seem to be missing.
pub(super) fn add(
    mut root: Node,
    files: &[IncludedFile],
    report: &Report,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Option<Node> {
    let mut is_whole = true;
    for IncludedFile { path, bytes } in files {
        let own_report = Report::new(path);
        let mut tree = parse_yaml(bytes, &own_report, variable).map(without_extensions);
        if let Some(nested) = tree
            .as_ref()
            .and_then(|tree| Section::root(tree, &own_report).get("include"))
        {
            nested.error("an included file cannot include others; list them in the main file");
            tree = None;
        }
        report.include(own_report, tree.as_mut());
        match tree {
            Some(tree) if matches!(tree.content, Content::Map(_)) => {
                join(&mut root, tree, "", report)
            }
            _ => is_whole = false,
        }
    }
    is_whole.then_some(root)
}

fn join(base: &mut Node, addition: Node, name: &str, report: &Report) {
    if addition.is_null() {
        return;
    }
    if base.is_null() {
        return *base = addition;
    }
    match (&mut base.content, addition.content) {
        (Content::List(items), Content::List(more)) => items.extend(more),
        (Content::Map(entries), Content::Map(more)) => {
            let text = |key: &Node| key.scalar().map(|key| key.text.clone()).unwrap_or_default();
            for (key, value) in more {
                let name = text(&key);
                match entries.iter_mut().find(|(own, _)| text(own) == name) {
                    Some((_, own)) => join(own, value, &name, report),
                    None => entries.push((key, value)),
                }
            }
        }
        (Content::Scalar(own), Content::Scalar(other)) if own.text == other.text => {}
        _ => report.add(
            Severity::Error,
            addition.position,
            format!(
                "`{}` is already set at {}:{}; keep one of the two",
                excerpt(name),
                report.file_of(base.position).display(),
                base.position.line
            ),
        ),
    }
}
