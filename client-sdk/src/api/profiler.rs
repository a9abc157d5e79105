//! Starting and stopping.

#[cfg(feature = "enabled")]
use crate::{
    hook,
    session::{self, Heap},
};
use std::{io, path::Path};

/// Starts profiling, with the defaults and what the `HEAPLINE_*` variables say.
///
/// It never fails: a bad setting gets a warning on standard error, and a missing server is waited for.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # unsafe { std::env::set_var("HEAPLINE_FILE", folder.path().join("run")) };
/// let _profiler = heapline::start();
/// ```
#[inline]
pub fn start() -> Profiler {
    Profiler::builder().start()
}

/// Keeps the profiler running. Dropping it, or calling [`std::process::exit`], ends the run and sends what is
/// left, giving up after 1.5 s without progress. If the program goes on allocating after the drop, the run says
/// that its heap is partial.
#[derive(Debug)]
#[must_use = "profiling stops when this is dropped; write `let _profiler = heapline::start();`"]
#[non_exhaustive]
pub struct Profiler {
    #[cfg(feature = "enabled")]
    began_the_run: bool,
}

impl Profiler {
    /// For starting with [options](Builder).
    #[inline]
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Drop for Profiler {
    #[inline]
    fn drop(&mut self) {
        if_enabled!({
            if self.began_the_run {
                session::drop_guard();
            }
        });
    }
}

/// How the heap is recorded.
///
/// ```
/// let builder = heapline::Profiler::builder().heap(heapline::HeapMode::SampledEvery(64 << 10));
/// ```
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum HeapMode {
    /// Every allocation, realloc and free.
    Exact,
    /// A random sample of the blocks, one in about 512 KiB allocated, from which the figures are estimated.
    Sampled,
    /// A random sample, with this mean number of bytes between samples. Blocks this large are all recorded.
    SampledEvery(u64),
    /// The heap is not recorded. Pools still are.
    Off,
}

/// The profiler's options. Where an option's variable is set, the variable wins.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("asteroids.heapline");
/// let profiler = heapline::Profiler::builder()
///     .app("asteroids")
///     .zones(false)
///     .cpu_hz(250)
///     .stash_bytes(8 << 20)
///     .file(&path)
///     .start();
/// drop(profiler);
/// # assert_eq!(path.exists(), cfg!(feature = "enabled"));
/// ```
///
/// For one process of a fleet:
///
/// ```
/// let builder = heapline::Profiler::builder()
///     .url("wss://profiles.example.com")
///     .token("the ingest-only token")
///     .ca_file("/etc/ssl/company.pem")
///     .app_version(env!("CARGO_PKG_VERSION"))
///     .label("region", "eu")
///     .heap(heapline::HeapMode::Sampled);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Builder {
    #[cfg(feature = "enabled")]
    choices: session::Choices,
}

impl Builder {
    /// The name shown for the program (`HEAPLINE_APP`). By default, that of its executable.
    #[inline]
    pub fn app(mut self, name: &str) -> Self {
        if_enabled!({ self.choices.app = Some(name.into()) });
        self
    }

    /// The program's version (`HEAPLINE_APP_VERSION`), by which a fleet's processes are compared.
    #[inline]
    pub fn app_version(mut self, version: &str) -> Self {
        if_enabled!({ self.choices.app_version = Some(version.into()) });
        self
    }

    /// Adds a label by which to pick processes out of a fleet (`HEAPLINE_LABELS=region=eu,role=worker`).
    #[inline]
    pub fn label(mut self, name: &str, value: &str) -> Self {
        if_enabled!({
            self.choices.labels.insert(name.into(), value.into());
        });
        self
    }

    /// The server (`HEAPLINE_URL`). By default `ws://127.0.0.1:7117`, or none if there is a [file](Self::file).
    #[inline]
    pub fn url(mut self, url: &str) -> Self {
        if_enabled!({ self.choices.url = Some(url.into()) });
        self
    }

    /// The server's token, or better its ingest-only one (`HEAPLINE_TOKEN`).
    #[inline]
    pub fn token(mut self, token: &str) -> Self {
        if_enabled!({ self.choices.token = Some(crate::stream::Token::new(token)) });
        self
    }

    /// A PEM file with the authorities to trust for `wss://`, in place of the system's (`HEAPLINE_CA_FILE`).
    /// `wss://` needs the `tls` feature.
    #[inline]
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Self {
        if_enabled!({ self.choices.ca_file = Some(path.as_ref().into()) });
        self
    }

    /// A file to [`dump`] to when the run ends (`HEAPLINE_FILE`).
    #[inline]
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        if_enabled!({ self.choices.file = Some(path.as_ref().into()) });
        self
    }

    /// How the heap is recorded (`HEAPLINE_HEAP`). Exactly, by default.
    #[inline]
    pub fn heap(mut self, mode: HeapMode) -> Self {
        if_enabled!({
            self.choices.heap = Some(match mode {
                HeapMode::Exact => Heap::Exact,
                HeapMode::Sampled => Heap::Sampled(session::DEFAULT_SAMPLE_BYTES),
                HeapMode::SampledEvery(bytes) => {
                    Heap::Sampled(bytes.clamp(1, session::MAX_SAMPLE_BYTES))
                }
                HeapMode::Off => Heap::Off,
            })
        });
        self
    }

    /// Whether the heap includes what C libraries get from `malloc` (`HEAPLINE_C_HEAP`). It does by default, in a
    /// dynamically linked program on Linux or Windows. Once a run has included it, so do all later ones of the process.
    #[inline]
    pub fn c_heap(mut self, on: bool) -> Self {
        if_enabled!({ self.choices.c_heap = Some(on) });
        self
    }

    /// Whether zones are recorded at first (`HEAPLINE_ZONES`). They are by default.
    #[inline]
    pub fn zones(mut self, on: bool) -> Self {
        if_enabled!({ self.choices.zones = Some(on) });
        self
    }

    /// CPU samples per second and thread, up to 10,000 (`HEAPLINE_CPU_HZ`). The default is 100, and with an
    /// exact heap 1,000 once there are frames or the sampler is started by hand. With 0 the sampler is off until it is [started](crate::sampler).
    #[inline]
    pub fn cpu_hz(mut self, hz: u32) -> Self {
        if_enabled!({ self.choices.cpu_hz = Some(hz) });
        self
    }

    /// How much may wait for the server before the oldest snapshots are dropped (`HEAPLINE_STASH_BYTES`). The
    /// default is 64 MiB.
    #[inline]
    pub fn stash_bytes(mut self, bytes: usize) -> Self {
        if_enabled!({ self.choices.stash_bytes = Some(bytes) });
        self
    }

    /// Starts profiling. If the profiler is running already, this warns and returns a guard that does nothing.
    /// Tests that run in parallel need [`measure`](crate::measure).
    #[inline]
    pub fn start(mut self) -> Profiler {
        if_enabled!({
            self.choices.c_heap.get_or_insert(true);
            Profiler { began_the_run: session::start(&self.choices) }
        } else { Profiler {} })
    }
}

/// Whether the profiler is running.
#[inline(always)]
pub fn is_recording() -> bool {
    if_enabled!({ hook::is_recording() } else { false })
}

/// Ends a frame. A program without frames need not call this.
///
/// ```
/// for _ in 0..3 {
///     heapline::zone!("update");
///     heapline::frame();
/// }
/// ```
#[inline]
pub fn frame() {
    if_enabled!({
        if hook::is_recording() {
            hook::time::end_frame();
        }
    });
}

/// Writes the live heap and the snapshots that no server has taken to a file, which every `heapline` command reads.
///
/// The run goes on. Under `heapline run` or `record`, the file has the whole run so far.
///
/// ```
/// # if !cfg!(feature = "enabled") { return Ok(()) }
/// # let temporary = tempfile::tempdir()?;
/// # let folder = temporary.path();
/// # let _profiler = heapline::Profiler::builder().file(folder.join("run")).start();
/// heapline::dump(folder.join("before-the-boss.heapline"))?;
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
/// If the file cannot be written, or the profiler is not running.
#[inline]
pub fn dump(path: impl AsRef<Path>) -> io::Result<()> {
    if_enabled!({ session::dump(path.as_ref()) } else { Err(io::ErrorKind::Unsupported.into()) })
}
