//! Reads from paths and names what is a script's own, what is a package's, and what is the interpreter.

use super::roles::{Duty, Role, file_name};
use heapline_proto::Language;

const PACKAGE_FOLDERS: [&str; 3] = ["site-packages", "dist-packages", "node_modules"];
/// What compilers write for their own use.
const GLUE: [&str; 8] = [
    "Builtin:",
    "BytecodeHandler:",
    "Handler:",
    "Stub:",
    "RegExp",
    "py::",
    "stub<",
    "Interpreter",
];

/// Whether an executable or library of this name is an interpreter.
pub(super) fn is_interpreter(module: &str) -> bool {
    let name = module.strip_prefix("lib").unwrap_or(module);
    ["python", "node", "nodejs", "v8", "platform-python"]
        .iter()
        .any(|stem| {
            let rest = name.strip_prefix(stem);
            rest.is_some_and(|rest| {
                rest.is_empty()
                    || rest.starts_with(|next: char| next.is_ascii_digit() || next == '.')
            })
        })
}

/// Whether this is a function of a CPython that is linked into a program of another name.
pub(super) fn is_cpythons(function: &str, file: &str) -> bool {
    let mut folders = file.rsplit('/').skip(1).take(2);
    let rest = function.trim_start_matches('_').strip_prefix("Py");
    rest.is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_uppercase() || next == '_'))
        && !function.starts_with("PyInit_")
        || file.ends_with(".c")
            && folders.any(|folder| ["Objects", "Python", "Parser"].contains(&folder))
}

/// The installed package, or the module of the standard library, that a script or an extension belongs to.
pub(super) fn package_of(path: &str) -> Option<&str> {
    fn stem(name: &str) -> Option<&str> {
        name.split(['.', '>'])
            .next()
            .filter(|stem| !stem.is_empty())
    }
    if let Some(frozen) = path.strip_prefix("<frozen ") {
        return stem(frozen);
    } else if path.starts_with("node:") {
        return Some("node");
    }
    // A library that an extension has found beside the standard library is no part of that.
    if path.contains("/lib-dynload/../") {
        return None;
    }
    let ends = path.match_indices('/').map(|(at, _)| at).rev();
    ends.into_iter().find_map(|end| {
        let (folder, inside) = (&path[..end], &path[end + 1..]);
        let (mut outer, mut inner) = (folder.rsplit('/'), inside.split('/'));
        let (name, first) = (outer.next()?, inner.next()?);
        match name {
            "node_modules" if first.starts_with('@') => {
                Some(&inside[..first.len() + 1 + inner.next()?.len()])
            }
            "node_modules" => Some(first),
            "lib-dynload" => stem(first.trim_start_matches('_')),
            _ if PACKAGE_FOLDERS.contains(&name) => stem(first),
            _ if name.starts_with("python3") && matches!(outer.next()?, "lib" | "lib64") => {
                stem(first)
            }
            _ => None,
        }
    })
}

/// Whether it was compiled from a string, as `python -c` does, and as `dataclasses` does for its methods.
pub(super) fn is_generated(file: &str) -> bool {
    file.starts_with('<') && !file.starts_with("<frozen ") && !file.starts_with("<ipython")
}

/// What stands for its crate: its package, or else its file without the extension.
pub(super) fn owner_of(language: Language, file: &str) -> &str {
    match package_of(file) {
        Some(package) => package,
        None if language == Language::Jit => "jit",
        None if is_generated(file) => "generated",
        None => file_name(file).split('.').next().unwrap_or_default(),
    }
}

pub(super) fn role(language: Language, function: &str) -> Role {
    match language == Language::Jit && GLUE.iter().any(|start| function.starts_with(start)) {
        true => Role::Runtime,
        false => Role::Application,
    }
}

pub(super) fn duty(function: &str, file: &str) -> Duty {
    match function.ends_with("_run_once") && file.ends_with("/asyncio/base_events.py") {
        true => Duty::RunsTasks,
        false => Duty::Plain,
    }
}

/// The end of a script's path, which stays the same wherever it is installed.
pub(super) fn telling_part(file: &str) -> &str {
    let parts = if file_name(file).starts_with("__") || file_name(file).starts_with("index.") {
        1
    } else {
        0
    };
    &file[file
        .rmatch_indices('/')
        .nth(parts)
        .map_or(0, |(at, _)| at + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_belongs_to_the_innermost_package_folder_that_it_lies_in() {
        for (path, package) in [
            ("/usr/lib/python3.11/json/decoder.py", Some("json")),
            ("/opt/env/lib/python3.14/random.py", Some("random")),
            (
                "/e/lib/python3.12/lib-dynload/_json.cpython-312.so",
                Some("json"),
            ),
            (
                "/e/lib/python3.12/site-packages/numpy/core/a.py",
                Some("numpy"),
            ),
            (
                "/e/lib/python3.12/site-packages/numpy.libs/libblas.so",
                Some("numpy"),
            ),
            ("/usr/lib/python3/dist-packages/six.py", Some("six")),
            ("<frozen importlib._bootstrap>", Some("importlib")),
            (
                "/app/node_modules/a/node_modules/@b/c.js/d.js",
                Some("@b/c.js"),
            ),
            ("node:internal/streams", Some("node")),
            ("/home/ann/python3-course/shop/cart.py", None),
            ("/srv/lib/shop.py", None),
            ("/e/lib/python3.12/lib-dynload/../../libz.so.1", None),
            ("<string>", None),
        ] {
            assert_eq!(package_of(path), package, "{path}");
        }
    }
}
