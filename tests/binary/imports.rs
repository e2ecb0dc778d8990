//! Checks that no source files import each other in a circle. Test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{
    Attribute, ItemMod, ItemUse, UseTree, Visibility,
    visit::{self, Visit},
};

use crate::lab::project::files_in;

type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// The path, as written, of each name that a `use` brings in.
    names: BTreeMap<String, ModulePath>,
    /// The paths that the module's own code depends on. A `pub use` only passes a name on.
    used: Vec<ModulePath>,
}

fn is_test(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.into_iter().any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add(&mut self, mut path: ModulePath, tree: &UseTree, is_export: bool) {
        let (name, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add(path, &next.tree, is_export);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add(path.clone(), it, is_export));
            }
            UseTree::Glob(_) => return,
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.used.extend((!is_export).then(|| path.clone()));
        self.names.insert(alias.unwrap_or(path.last().unwrap().clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_test(&item.attrs) {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    /// Each file is given by its path below src/, and its text.
    fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let parse = |(name, text): (String, String)| {
            let parts = name.trim_end_matches(".rs").split('/').map(String::from);
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&text).unwrap());
            (parts.filter(|part| part != "mod" && part != "lib").collect(), module)
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// Returns the module that defines the item at `path`, following each `pub use` on the way.
    /// Returns `None` for a path that names a module, or an item of another crate.
    fn owner(&self, from: &ModulePath, path: &[String]) -> Option<ModulePath> {
        let mut module = from.clone();
        for (index, part) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(part)].concat();
            let import = self.0.get(&module)?.names.get(part);
            let is_last = index + 1 == path.len();
            match (part.as_str(), import) {
                ("crate", _) => module.clear(),
                ("super", _) => drop(module.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) && !(is_last && import.is_some()) => {
                    module = child
                }
                // In `use a::a`, the first `a` is a module or a crate, and not this import again.
                (_, Some(import)) if is_last || import[0] != *part => {
                    let rest = [&import[..], &path[index + 1..]].concat();
                    return if rest.len() > 1 { self.owner(&module, &rest) } else { None };
                }
                _ => return (index > 0).then_some(module),
            }
        }
        None
    }

    /// Returns the modules that are part of a circle, or that lie between two circles.
    fn circles(&self) -> Vec<String> {
        let imports = |(name, module): (&ModulePath, &Module)| {
            let owners = module.used.iter().filter_map(|path| self.owner(name, path));
            (name.clone(), owners.filter(|owner| owner != name).collect::<BTreeSet<_>>())
        };
        let mut left: BTreeMap<_, _> = self.0.iter().map(imports).collect();
        loop {
            let before = left.clone();
            left.retain(|name, imports| {
                imports.iter().any(|other| before.contains_key(other))
                    && before.values().any(|others| others.contains(name))
            });
            if left.len() == before.len() {
                return left.into_keys().map(|name| name.join("::")).collect();
            }
        }
    }
}

#[test]
fn no_source_files_import_each_other_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let names = files_in(&root).map(|file| file.strip_prefix(&root).unwrap().display().to_string());
    let is_product = |name: &String| {
        name.ends_with(".rs")
            && !["tests", "released", "main.rs"].iter().any(|it| name.contains(it))
    };
    let read = |name: String| (name.clone(), fs::read_to_string(root.join(name)).unwrap());
    let source = Crate::parse(names.filter(is_product).map(read));
    assert!(source.0.len() > 100);
    assert_eq!(source.circles(), [""; 0], "move what these files share into a file of its own");
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let files = [
        ("lib.rs", "mod a;"),
        ("a/mod.rs", "mod one; mod two; pub use one::One;"),
        ("a/one.rs", "pub struct One(super::two::Two);"),
        ("a/two.rs", "use crate::a::One; pub struct Two;"),
    ];
    let source = Crate::parse(files.map(|(name, text)| (name.to_owned(), text.to_owned())));
    assert_eq!(source.circles(), ["a::one", "a::two"]);
}
