//! Messages for the user. `eprintln!` panics once their reader has gone, which would cost a recording its end.

/// Prints a line to standard error.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write;
        // One write, since the profiled program may be writing there too.
        drop(std::io::stderr().write_all((format!($($line)*) + "\n").as_bytes()))
    }};
}
