//! heaptrack's data files: one line per string, address, stack, allocation class, event or clock tick.

use super::builder::{Builder, Heap, ImportedSite, WHOLE_STACK};
use super::input::{Input, Result, Stop, bad, text};
use super::limits;
use crate::symbols::demangle;
use heapline_proto::v1::{BlindSpotKind, Figure, Snapshot, SourceFrame};

const NEWEST_FORMAT: u64 = 3;

pub(super) fn recognises(head: &[u8]) -> bool {
    // The version of heaptrack follows, as in "v 10500".
    head.strip_prefix(b"v ")
        .and_then(|rest| rest.get(..5))
        .is_some_and(|version| hex(version).is_some())
}

/// One distinct pair of size and stack.
struct Class {
    size: u64,
    site: u32,
    live: u64,
}

#[derive(Default)]
struct Reader {
    format: u64,
    page_bytes: u64,
    /// The command line can have line breaks in it.
    in_command: bool,
    /// Our ids for the file's numbers. Its 0 is "none", except for classes.
    strings: Vec<String>,
    locations: Vec<u32>,
    stacks: Vec<u32>,
    classes: Vec<Class>,
    heap: Heap,
    /// The class of the last event, if that was an allocation.
    last_allocated: Option<u64>,
    rss_bytes: u64,
    /// The highest resident size reported since the last cut.
    new_rss_bytes: Option<u64>,
    finished: bool,
}

pub(super) fn read(input: &mut Input, builder: &mut Builder) -> Result<()> {
    builder.lacks(&[
        Figure::Blocks,
        Figure::Reallocs,
        Figure::Lifetimes,
        Figure::ZoneAllocations,
    ]);
    let mut reader = Reader::default();
    let mut line = Vec::new();
    while let Some(ended) = input.next_line(&mut line)? {
        // A line without its end may have lost digits.
        if ended || line.starts_with(b"#") {
            reader.line(line.trim_ascii(), builder)?;
        }
    }
    input.cut |= !reader.finished;
    reader.cut(builder.now_ns().saturating_add(1_000_000), builder)
}

impl Reader {
    fn line(&mut self, line: &[u8], builder: &mut Builder) -> Result<()> {
        if self.in_command && !line.starts_with(b"I ") && !line.starts_with(b"s ") {
            builder
                .run
                .command
                .extend(text(line).split_whitespace().map(String::from));
            return Ok(());
        }
        self.in_command = false;
        let Some(&kind) = line.first() else {
            return Ok(());
        };
        let rest = line.get(2..).unwrap_or_default();
        let mut fields = Fields(rest);
        match kind {
            b'+' | b'-' => self.event(kind == b'+', fields.number()?, builder)?,
            b'c' => match fields
                .number()?
                .checked_mul(1_000_000)
                .filter(|&time| time <= i64::MAX as u64)
            {
                Some(time_ns) => self.cut(time_ns, builder)?,
                None => bad!("the time is out of range"),
            },
            b'R' => {
                self.new_rss_bytes = self
                    .new_rss_bytes
                    .max(Some(fields.number()?.saturating_mul(self.page_bytes)))
            }
            b's' => self.string(fields)?,
            b'i' => self.address(fields, builder)?,
            b't' => {
                let (location, parent) = (fields.number()?, fields.number()?);
                let location = match defined(&self.locations, location, "address")? {
                    Some(&location) => location,
                    None => builder.tables.function("[unknown]")?,
                };
                let parent = defined(&self.stacks, parent, "trace")?
                    .copied()
                    .unwrap_or(WHOLE_STACK);
                self.stacks.push(builder.tables.stack(parent, location)?);
            }
            b'a' => {
                let size = fields.number()?;
                let stack = defined(&self.stacks, fields.number()?, "trace")?
                    .copied()
                    .unwrap_or(WHOLE_STACK);
                self.classes.push(Class {
                    size,
                    site: builder.tables.site(ImportedSite {
                        stack,
                        ..ImportedSite::default()
                    })?,
                    live: 0,
                });
            }
            b'v' => self.version(fields, builder)?,
            b'X' => {
                builder.ran(&text(rest));
                self.in_command = true;
            }
            b'I' => self.page_bytes = fields.number()?,
            b'A' => builder.misses(
                BlindSpotKind::LateStart,
                "heaptrack attached to a running process, whose earlier blocks are unknown.",
            )?,
            b'S' => builder.note("Leak suppressions not applied"),
            b'#' => self.finished |= rest.starts_with(b"ips:"),
            b'x' | b'm' => {
                bad!("this is a raw recording; interpret it first, with heaptrack --interpret")
            }
            _ => bad!("a line cannot start with {:?}", char::from(kind)),
        }
        if self
            .strings
            .len()
            .max(self.stacks.len())
            .max(self.classes.len())
            > limits::HELD_ITEMS
        {
            bad!(
                "there are more than {} definitions of one kind, which is the limit",
                limits::HELD_ITEMS
            );
        }
        Ok(())
    }

    fn version(&mut self, mut fields: Fields, builder: &mut Builder) -> Result<()> {
        let version = fields.number()?;
        builder.run.producer = format!(
            "heaptrack {}.{}.{}",
            version >> 16,
            (version >> 8) & 0xff,
            version & 0xff
        );
        self.format = if fields.0.is_empty() {
            1
        } else {
            fields.number()?
        };
        if !(1..=NEWEST_FORMAT).contains(&self.format) {
            bad!(
                "this is heaptrack's format {}, and formats 1 to {NEWEST_FORMAT} are supported",
                self.format
            );
        }
        Ok(())
    }

    fn string(&mut self, mut fields: Fields) -> Result<()> {
        if self.format >= 3 {
            // The length says nothing that the line's end does not.
            fields.number()?;
        }
        if fields.0.len() > limits::STRING_BYTES {
            return Err(Stop::over_limit("a name", limits::STRING_BYTES));
        }
        self.strings.push(readable(&text(fields.0)));
        Ok(())
    }

    fn address(&mut self, mut fields: Fields, builder: &mut Builder) -> Result<()> {
        let string = |number| {
            Ok(defined(&self.strings, number, "string")?
                .cloned()
                .unwrap_or_default())
        };
        let (address, module) = (fields.number()?, string(fields.number()?)?);
        let (mut frames, mut bytes) = (Vec::new(), 0);
        while !fields.0.is_empty() {
            let mut frame = SourceFrame {
                function: string(fields.number()?)?,
                ..SourceFrame::default()
            };
            if !fields.0.is_empty() {
                (frame.file, frame.line) = (string(fields.number()?)?, fields.number()? as u32);
            }
            bytes += frame.function.len() + frame.file.len();
            if bytes > limits::ITEM_BYTES {
                return Err(Stop::over_limit(
                    "the text of one address's frames",
                    limits::ITEM_BYTES,
                ));
            }
            frames.extend((!frame.function.is_empty()).then_some(frame));
        }
        let module = builder.tables.module(&module)?;
        self.locations
            .push(builder.tables.location(module, address, frames)?);
        Ok(())
    }

    fn event(&mut self, allocates: bool, number: u64, builder: &mut Builder) -> Result<()> {
        let Some(class) = self.classes.get_mut(number as usize) else {
            bad!("allocation class {number:x} is used before it is defined");
        };
        let previous = std::mem::replace(&mut self.last_allocated, allocates.then_some(number));
        if allocates {
            class.live += 1;
            self.heap
                .allocate(class.site, class.size, false, builder.now_ns())
        } else if class.live > 0 {
            class.live -= 1;
            self.heap
                .free(class.site, class.size, previous == Some(number))
        } else {
            builder.note("Frees of blocks that were not allocated, skipped");
            Ok(())
        }
    }

    fn cut(&mut self, end_ns: u64, builder: &mut Builder) -> Result<()> {
        self.rss_bytes = self.new_rss_bytes.take().unwrap_or(self.rss_bytes);
        builder.snapshot(Snapshot {
            end_ns,
            rss_bytes: self.rss_bytes,
            ..self.heap.cut()
        })
    }
}

/// Looks up something that the file numbers from 1.
fn defined<'a, T>(table: &'a [T], number: u64, what: &str) -> Result<Option<&'a T>> {
    match number.checked_sub(1).map(|index| table.get(index as usize)) {
        Some(None) => bad!("{what} {number:x} is used before it is defined"),
        found => Ok(found.flatten()),
    }
}

/// heaptrack runs Rust's older names through a C++ demangler, which leaves their escapes and hash.
fn readable(name: &str) -> String {
    let has_hash = |(_, hash): (&str, &str)| hash.len() == 16 && hex(hash.as_bytes()).is_some();
    if !name.rsplit_once("::h").is_some_and(has_hash) {
        return demangle(name);
    }
    let mangled: String = name
        .split("::")
        .map(|part| format!("{}{part}", part.len()))
        .collect();
    Some(demangle(&format!("_ZN{mangled}E")))
        .filter(|name| !name.starts_with("_ZN"))
        .unwrap_or(name.into())
}

/// The rest of a line.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn number(&mut self) -> Result<u64> {
        let (field, rest) = self.0.split_at(
            self.0
                .iter()
                .position(|&byte| byte == b' ')
                .unwrap_or(self.0.len()),
        );
        self.0 = rest.get(1..).unwrap_or_default();
        match hex(field) {
            Some(number) => Ok(number),
            None => {
                bad!(
                    "expected a hexadecimal number, but found {:?}",
                    text(&field[..field.len().min(40)])
                )
            }
        }
    }
}

fn hex(digits: &[u8]) -> Option<u64> {
    let add = |number: u64, &digit| Some(number << 4 | u64::from(char::from(digit).to_digit(16)?));
    (1..=16)
        .contains(&digits.len())
        .then(|| digits.iter().try_fold(0, add))
        .flatten()
}
