//! What a scan's roots are called.

use crate::model::Model;
use crate::model::program::{Blame, SiteId, StackId, short_name, written_name};
use crate::symbols::demangle;
use heapline_proto::v1::{RootKind, ScanRoot};

/// Roots that are equal in this are one, within a scan and between scans.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Root {
    pub kind: RootKind,
    pub label: String,
    /// A variable's whole name.
    pub symbol: String,
    pub file: String,
}

impl Root {
    pub fn of(model: &Model, blame: &Blame, root: &ScanRoot) -> Self {
        let (kind, symbol) = (root.kind(), variable(&root.symbol));
        let function = |stack| model.function_label(blame.frame(stack).function);
        let of_thread = match root.thread.as_str() {
            "" => String::new(),
            thread => format!(" of thread {thread}"),
        };
        let variable = |word: &str| match (symbol.as_str(), root.file.as_str()) {
            ("", "") => format!("an unnamed {word}"),
            ("", file) => format!("a {word} at {file}+{:#x}", root.offset),
            (symbol, _) => format!("{word} {}", short_name(symbol)),
        };
        let label = match kind {
            RootKind::Global => variable("static"),
            RootKind::ThreadLocal => variable("thread-local") + &of_thread,
            RootKind::Stack => match stack_of(model, root) {
                Some(stack) => format!(
                    "a local in {}{of_thread}",
                    model.function_label(blame.owner_of_local(stack))
                ),
                None if of_thread.is_empty() => "a thread's stack".into(),
                None => format!("the stack{of_thread}"),
            },
            RootKind::Mapping => match stack_of(model, root) {
                Some(stack) => format!("a mapping from {}", function(stack)),
                None if root.file.is_empty() => "an anonymous mapping".into(),
                None => format!("a mapping of {}", root.file),
            },
            RootKind::Kernel => "an epoll set".into(),
            RootKind::Other => "an unnamed root".into(),
            RootKind::Lost => "lost".into(),
            RootKind::LostCycle => "lost in cycles".into(),
        };
        Self {
            kind,
            label,
            symbol,
            file: root.file.clone(),
        }
    }
}

/// Where a local lies, or where a mapping was made.
pub(super) fn stack_of(model: &Model, root: &ScanRoot) -> Option<StackId> {
    let stack = match root.kind() {
        RootKind::Stack => StackId(root.stack),
        RootKind::Mapping => model.tables.sites[SiteId(root.site)].stack,
        _ => StackId::WHOLE,
    };
    Some(stack).filter(|stack| !stack.is_root())
}

/// The name that the user gave to the variable behind a symbol.
fn variable(symbol: &str) -> String {
    let name = demangle(symbol);
    // A version, or the number that a compiler gives to a function's static.
    let plain = match name.contains("::") {
        true => &name,
        false => name.split(['.', '@']).next().unwrap_or_default(),
    };
    // `thread_local!` and `lazy_static!` keep the value in a static of their own.
    let inside_macro = ["::VAL", "::__KEY", "::__RUST_STD_INTERNAL_VAL"];
    match plain.strip_suffix(" as core::ops::deref::Deref>::deref::__stability::LAZY") {
        Some(lazy) => lazy.trim_start_matches('<'),
        None if inside_macro.iter().any(|end| plain.ends_with(end)) => written_name(plain),
        None if plain.is_empty() => symbol,
        None => plain,
    }
    .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_called_as_they_were_written() {
        for (symbol, written) in [
            ("texture_cache", "texture_cache"),
            ("buffer.3", "buffer"),
            ("environ@GLIBC_2.2.5", "environ"),
            (".bss", ".bss"),
            ("_ZL5cache", "cache"),
            ("_ZN4game5Cache8instanceE", "Cache::instance"),
            ("_ZZ8registryvE5table", "registry::table"),
            (
                "_ZN4game6assets5CACHE17h0123456789abcdefE.llvm.77",
                "assets::CACHE",
            ),
            (
                "_ZN4game7SCRATCH29_$u7b$$u7b$constant$u7d$$u7d$28_$u7b$$u7b$closure$u7d$$u7d$3VAL17h0123456789abcdefE",
                "game::SCRATCH",
            ),
            (
                "_ZN55_$LT$game..NAMES$u20$as$u20$core..ops..deref..Deref$GT$5deref11__stability4LAZY17h0123456789abcdefE",
                "game::NAMES",
            ),
        ] {
            assert_eq!(short_name(&variable(symbol)), written, "{symbol}");
        }
    }
}
