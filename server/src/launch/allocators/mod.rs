//! Finds the allocators in a file by their symbols, and plans how their functions are to be patched.

mod file;
#[cfg_attr(target_arch = "aarch64", path = "trampoline/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "trampoline/x86_64.rs")]
mod trampoline;

pub(super) use file::{Function, Functions, ProgramFile};

use heapline::__launcher::allocators::messages::Plan;
use heapline::__launcher::allocators::{FAMILIES, REPLACEABLE, STANDARD};
use std::collections::BTreeMap;

/// An empty plan if the file has no allocator.
pub(super) fn plan(file: &ProgramFile, functions: &Functions) -> Plan {
    let defines = |name: &str| functions.get(name).is_some();
    let is_glibc = defines("gnu_get_libc_version");
    let is_exported = |name| functions.get(name).is_some_and(|found| found.is_global);
    // Python has a mimalloc for its objects, which is inlined into it and is rarely in use.
    if defines("Py_Initialize") && !is_exported("malloc") {
        return Plan::default();
    }
    let mut found = Vec::new();
    for family in &FAMILIES {
        // Only jemalloc is built with a prefix of its user's choice.
        let chosen = (functions.names())
            .filter_map(|name| name.strip_suffix(family.markers[0]))
            .filter(|_| family.prefixes.len() > 1);
        let prefixes = family.prefixes.iter().copied().chain(chosen);
        let present = prefixes.filter(|prefix| family.is_behind(prefix, defines));
        found.extend(present.map(|prefix| (family, prefix)));
    }
    let is_known = !found.is_empty();
    if !is_known
        && file.is_program
        && !functions.has_local_names
        && let Some(index) = file.first_text(&FAMILIES.each_ref().map(|family| family.signature))
    {
        let family = &FAMILIES[index];
        return obstacle(format!(
            "{} has {} inside it and no symbols, so the heap of that allocator was not seen. Use a build that is not \
             stripped, or name the folder of its debug file with --symbols.",
            file.name(),
            family.name
        ));
    }
    if defines("malloc") && (is_known || is_exported("malloc")) {
        found.push((&REPLACEABLE, ""));
    }
    // One function may have several names.
    let mut entries: BTreeMap<u64, (&str, Function)> = BTreeMap::new();
    for (family, prefix) in found {
        for (name, _) in family.entries() {
            let function = functions.get(&[prefix, name].concat());
            if let Some(function) = function.filter(|_| !is_glibc || STANDARD.contains(&name)) {
                entries.entry(function.address).or_insert((name, function));
            }
        }
    }
    let patches = entries.into_values().map(|(name, function)| {
        let code = file.code(function).unwrap_or_default();
        trampoline::patch(name, function, &code).map_err(|reason| {
            format!(
                "The allocator inside {} is not recorded, because its {name} cannot be redirected: {reason}.",
                file.name()
            )
        })
    });
    match patches.collect() {
        Ok(patches) => Plan {
            patches,
            is_glibc,
            is_home_made: !is_known && !is_glibc,
            ..Plan::default()
        },
        Err(reason) => obstacle(reason),
    }
}

fn obstacle(reason: String) -> Plan {
    Plan {
        obstacle: Some(reason),
        ..Plan::default()
    }
}
