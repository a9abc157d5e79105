//! Messages for the user. `eprintln!` panics once their reader has gone, which would cost a recording its end.

/// Prints a line to standard error.
macro_rules! say {
    ($($line:tt)*) => {{
        use std::io::Write;
        drop(writeln!(std::io::stderr(), $($line)*))
    }};
}
