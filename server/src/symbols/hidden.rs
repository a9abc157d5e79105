//! Names a few functions of a stripped glibc that decide whose a block is.
//!
//! An exported function that ends by jumping to one of these leaves no frame, so the stack would have no name at all.

use addr2line::gimli::{BaseAddresses, EhFrameHdr, LittleEndian, Pointer};
use std::ops::Range;

/// An exported function, and the one that it jumps to.
pub(super) const JUMPS: [(&str, &str); 9] = [
    ("localtime", "__tz_convert"),
    ("dcgettext", "__dcigettext"),
    ("__cxa_atexit", "__internal_atexit"),
    ("setenv", "__add_to_environ"),
    ("mbsrtowcs", "__mbsrtowcs_l"),
    ("wcrtomb", "__wcrtomb_internal"),
    ("vsyslog", "__vsyslog_internal"),
    ("__nss_database_get", "nss_database_check_reload_and_get"),
    ("fopen", "__fopen_internal"),
];

/// Where each function begins, ascending, from the section `.eh_frame_hdr` at this address.
pub(super) fn function_starts(section: &[u8], address: u64) -> Option<Vec<u64>> {
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let header = EhFrameHdr::new(section, LittleEndian)
        .parse(&bases, 8)
        .ok()?;
    let table = header.table()?;
    let (mut rows, mut starts) = (table.iter(&bases), Vec::new());
    while let Ok(Some((Pointer::Direct(start), _))) = rows.next() {
        starts.push(start);
    }
    Some(starts)
}

/// The one other function to whose start this x86-64 code jumps. Other bytes all but never spell such a jump.
pub(super) fn jump_target(code: &[u8], address: u64, starts: &[u64]) -> Option<Range<u64>> {
    let own = address..address.checked_add(code.len() as u64)?;
    let mut targets = (0..code.len()).filter_map(|at| {
        let distance = match code[at..] {
            [0xe9, a, b, c, d, ..] => i64::from(i32::from_le_bytes([a, b, c, d])) + 5,
            _ => return None,
        };
        let target = (address + at as u64).wrapping_add_signed(distance);
        let index = starts.binary_search(&target).ok()?;
        Some(target..*starts.get(index + 1)?).filter(|_| !own.contains(&target))
    });
    let first = targets.next()?;
    targets.all(|other| other == first).then_some(first)
}
