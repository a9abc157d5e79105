//! Tells which file a heap dump's memory map means. The map has no build ids, so the proof is circumstantial.

use super::file::{Format, SymbolFile};
use super::{PathOrigin, Symbolizer};
use crate::platform;
use heapline_proto::v1::Module;
use object::{Architecture, Object, ObjectSegment, ReadCache, ReadRef};
use std::path::Path;
use std::time::SystemTime;

/// Where a signal's handler or a coroutine allocated, a few addresses of a stack follow no call.
const MAX_STRAY_SHARE: f64 = 0.1;

/// A file that a process had mapped.
pub struct MappedCode<'a> {
    pub path: &'a str,
    pub inode: u64,
    /// The return addresses that lie in it, as offsets in the file.
    pub returns: &'a [u64],
}

pub struct Identified {
    pub module: Module,
    /// The same addresses, as the module counts them.
    pub returns: Vec<u64>,
}

impl Symbolizer {
    /// The file at the path counts if it has the map's inode and was there when the dump was `written`. So does one of
    /// the same name in our folders. Either must have its calls where the dump's stacks return to.
    pub fn identify(
        &self,
        code: &MappedCode,
        written: SystemTime,
        paths: PathOrigin,
    ) -> Option<Identified> {
        let path = Path::new(code.path);
        let is_unchanged = || {
            let metadata = path.metadata().ok()?;
            Some(platform::inode(&metadata)? == code.inode && metadata.modified().ok()? <= written)
        };
        let own =
            (paths == PathOrigin::Local && path.is_absolute() && is_unchanged() == Some(true))
                .then(|| examine(path, code, MAX_STRAY_SHARE));
        own.flatten().or_else(|| {
            let supplied = self.search.named(path.file_name()?);
            let mut fitting = supplied.iter().filter_map(|path| examine(path, code, 0.0));
            let first = fitting.next()?;
            // Of two builds that fit, either may be the wrong one.
            fitting
                .all(|other| other.module.build_id == first.module.build_id)
                .then_some(first)
        })
    }
}

fn examine(path: &Path, code: &MappedCode, max_stray_share: f64) -> Option<Identified> {
    let file = SymbolFile::open(path).filter(|file| file.format == Format::Elf)?;
    let cache = ReadCache::new(file.handle().ok()?);
    let parsed = object::File::parse(&cache).ok()?;
    let segments: Vec<_> = (parsed.segments())
        .map(|segment| (segment.file_range(), segment.address()))
        .collect();
    let (mut returns, mut strays) = (Vec::new(), 0_u32);
    for &offset in code.returns {
        let holds =
            |&&((start, size), _): &&((u64, u64), u64)| offset > start && offset - start <= size;
        let &((start, _), address) = segments.iter().find(holds)?;
        returns.push(address.wrapping_add(offset - start));
        let before = (&cache).read_bytes_at(offset.checked_sub(8)?, 8).ok()?;
        strays += u32::from(!ends_in_call(
            before.try_into().ok()?,
            parsed.architecture(),
        ));
    }
    let module = Module {
        path: std::path::absolute(path).ok()?.to_str()?.into(),
        build_id: file.build_id.clone(),
        load_bias: 0,
        file_size: file.stamp.size,
        file_modified_unix_ns: file.stamp.modified_unix_ns,
    };
    (f64::from(strays) <= max_stray_share * returns.len() as f64)
        .then_some(Identified { module, returns })
}

fn ends_in_call(code: [u8; 8], architecture: Architecture) -> bool {
    match architecture {
        Architecture::X86_64 | Architecture::I386 => {
            code[3] == 0xe8 || (0..7).any(|at| indirect_call_length(&code[at..]) == Some(8 - at))
        }
        Architecture::Aarch64 => {
            let word = u32::from_le_bytes([code[4], code[5], code[6], code[7]]);
            // BL, or BLR with or without authentication.
            word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000
        }
        _ => false,
    }
}

/// x86's `FF /2`, whose length follows from its ModRM and SIB bytes.
fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let &[0xff, operand, ref rest @ ..] = code else {
        return None;
    };
    let (mode, has_index) = (operand >> 6, operand >> 6 != 3 && operand & 7 == 4);
    let base = if has_index {
        rest.first()? & 7
    } else {
        operand & 7
    };
    let displacement = match (mode, base) {
        (1, _) => 1,
        (2, _) | (0, 5) => 4,
        _ => 0,
    };
    (operand >> 3 & 7 == 2).then_some(2 + usize::from(has_index) + displacement)
}
