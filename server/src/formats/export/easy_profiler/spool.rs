//! Lists that grow side by side but are written one after another, with their bulk on disk meanwhile.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

/// Beyond this much in all, what the lists hold moves to the file.
const MEMORY_BYTES: usize = 8 << 20;

#[derive(Default)]
struct List {
    items: u64,
    /// Offsets and lengths in the file. `recent` follows them.
    stored: Vec<(u64, u64)>,
    recent: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Spool {
    lists: Vec<List>,
    file: Option<File>,
    in_memory: usize,
    /// Over all lists, without the sizes in front.
    pub items: u64,
    pub bytes: u64,
}

impl Spool {
    pub fn new_list(&mut self) -> usize {
        self.lists.push(List::default());
        self.lists.len() - 1
    }

    pub fn push(&mut self, list: usize, parts: &[&[u8]]) -> io::Result<()> {
        let list = &mut self.lists[list];
        let size = super::write_item(parts, &mut list.recent)?;
        list.items += 1;
        (self.items, self.bytes, self.in_memory) = (
            self.items + 1,
            self.bytes + size as u64,
            self.in_memory + size,
        );
        if self.in_memory > MEMORY_BYTES {
            self.store()
        } else {
            Ok(())
        }
    }

    /// Writes the list's length and then its items.
    pub fn write(&mut self, list: usize, out: &mut dyn Write) -> io::Result<()> {
        let list = &self.lists[list];
        out.write_all(&(list.items as u32).to_le_bytes())?;
        if let Some(file) = &mut self.file {
            for &(offset, length) in &list.stored {
                file.seek(SeekFrom::Start(offset))?;
                io::copy(&mut file.take(length), out)?;
            }
        }
        out.write_all(&list.recent)
    }

    fn store(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        for list in self.lists.iter_mut().filter(|list| !list.recent.is_empty()) {
            list.stored
                .push((file.stream_position()?, list.recent.len() as u64));
            file.write_all(&std::mem::take(&mut list.recent))?;
        }
        self.in_memory = 0;
        Ok(())
    }
}
