//! Figures and names as people read them.

pub(crate) fn bytes(bytes: impl Into<i128>) -> String {
    let bytes = bytes.into();
    let size = bytesize::ByteSize(bytes.unsigned_abs() as u64);
    format!(
        "{}{}",
        if bytes < 0 { "-" } else { "" },
        size.display().iec()
    )
}

/// A count with commas between the thousands.
pub(crate) fn count(count: impl Into<i128>) -> String {
    let count = count.into();
    format!(
        "{}{}",
        if count < 0 { "-" } else { "" },
        indicatif::HumanCount(count.unsigned_abs() as u64)
    )
}

pub(crate) fn duration(nanoseconds: u64) -> String {
    match nanoseconds {
        0..1_000 => format!("{nanoseconds} ns"),
        1_000..1_000_000 => format!("{:.1} µs", nanoseconds as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", nanoseconds as f64 / 1e6),
        _ => format!("{:.3} s", nanoseconds as f64 / 1e9),
    }
}

/// A duration for a sentence, with no more digits than matter.
pub(crate) fn span(nanoseconds: u64) -> String {
    let seconds = nanoseconds as f64 / 1e9;
    match seconds {
        ..1.0 => duration(nanoseconds),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// `1 block`, `2 blocks`.
pub(crate) fn counted(number: i64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `tokio` for `tokio-1.55.0`, as a package manager unpacks it.
pub(crate) fn without_version(folder: &str) -> Option<&str> {
    folder.match_indices(['-', '@']).find_map(|(at, _)| {
        let mut numbers = folder[at + 1..]
            .trim_start_matches('v')
            .split(['.', '-', '+']);
        let mut has_number = || {
            numbers
                .next()
                .is_some_and(|text| text.parse::<u32>().is_ok())
        };
        (folder[at..].contains('.') && has_number() && has_number()).then(|| &folder[..at])
    })
}

/// Whether a path lies in Windows' own folder.
pub fn is_of_windows(path: &str) -> bool {
    path.get(1..11)
        .is_some_and(|folder| folder.eq_ignore_ascii_case(r":\Windows\"))
}
