//! Reads the map in which a JIT compiler names its code for `perf`: lines of a start, a length and a name.
//!
//! The file only grows, and a later line replaces what it covers. Names stay in the file until one is needed.

use crate::platform::{Process, jit::MapPlace};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
};

const MAX_ENTRIES: usize = 1 << 20;
const MAX_LINE_BYTES: u64 = 4096;
/// A reading that is further behind gives no names, so that it never holds the snapshots up for long.
const MAX_BYTES_AT_ONCE: u64 = 64 << 20;
/// How V8 begins a function's line, in its various versions, and marks how far it is optimised.
const V8_KINDS: [&str; 6] = [
    "JS:",
    "LazyCompile:",
    "Function:",
    "InterpretedFunction:",
    "Script:",
    "Eval:",
];
const V8_TIERS: [char; 5] = ['~', '^', '+', '*', '\''];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct JitFunction {
    pub name: String,
    /// Only JavaScript has these. The line is the function's first.
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    end: u64,
    /// Where the file has the name.
    name_at: u64,
    name_bytes: u16,
    identity: Option<(u32, u32)>,
}

#[derive(Default)]
pub(crate) struct PerfMap {
    place: Option<MapPlace>,
    file: Option<File>,
    entries: BTreeMap<u64, Entry>,
    read_bytes: u64,
    /// The bytes from `read_bytes` on are the rest of a line that was too long.
    is_in_long_line: bool,
    /// Whether the file has been read to its end; `None` if it has not been looked at lately.
    is_current: Option<bool>,
    trouble: Option<String>,
}

impl PerfMap {
    pub fn of(process: Process) -> Self {
        Self {
            place: MapPlace::of(process),
            ..Self::default()
        }
    }

    /// The compiler may have written more.
    pub fn outdate(&mut self) {
        self.is_current = None;
    }

    /// Whether names have been looked for, and there is no map.
    pub fn is_missed(&self) -> bool {
        self.is_current.is_some() && self.file.is_none() && self.place.is_some()
    }

    /// Why there are no names from now on, in a whole sentence. It is given once.
    pub fn take_trouble(&mut self) -> Option<String> {
        self.trouble.take()
    }

    /// The function and line that `identify` has given for the code at this address, now or earlier.
    pub fn identify(
        &mut self,
        address: u64,
        identify: impl FnOnce(JitFunction) -> (u32, u32),
    ) -> Option<(u32, u32)> {
        if self.is_current.is_none() {
            self.is_current = Some(self.catch_up().is_some());
        }
        let (_, entry) = (self.entries.range_mut(..=address).next_back())
            .filter(|(_, entry)| self.is_current == Some(true) && address < entry.end)?;
        if entry.identity.is_none() {
            let (mut file, mut name) = (self.file.as_ref()?, vec![0; entry.name_bytes.into()]);
            file.seek(SeekFrom::Start(entry.name_at)).ok()?;
            file.read_exact(&mut name).ok()?;
            entry.identity = Some(identify(JitFunction::parse(&String::from_utf8_lossy(
                &name,
            ))));
        }
        entry.identity
    }

    fn give_up(&mut self, trouble: String) {
        *self = Self {
            trouble: Some(trouble),
            ..Self::default()
        };
    }

    fn catch_up(&mut self) -> Option<()> {
        if self.file.is_none() {
            match self.place.as_ref()?.open() {
                Ok(file) => self.file = file,
                Err(refusal) => self.give_up(refusal),
            }
        }
        let mut file = self.file.as_ref()?;
        // Some compilers write the whole map anew when they are asked for it.
        if file.metadata().ok()?.len() < self.read_bytes {
            (self.entries, self.read_bytes, self.is_in_long_line) = Default::default();
        }
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        let (mut rest, mut line) = (BufReader::new(file), Vec::new());
        let limit = self.read_bytes + MAX_BYTES_AT_ONCE;
        while self.read_bytes < limit && self.entries.len() < MAX_ENTRIES {
            line.clear();
            let length = (&mut rest)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .ok()? as u64;
            let is_ended = line.pop_if(|byte| *byte == b'\n').is_some();
            if !is_ended && length < MAX_LINE_BYTES {
                return Some(());
            }
            if !std::mem::replace(&mut self.is_in_long_line, !is_ended) {
                add(&mut self.entries, &line, self.read_bytes);
            }
            self.read_bytes += length;
        }
        if self.entries.len() >= MAX_ENTRIES {
            self.give_up(format!(
                "The perf map names more than {MAX_ENTRIES} pieces of code, so later ones show as addresses."
            ));
        }
        None
    }
}

fn add(entries: &mut BTreeMap<u64, Entry>, line: &[u8], line_at: u64) -> Option<()> {
    let mut fields = line.splitn(3, |&byte| byte == b' ');
    let mut number = || {
        u64::from_str_radix(
            str::from_utf8(fields.next()?)
                .ok()?
                .trim_start_matches("0x"),
            16,
        )
        .ok()
    };
    let start = number()?;
    let end = start.checked_add(number().filter(|&length| length > 0)?)?;
    let name = fields.next().filter(|name| !name.is_empty())?;
    while let Some((&covered, _)) = entries
        .range(..end)
        .next_back()
        .filter(|(_, old)| old.end > start)
    {
        entries.remove(&covered);
    }
    let entry = Entry {
        end,
        name_at: line_at + (line.len() - name.len()) as u64,
        name_bytes: name.len() as u16,
        identity: None,
    };
    entries.insert(start, entry);
    Some(())
}

impl JitFunction {
    fn parse(text: &str) -> Self {
        Self::parse_javascript(text).unwrap_or_else(|| Self {
            name: text.trim_end().into(),
            ..Self::default()
        })
    }

    /// Both the name and the path may have spaces, as in `JS:*get size /my app/a.js:12:5`.
    fn parse_javascript(text: &str) -> Option<Self> {
        let (kind, rest) = V8_KINDS
            .iter()
            .find_map(|kind| Some((*kind, text.strip_prefix(kind)?)))?;
        let mut parts = rest.trim_start_matches(V8_TIERS).rsplitn(3, ':');
        let (_column, line, rest) = (parts.next()?, parts.next()?.parse().ok()?, parts.next()?);
        let starts = [" /", " file://", " node:"]
            .iter()
            .filter_map(|start| rest.find(start));
        let (name, file) = rest.split_at(starts.min().or_else(|| rest.rfind(' '))?);
        let name = match name {
            "" if matches!(kind, "Script:" | "Eval:") => "<module>",
            "" => "<anonymous>",
            name => name,
        };
        Some(Self {
            name: name.into(),
            file: match &file[1..] {
                "" => "<anonymous>".into(),
                file => file
                    .strip_prefix("file://")
                    .map_or_else(|| file.into(), unescape),
            },
            line,
        })
    }
}

/// The path in a URL.
fn unescape(url: &str) -> String {
    let mut pieces = url.split('%');
    let mut path = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)))
        {
            Some((byte, rest)) => path.extend([byte].into_iter().chain(rest.bytes())),
            None => path.extend([b'%'].into_iter().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&path).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use std::io::Write;

    #[test]
    fn v8s_lines_give_a_function_a_file_and_a_line() {
        for (text, name, file, line) in [
            ("JS:*keep /app/a.js:12:5", "keep", "/app/a.js", 12),
            (
                "LazyCompile:~get size /my app/a.js:3:1",
                "get size",
                "/my app/a.js",
                3,
            ),
            (
                "JS:^ file:///my%20app/100%.mjs:7:9",
                "<anonymous>",
                "/my app/100%.mjs",
                7,
            ),
            (
                "Script:~ node:internal/main:1:1",
                "<module>",
                "node:internal/main",
                1,
            ),
            ("JS:+*'f [eval]:1:2", "f", "[eval]", 1),
            ("Builtin:ArrayMap", "Builtin:ArrayMap", "", 0),
            ("void Shop.add(int) ", "void Shop.add(int)", "", 0),
        ] {
            let (name, file) = (name.into(), file.into());
            assert_eq!(JitFunction::parse(text), JitFunction { name, file, line });
        }
    }

    /// A map, and the compiler's end of its file.
    fn open() -> (PerfMap, File) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let map = PerfMap {
            file: Some(file.reopen().unwrap()),
            ..PerfMap::default()
        };
        (map, file.into_file())
    }

    /// The number that the name ends in, and its length.
    fn name_at(map: &mut PerfMap, address: u64) -> Option<(u32, u32)> {
        map.outdate();
        map.identify(address, |JitFunction { name, .. }| {
            (
                name.trim_start_matches('f').parse().unwrap_or(0),
                name.len() as u32,
            )
        })
    }

    #[test]
    fn bad_lines_are_skipped_and_a_long_or_unfinished_one_names_nothing_else() {
        let (mut map, mut file) = open();
        let long = format!("10 10 {}40 8 inside\n", "x".repeat(4090));
        write!(
            file,
            "\n20 0 empty\nffffffffffffffff 2 wraps\nzz 1 a\n30 4\n{long}0x50 0x8 f1"
        )
        .unwrap();
        assert_eq!(name_at(&mut map, 0x10), Some((0, 4090)));
        for address in [0x20, 0x30, 0x40, 0x50, u64::MAX] {
            assert_eq!(name_at(&mut map, address), None, "{address:x}");
        }
        file.write_all(b"2\n").unwrap();
        assert_eq!(name_at(&mut map, 0x57), Some((12, 3)));
    }

    proptest! {
        #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn an_address_has_the_last_code_that_was_put_there_unless_that_was_overwritten(
            pieces in prop::collection::vec((0..60u64, 1..12u64), 1..20),
        ) {
            let (mut map, mut file) = open();
            let mut owners = [None; 72];
            for (number, &(start, length)) in pieces.iter().enumerate() {
                writeln!(file, "{start:x} {length:x} f{number}").unwrap();
                let range = start as usize..(start + length) as usize;
                let gone = owners[range.clone()].to_vec();
                owners.iter_mut().filter(|owner| gone.contains(owner)).for_each(|owner| *owner = None);
                owners[range].fill(Some(number));
                for (address, owner) in (0..).zip(owners) {
                    prop_assert_eq!(name_at(&mut map, address).map(|(number, _)| number as usize), owner);
                }
            }
        }
    }
}
