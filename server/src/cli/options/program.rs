//! The program that `run` and `record` start.

use std::ffi::OsString;

/// The program to profile.
#[derive(clap::Args)]
pub struct ProgramArgs {
    /// Also profile each process that the program forks or starts, as a run of its own
    #[arg(long)]
    pub follow: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<OsString>,
}
