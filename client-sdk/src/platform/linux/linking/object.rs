//! The dynamic symbols and the slots of one loaded object.

use crate::platform::linux::{cpu::ADDRESS_RELOCATIONS, pages::page_bytes};
use std::{
    ffi::CStr,
    mem::offset_of,
    ops::Range,
    ptr, slice,
    sync::atomic::{AtomicUsize, Ordering::Relaxed, Ordering::Release},
};

/// Tags of the dynamic section.
const PLT_RELOCATION_BYTES: usize = 2;
const OLD_HASH: usize = 4;
const NAMES: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATION_BYTES: usize = 8;
const OWN_NAME: usize = 14;
const PLT_RELOCATIONS: usize = 23;
const VERSIONS: usize = 0x6fff_fff0;
const GNU_HASH: usize = 0x6fff_fef5;
const RELATIVE_RELOCATIONS: usize = 0x6fff_fff9;

/// `STT_OBJECT` and `STT_FUNC`. The value of any other kind of symbol is not the address that it stands for.
const PLAIN_KINDS: [u8; 2] = [1, 2];

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: usize,
}

/// A loaded executable or library.
pub struct Linked<'a> {
    bias: usize,
    headers: &'a [libc::Elf64_Phdr],
    dynamic: &'a [[usize; 2]],
}

/// A definition in an object's table.
#[derive(Clone, Copy)]
pub struct Symbol {
    /// What the loader would bind to now.
    pub address: usize,
    /// Where the table has that, less the bias.
    place: usize,
}

impl<'a> Linked<'a> {
    /// `None` if it is linked statically.
    ///
    /// # Safety
    /// These describe an object that the loader has mapped, and that stays for `'a`.
    pub unsafe fn new(bias: usize, headers: &'a [libc::Elf64_Phdr]) -> Option<Self> {
        let segment = headers
            .iter()
            .find(|header| header.p_type == libc::PT_DYNAMIC)?;
        let start = ptr::with_exposed_provenance(bias.wrapping_add(segment.p_vaddr as usize));
        // SAFETY: the caller vouches for the object.
        let entries: &[[usize; 2]] =
            unsafe { slice::from_raw_parts(start, segment.p_memsz as usize / 16) };
        Some(Self {
            bias,
            headers,
            dynamic: entries.split(|entry| entry[0] == 0).next()?,
        })
    }

    /// What the loader has added to the addresses of the file.
    pub fn bias(&self) -> usize {
        self.bias
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }

    pub fn is_the_program(&self) -> bool {
        // SAFETY: the call has no preconditions.
        self.headers.as_ptr().addr() == unsafe { libc::getauxval(libc::AT_PHDR) } as usize
    }

    pub fn is_the_loader(&self) -> bool {
        self.symbol("_rtld_global").is_some()
    }

    /// The name that a library was linked with.
    pub fn own_name(&self) -> Option<&'a CStr> {
        let start = self.table(NAMES)? + self.value(OWN_NAME)?;
        // SAFETY: it is a C string in the object's table.
        Some(unsafe { CStr::from_ptr(ptr::with_exposed_provenance(start)) })
    }

    pub fn is_glibc(&self) -> bool {
        self.symbol("gnu_get_libc_version").is_some()
    }

    pub fn symbol(&self, name: &str) -> Option<Symbol> {
        self.definitions(name).next().map(|(_, symbol)| symbol)
    }

    /// The version of a symbol that a new program gets, and the earlier ones that are the same function.
    pub fn current_symbols(&self, name: &str) -> impl Iterator<Item = Symbol> {
        const OUTDATED: u16 = 0x8000;
        // SAFETY: the table has an entry for each symbol.
        let is_current = |index: usize| unsafe {
            let versions = self
                .table(VERSIONS)
                .map(ptr::with_exposed_provenance::<u16>);
            versions.is_none_or(|versions| versions.add(index).read() & OUTDATED == 0)
        };
        let current = self.definitions(name).find(|&(index, _)| is_current(index));
        let symbols = self.definitions(name).map(|(_, symbol)| symbol);
        symbols.filter(move |symbol| current.is_some_and(|it| it.1.address == symbol.address))
    }

    /// Each with its index.
    fn definitions(&self, name: &str) -> impl Iterator<Item = (usize, Symbol)> {
        self.candidates(name)
            .unwrap_or_default()
            .filter_map(move |index| {
                let (place, entry) = self.entry(index)?;
                let is_defined =
                    entry.st_shndx != 0 && PLAIN_KINDS.contains(&(entry.st_info & 0xf));
                let symbol = Symbol {
                    address: self.bias.wrapping_add(entry.st_value as usize),
                    place: place + offset_of!(libc::Elf64_Sym, st_value),
                };
                (is_defined && self.name_of(&entry)? == name.as_bytes()).then_some((index, symbol))
            })
    }

    /// Whether it has a slot for this symbol.
    pub fn imports(&self, name: &str) -> bool {
        self.relocations().any(|relocation| {
            let entry = self.entry(relocation.symbol as usize);
            entry.and_then(|(_, entry)| self.name_of(&entry)) == Some(name.as_bytes())
        })
    }

    /// Whether any slot holds this address.
    pub fn is_bound_to(&self, address: usize) -> bool {
        self.slots().any(|slot| word(slot).load(Relaxed) == address)
    }

    /// Has the loader find each symbol at the address that goes with it. False if the table could not be written.
    ///
    /// # Safety
    /// The symbols are this object's, and each address is that of a function which can stand in for it for ever.
    pub unsafe fn redefine(&self, changes: impl IntoIterator<Item = (Symbol, usize)>) -> bool {
        let unbiased = |address: usize| address.wrapping_sub(self.bias);
        let words = changes
            .into_iter()
            .map(|(symbol, new)| (symbol.place, unbiased(symbol.address), unbiased(new)));
        self.replace(words.collect())
    }

    /// Like [`rebind`](super::rebind), for this object alone.
    ///
    /// # Safety
    /// As there, and the loader is not binding the object.
    pub unsafe fn rebind(
        &self,
        changes: &[(usize, usize)],
        is_wanted: impl Fn(usize) -> bool,
    ) -> bool {
        // Most slots lead into other objects, and are passed over quickly.
        let olds = || changes.iter().map(|&(old, _)| old);
        let span = olds().min().unwrap_or(1)..=olds().max().unwrap_or(0);
        let words = self.slots().filter_map(|slot| {
            let bound = Some(word(slot).load(Relaxed)).filter(|bound| span.contains(bound))?;
            let &(_, new) = changes.iter().find(|&&(old, _)| old == bound)?;
            is_wanted(slot).then_some((slot, bound, new))
        });
        self.replace(words.collect())
    }

    /// Takes each word's address, what it must still hold, and what it is to hold.
    fn replace(&self, mut words: Vec<(usize, usize, usize)>) -> bool {
        words.sort_unstable();
        let mut pages = words.chunk_by(|one, other| one.0 / page_bytes() == other.0 / page_bytes());
        pages.all(|words| {
            let (page, access) = (
                words[0].0 / page_bytes() * page_bytes(),
                self.access_at(words[0].0),
            );
            // SAFETY: the page only gains a right, and then has those that the loader gave it.
            let allow = |wanted: i32| unsafe {
                access & libc::PROT_WRITE != 0
                    || libc::syscall(libc::SYS_mprotect, page, page_bytes(), wanted) == 0
            };
            allow(access | libc::PROT_WRITE) && {
                for &(place, old, new) in words {
                    // A variable that merely began as the function's address may have been set since.
                    let _ = word(place).compare_exchange(old, new, Release, Relaxed);
                }
                allow(access);
                true
            }
        })
    }

    fn access_at(&self, address: usize) -> i32 {
        let Range { start, end } = self.fixed_after_binding();
        if (start / page_bytes()..end / page_bytes()).contains(&(address / page_bytes())) {
            return libc::PROT_READ;
        }
        let flags = self
            .segment_at(address)
            .map_or(0, |segment| segment.p_flags);
        let right = |flag: u32, right: i32| if flags & flag == 0 { 0 } else { right };
        libc::PROT_READ | right(libc::PF_W, libc::PROT_WRITE) | right(libc::PF_X, libc::PROT_EXEC)
    }

    fn fixed_after_binding(&self) -> Range<usize> {
        let mut headers = self.headers.iter();
        let segment = headers.find(|header| header.p_type == libc::PT_GNU_RELRO);
        segment.map_or(0..0, |segment| self.range(segment))
    }

    /// The loader looks its own allocator up by hand, and keeps it among the words that it then protects.
    fn slots(&self) -> impl Iterator<Item = usize> {
        let relocated = self
            .relocations()
            .map(|relocation| self.bias.wrapping_add(relocation.offset));
        let Range { start, end } = match self.is_the_loader() {
            true => self.fixed_after_binding(),
            false => 0..0,
        };
        relocated
            .chain((start.next_multiple_of(8)..end).step_by(8))
            .filter(|&slot| slot.is_multiple_of(8) && self.holds(slot))
    }

    fn relocations(&self) -> impl Iterator<Item = &'a Relocation> {
        let list = |table: usize, bytes: usize| match self.table(table).zip(self.value(bytes)) {
            // SAFETY: the loader has mapped the table, which never changes.
            Some((start, bytes)) => unsafe {
                let count = bytes / size_of::<Relocation>();
                slice::from_raw_parts(ptr::with_exposed_provenance::<Relocation>(start), count)
            },
            None => &[],
        };
        (list(RELOCATIONS, RELOCATION_BYTES).iter())
            .skip(self.value(RELATIVE_RELOCATIONS).unwrap_or(0))
            .chain(list(PLT_RELOCATIONS, PLT_RELOCATION_BYTES))
            .filter(|relocation| ADDRESS_RELOCATIONS.contains(&relocation.kind))
    }

    /// The indices of the symbols that may have this name.
    fn candidates(&self, name: &str) -> Option<Range<usize>> {
        // SAFETY: only words that the table's own header counts are asked for.
        let number = |table: usize, index: usize| unsafe {
            ptr::with_exposed_provenance::<u32>(table).add(index).read() as usize
        };
        let Some(table) = self.table(GNU_HASH) else {
            return Some(0..number(self.table(OLD_HASH)?, 1));
        };
        let hash = name.bytes().fold(5381u32, |hash, byte| {
            hash.wrapping_mul(33).wrapping_add(byte.into())
        });
        let [buckets, first_hashed, filter_words] = [0, 1, 2].map(|index| number(table, index));
        let buckets_at = 4 + 2 * filter_words;
        let first = number(table, buckets_at + (hash as usize).checked_rem(buckets)?);
        if first < first_hashed.max(1) {
            return None;
        }
        let ends_chain =
            |&index: &usize| number(table, buckets_at + buckets + index - first_hashed) & 1 != 0;
        Some(first..(first..).find(ends_chain)? + 1)
    }

    fn entry(&self, index: usize) -> Option<(usize, libc::Elf64_Sym)> {
        let place = self.table(SYMBOLS)? + index * size_of::<libc::Elf64_Sym>();
        // SAFETY: the index is from one of the object's own tables.
        Some((place, unsafe {
            ptr::with_exposed_provenance::<libc::Elf64_Sym>(place).read()
        }))
    }

    fn name_of(&self, entry: &libc::Elf64_Sym) -> Option<&'a [u8]> {
        let start = self.table(NAMES)? + entry.st_name as usize;
        // SAFETY: a symbol's name is a C string in its object's table.
        Some(unsafe { CStr::from_ptr(ptr::with_exposed_provenance(start)) }.to_bytes())
    }

    fn value(&self, tag: usize) -> Option<usize> {
        let entry = self.dynamic.iter().find(|entry| entry[0] == tag)?;
        Some(entry[1])
    }

    /// The loader has added the bias, unless it could not write to the dynamic section.
    fn table(&self, tag: usize) -> Option<usize> {
        let value = self.value(tag)?;
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .find(|&address| self.holds(address))
    }

    fn segment_at(&self, address: usize) -> Option<&libc::Elf64_Phdr> {
        let mut headers = self.headers.iter();
        headers
            .find(|header| header.p_type == libc::PT_LOAD && self.range(header).contains(&address))
    }

    fn range(&self, segment: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(segment.p_vaddr as usize);
        start..start.wrapping_add(segment.p_memsz as usize)
    }
}

fn word<'a>(address: usize) -> &'a AtomicUsize {
    // SAFETY: only aligned words of a loaded object come here. One that is read-only is only loaded.
    unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) }
}
