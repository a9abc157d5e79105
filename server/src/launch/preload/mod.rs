//! Gets the profiler into a program that does not link it.

#[cfg(preloads)]
mod library;
#[cfg(preloads)]
mod obstacles;

#[cfg(attaches)]
pub use library::BYTES as LIBRARY_BYTES;
#[cfg(preloads)]
pub use library::Library;

/// Why the program cannot be profiled, if that shows in its file.
#[cfg(preloads)]
pub fn obstacle(program: &std::ffi::OsStr) -> Option<&'static str> {
    obstacles::Program::of(program)?
        .obstacle()
        .filter(|found| !found.links_the_sdk)
        .map(|found| found.reason)
}

#[cfg(not(preloads))]
pub fn obstacle(_program: &std::ffi::OsStr) -> Option<&'static str> {
    None
}

/// Here only programs that link the SDK can be profiled.
#[cfg(not(preloads))]
pub struct Library;

#[cfg(not(preloads))]
impl Library {
    pub fn preload(
        _command: &mut tokio::process::Command,
        follow: bool,
    ) -> anyhow::Result<Option<Self>> {
        anyhow::ensure!(!follow, "--follow needs Linux on x86-64 or 64-bit Arm");
        Ok(None)
    }
}
