//! Finds a process's resident pages, and sorts them by their mappings.
//!
//! The page map alone usually does. It cannot tell the page of zeros from a page that is shared since a fork, and is
//! slow over vast mappings, so where its sum is not the kernel's, each mapping's own count is asked for too.

use super::{
    globals::Globals,
    mappings::{self, Mapping},
    page_map::{EXCLUSIVE, GUARD, OF_A_FILE, PRESENT, PageMap},
};
use crate::platform::{
    Process, process,
    residence::{Area, Known, Look, Residence, page},
};
use heapline_proto::v1::ResidentKind as Kind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// The page map is read over at most this much, and this many times the resident set.
const SCANNED: (u64, u64) = (16 << 30, 8);
/// The kernel's running total may be off by this much, and by this fraction of it.
const TOLERANCE: (u64, u64) = (256 << 10, 200);
/// After a wrong sum, the next so many are not tried.
const DISTRUSTED_SUMS: u32 = 8;
/// glibc reserves this much for each arena but its first, at a multiple of it, and opens it from the start on.
const ARENA_BYTES: u64 = 64 << 20;
const MAX_REMEMBERED_FILES: usize = 4096;

#[derive(Default)]
pub(crate) struct PageFinder {
    /// The size of each file's zeroed globals.
    zeroed_bytes: FxHashMap<String, u64>,
    distrust: u32,
}

impl PageFinder {
    /// `ours` are the addresses of the SDK's own heap. `None` if the process has gone, or we may not look.
    pub fn find(&mut self, process: Process, ours: Range<u64>) -> Option<Residence> {
        let (folder, (before, _)) = process.living_folder()?;
        let reach = SCANNED.0.max(before.saturating_mul(SCANNED.1));
        if self.distrust == 0 {
            let all = mappings::without_sizes(&folder)?;
            let open = all.iter().filter(|mapping| mapping.is_accessible);
            let is_near = open.map(Mapping::length).sum::<u64>() <= reach;
            let found = is_near
                .then(|| self.sort(&folder, &all, &ours, reach))
                .flatten();
            let (after, _) = process::read_statm(&folder)?;
            let slack = TOLERANCE.0 + before / TOLERANCE.1;
            let likely = before.min(after).saturating_sub(slack)..before.max(after) + slack;
            match found.filter(|found| likely.contains(&found.total_bytes())) {
                None => self.distrust = DISTRUSTED_SUMS,
                found => return found,
            }
        }
        self.distrust -= 1;
        let found = self.sort(&folder, &mappings::with_sizes(&folder)?, &ours, reach);
        found.filter(|_| process::read_statm(&folder).is_some_and(|(after, _)| after > 0))
    }

    fn sort(
        &mut self,
        folder: &str,
        all: &[Mapping],
        ours: &Range<u64>,
        reach: u64,
    ) -> Option<Residence> {
        let executables = all
            .iter()
            .filter(|mapping| mapping.is_executable && !mapping.is_shared);
        let programs: FxHashSet<&str> = executables.map(|mapping| &*mapping.name).collect();
        let (mut found, mut scan) = (
            Residence::default(),
            Scan {
                map: PageMap::open(folder),
                reach,
                until: 0,
            },
        );
        for (index, mapping) in all.iter().enumerate() {
            if !mapping
                .sizes
                .map_or(mapping.is_accessible, |sizes| sizes.resident_bytes > 0)
            {
                continue;
            }
            if mapping.sizes.is_none() && scan.until < mapping.addresses.end {
                scan.until = end_of_stretch(&all[index..]);
            }
            let mut note = |kind, path: &str, bytes| {
                let (path, address) = (path.to_owned(), mapping.addresses.start);
                found.known.extend((bytes > 0).then_some(Known {
                    kind,
                    path,
                    address,
                    bytes,
                }));
            };
            if let Some((kinds, path)) = kinds_of(mapping, ours, &programs) {
                let counts = scan.count(mapping)?;
                kinds
                    .into_iter()
                    .zip(counts)
                    .for_each(|(kind, bytes)| note(kind, path, bytes));
                if !ours.contains(&mapping.addresses.start) {
                    found.known_anonymous_bytes += counts[1];
                }
                continue;
            }
            let mut area = scan.area(mapping)?;
            let before = index.checked_sub(1).map(|index| &all[index]);
            let before = before.filter(|before| before.addresses.end == mapping.addresses.start);
            if let Some((file, offset)) = mappings::owner_of_globals(&all[..=index])
                && area.resident_bytes() > 0
            {
                let ([_, kind], path) = kinds_of(file, ours, &programs).unwrap_or_default();
                let bytes = take_front(
                    &mut area,
                    self.zeroed_bytes(&file.name).saturating_sub(offset),
                );
                note(kind, path, bytes);
                found.known_anonymous_bytes += bytes;
            }
            if area.resident_bytes() > 0 {
                area.look = look_of(before, mapping, all.get(index + 1)).unwrap_or(area.look);
                found.areas.push(area);
            }
        }
        Some(found)
    }

    fn zeroed_bytes(&mut self, path: &str) -> u64 {
        if self.zeroed_bytes.len() == MAX_REMEMBERED_FILES {
            self.zeroed_bytes.clear();
        }
        let read = || Globals::of(path).map_or(0, |globals| globals.zeroed_bytes);
        *self
            .zeroed_bytes
            .entry(path.to_owned())
            .or_insert_with(read)
    }
}

/// Where the accessible mappings end that follow the first without a hole.
fn end_of_stretch(mappings: &[Mapping]) -> u64 {
    let mut stretches =
        mappings.chunk_by(|a, b| a.addresses.end == b.addresses.start && b.is_accessible);
    stretches
        .next()
        .and_then(<[_]>::last)
        .map_or(0, |last| last.addresses.end)
}

/// The parts of a mapping's file pages and of its anonymous ones, and its path. `None` for a private anonymous mapping.
fn kinds_of<'a>(
    mapping: &'a Mapping,
    ours: &Range<u64>,
    programs: &FxHashSet<&str>,
) -> Option<([Kind; 2], &'a str)> {
    let name = &*mapping.name;
    let path = name.trim_end_matches(" (deleted)");
    let is_memory = ["/dev/shm/", "/run/shm/", "/memfd:", "/SYSV", "[anon_shmem:"];
    Some(match path {
        _ if ours.contains(&mapping.addresses.start)
            || path == "/memfd:heapline"
            || path.ends_with("libheapline.so") =>
        {
            ([Kind::Heapline; 2], "")
        }
        "[vdso]" | "[vvar]" | "[vvar_vclock]" => ([Kind::Code; 2], "[vdso]"),
        "/dev/zero" | "/anon_hugepage" if mapping.is_shared => ([Kind::SharedMemory; 2], ""),
        _ if mapping.is_of_a_file() && programs.contains(name) => {
            ([Kind::Code, Kind::Globals], name)
        }
        _ if is_memory.iter().any(|start| path.starts_with(start)) => {
            ([Kind::SharedMemory; 2], path)
        }
        _ if mapping.is_of_a_file() => ([Kind::Files; 2], name),
        _ if mapping.is_shared => ([Kind::SharedMemory; 2], path),
        _ => return None,
    })
}

/// `before` is the mapping that ends where this one starts.
fn look_of(before: Option<&Mapping>, mapping: &Mapping, after: Option<&Mapping>) -> Option<Look> {
    let Range { start, end } = mapping.addresses;
    let is_rest_of_arena = |rest: &Mapping| {
        !rest.is_accessible && rest.addresses == (end..end.next_multiple_of(ARENA_BYTES))
    };
    let named = mapping
        .name
        .strip_prefix("[anon:")
        .and_then(|name| name.strip_suffix(']'));
    Some(match (&*mapping.name, named) {
        ("[heap]", _) => Look::Arena,
        ("[stack]", _) => Look::Stack,
        (_, Some(name)) if name.contains("glibc: malloc") => Look::Arena,
        (_, Some(name)) if name.contains("glibc: pthread") => Look::Stack,
        (_, Some(name)) => Look::Named(name.to_owned()),
        _ if mapping.is_executable => Look::Executable,
        _ if start.is_multiple_of(ARENA_BYTES) && after.is_some_and(is_rest_of_arena) => {
            Look::Arena
        }
        _ if mapping.is_writable && before.is_some_and(Mapping::is_guard) => Look::Stack,
        _ => return None,
    })
}

/// Takes the pages that hold so many bytes off the start of an area, and returns how much of them is resident.
fn take_front(area: &mut Area, bytes: u64) -> u64 {
    let length = bytes
        .min(area.addresses.end - area.addresses.start)
        .next_multiple_of(page());
    let (before, start) = (area.resident_bytes(), area.addresses.start + length);
    area.addresses.start = start;
    area.unplaced_bytes = area.unplaced_bytes.saturating_sub(length);
    area.resident.retain_mut(|run| {
        run.start = run.start.max(start);
        !run.is_empty()
    });
    before - area.resident_bytes()
}

struct Scan {
    map: Option<PageMap>,
    /// How much more of the addresses may be read.
    reach: u64,
    /// The mappings up to here will all be read.
    until: u64,
}

impl Scan {
    fn visit(&mut self, mapping: &Mapping, visit: impl FnMut(Range<u64>, u64)) -> Option<()> {
        self.reach = self.reach.checked_sub(mapping.length())?;
        self.map
            .as_mut()?
            .visit(mapping.addresses.clone(), self.until, visit)
    }

    /// The resident bytes that are a file's, and those that are anonymous.
    fn count(&mut self, mapping: &Mapping) -> Option<[u64; 2]> {
        if let Some(sizes) = mapping.sizes {
            return Some([
                sizes.resident_bytes.saturating_sub(sizes.anonymous_bytes),
                sizes.anonymous_bytes,
            ]);
        }
        let mut bytes = [0; 2];
        self.visit(mapping, |pages, flags| {
            if flags & PRESENT != 0 {
                bytes[usize::from(flags & OF_A_FILE == 0)] += pages.end - pages.start;
            }
        })?;
        Some(bytes)
    }

    fn area(&mut self, mapping: &Mapping) -> Option<Area> {
        let mut area = Area {
            addresses: mapping.addresses.clone(),
            ..Area::default()
        };
        let (mut runs, mut exclusive_bytes) = (Vec::new(), 0);
        let read = self.visit(mapping, |pages, flags| {
            if flags & GUARD != 0 && pages.start == mapping.addresses.start {
                area.look = Look::Stack;
            }
            if flags & PRESENT != 0 {
                exclusive_bytes += (pages.end - pages.start) * u64::from(flags & EXCLUSIVE != 0);
                runs.push((pages, flags & EXCLUSIVE == 0));
            }
        });
        if read.is_none() {
            area.unplaced_bytes = mapping.sizes?.resident_bytes;
            return Some(area);
        }
        // A shared page that the mapping's own count leaves no room for is the page of zeros.
        let mut room = mapping.sizes.map_or(u64::MAX, |sizes| {
            sizes.resident_bytes.saturating_sub(exclusive_bytes)
        });
        for (mut pages, is_shared) in runs {
            if is_shared {
                pages.end = pages.start + room.min(pages.end - pages.start);
                room -= pages.end - pages.start;
                area.is_inherited |= !pages.is_empty();
            }
            match area.resident.last_mut() {
                Some(last) if last.end == pages.start => last.end = pages.end,
                _ => area.resident.extend((!pages.is_empty()).then_some(pages)),
            }
        }
        Some(area)
    }
}
