//! Modules import in one direction: a crate's folders as `LAYERS` says, and the modules of any folder without a cycle.
//!
//! A module may use what its parent defines. Tests may use anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

/// Each module may import only from those before it.
const LAYERS: [(&str, &str); 6] = [
    (
        "core",
        "time message syntax line bridges ports routing plan compile fuzzing",
    ),
    (
        "shards",
        "observe topology store subscriptions shard driver engine cluster",
    ),
    (
        "transports",
        "net common edge mqtt amqp091 amqp10 http servicebus sqs kafka nats etcd postgres stdio embedded",
    ),
    (
        "tools",
        "base observe runtime control admin daemon library cli",
    ),
    ("bench", "harness operator dev"),
    ("tests", "support oracle fuzz"),
];

/// A module or an item, from its crate's root.
type Name = Vec<String>;

/// What each module of a crate refers to.
#[derive(Default)]
struct Imports {
    uses: BTreeMap<Name, Vec<Name>>,
    /// Where the names that modules import come from.
    aliases: BTreeMap<Name, Name>,
    /// The module that is being read.
    module: Name,
}

impl Imports {
    fn of_crate(name: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .join(name)
            .join("src");
        let mut imports = Self::default();
        imports.read(&[], &|module| {
            let base = root.join(module.join("/"));
            let files = [
                base.with_extension("rs"),
                base.join("mod.rs"),
                base.join("lib.rs"),
            ];
            files.iter().find_map(|file| fs::read_to_string(file).ok())
        });
        imports
    }

    fn read(&mut self, module: &[String], text_of: &dyn Fn(&[String]) -> Option<String>) {
        let text = text_of(module).unwrap_or_else(|| panic!("{module:?} has no file"));
        let file = syn::parse_file(&text).unwrap_or_else(|error| panic!("{module:?}: {error}"));
        self.uses.insert(module.to_vec(), Vec::new());
        for item in &file.items {
            if let syn::Item::Mod(child) = item
                && child.content.is_none()
                && !child.ident.to_string().ends_with("tests")
            {
                self.read(&[module, &[child.ident.to_string()]].concat(), text_of);
            }
        }
        self.module = module.to_vec();
        self.visit_file(&file);
    }

    /// Notes a path as it is written, and returns it from the root if it is this crate's.
    fn note(&mut self, path: &[String]) -> Option<Name> {
        let supers = path.iter().take_while(|step| *step == "super").count();
        let own = [&self.module[..], &path[..1]].concat();
        let name = match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            "self" => [&self.module[..], &path[1..]].concat(),
            "super" => [&self.module[..self.module.len() - supers], &path[supers..]].concat(),
            _ if self.uses.contains_key(&own) => [&self.module[..], path].concat(),
            _ => return None,
        };
        self.uses.get_mut(&self.module)?.push(name.clone());
        Some(name)
    }

    fn note_tree(&mut self, start: &[String], tree: &syn::UseTree) {
        let with = |step: &syn::Ident| [start, &[step.to_string()]].concat();
        let (path, alias) = match tree {
            syn::UseTree::Path(path) => return self.note_tree(&with(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.note_tree(start, tree));
            }
            syn::UseTree::Glob(_) => (start.to_vec(), "*".into()),
            syn::UseTree::Name(name) => (with(&name.ident), name.ident.to_string()),
            syn::UseTree::Rename(name) => (with(&name.ident), name.rename.to_string()),
        };
        if let Some(name) = self.note(&path) {
            self.aliases
                .insert([&self.module[..], &[alias]].concat(), name);
        }
    }

    /// The module that defines `name`.
    fn home(&self, name: &[String]) -> Name {
        let depth = (0..=name.len())
            .rfind(|&depth| self.uses.contains_key(&name[..depth]))
            .unwrap();
        match name.get(..=depth).and_then(|item| self.aliases.get(item)) {
            Some(origin) if origin != name => self.home(origin),
            _ => name[..depth].to_vec(),
        }
    }

    /// Each pair of modules in one folder of which the first imports from the second.
    fn edges(&self) -> BTreeSet<(Name, Name)> {
        let mut edges = BTreeSet::new();
        for (module, names) in &self.uses {
            for home in names.iter().map(|name| self.home(name)) {
                if let Some(depth) = module
                    .iter()
                    .zip(&home)
                    .position(|(one, other)| one != other)
                {
                    edges.insert((module[..=depth].to_vec(), home[..=depth].to_vec()));
                }
            }
        }
        edges
    }

    /// The imports that lie on a cycle, or between two.
    fn cycles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            let count = edges.len();
            edges.retain(|(from, to)| imported.contains(from) && importers.contains(to));
            if edges.len() == count {
                let show =
                    |(from, to): &(Name, Name)| format!("{} -> {}", from.join("::"), to.join("::"));
                return edges.iter().map(show).collect();
            }
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&Vec::from_iter(
            path.segments.iter().map(|step| step.ident.to_string()),
        ));
        visit::visit_path(self, path);
    }

    /// A module within a file holds its tests, or code for one feature.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

#[test]
fn no_modules_form_a_cycle() {
    let mut cycles = Vec::new();
    for (name, _) in LAYERS {
        cycles.extend(
            Imports::of_crate(name)
                .cycles()
                .iter()
                .map(|edge| format!("{name}: {edge}")),
        );
    }
    assert!(
        cycles.is_empty(),
        "move what both need into a module of its own:\n{}",
        cycles.join("\n")
    );
}

#[test]
fn folders_import_only_from_the_layers_below() {
    for (name, layers) in LAYERS {
        let imports = Imports::of_crate(name);
        let level = |module: &Name| layers.split(' ').position(|layer| layer == module[0]);
        for module in imports.uses.keys().filter(|module| module.len() == 1) {
            assert!(
                level(module).is_some(),
                "give {name}::{} its place in LAYERS",
                module[0]
            );
        }
        for (from, to) in imports.edges().iter().filter(|(from, _)| from.len() == 1) {
            assert!(
                level(to) < level(from),
                "{name}::{} imports from {}",
                from[0],
                to[0]
            );
        }
    }
}

#[test]
fn a_cycle_is_found_also_through_a_parent_that_passes_a_name_on() {
    let mut imports = Imports::default();
    imports.read(&[], &|module| {
        let text = match module.join("/").as_str() {
            "" => "mod a; mod b; mod c; pub use a::A;",
            "a" => "pub struct A(crate::b::B);",
            "b" => "use super::A; pub struct B;",
            _ => "use crate::{a::A, b::B};",
        };
        Some(text.into())
    });
    assert_eq!(imports.cycles(), ["a -> b", "b -> a"]);
}
