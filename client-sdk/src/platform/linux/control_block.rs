//! What glibc's record of a thread, which `pthread_self` points to, says of the thread's stack.

/// The smallest there is.
const PAGE: u64 = 4096;
/// No version's `struct pthread` is longer.
pub(crate) const CONTROL_BLOCK_BYTES: u64 = PAGE;
/// Nor is any shorter, on either processor.
pub(super) const LEAST_CONTROL_BLOCK_BYTES: u64 = 1760;

/// Where a thread's stack begins, and whether the C library has made it, with a guard. The main
/// thread has none. The fields' place differs between versions, but they follow each other: start, size and guard.
pub(crate) fn stack_start(
    control_block: u64,
    mut word: impl FnMut(u64) -> u64,
) -> Option<(u64, bool)> {
    let mut fields = (control_block..control_block.checked_add(CONTROL_BLOCK_BYTES)?).step_by(8);
    fields.find_map(|at| {
        let [start, size, guard] = [0, 8, 16].map(|offset| word(at + offset));
        let above = start.checked_add(size)?.checked_sub(control_block)?;
        let fits = (PAGE..control_block).contains(&start)
            && size >= 4 * PAGE
            && (1..=2 * CONTROL_BLOCK_BYTES).contains(&above);
        (fits && guard < size && guard.is_multiple_of(PAGE)).then_some((start, guard > 0))
    })
}
