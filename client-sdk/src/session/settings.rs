//! What to record and where to send it: the program's choices, overridden by the environment.

use crate::{
    ledger::Controls,
    output::warn,
    stream::{Endpoint, Token},
};
use heapline_proto::{secrets, v1::BlindSpotKind};
use std::{collections::BTreeMap, env, path::PathBuf};

const DEFAULT_HZ: u32 = 1000;
/// A sample costs its thread 20 to 40 microseconds on a virtual machine, and only frames are short enough to need more.
const THRIFTY_HZ: u32 = 100;
const DEFAULT_STASH_BYTES: usize = 64 << 20;
pub(crate) const DEFAULT_SAMPLE_BYTES: u64 = 512 << 10;
pub(crate) const MAX_SAMPLE_BYTES: u64 = 1 << 40;

/// How the heap is recorded at first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Heap {
    Off,
    Exact,
    /// With the mean number of bytes between samples.
    Sampled(u64),
}

/// What the program asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choices {
    pub app: Option<String>,
    pub app_version: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub url: Option<String>,
    pub token: Option<Token>,
    pub ca_file: Option<PathBuf>,
    pub file: Option<PathBuf>,
    pub heap: Option<Heap>,
    /// Whether to redirect `malloc`; `None` where the caller has hooks of its own.
    pub c_heap: Option<bool>,
    pub zones: Option<bool>,
    pub cpu_hz: Option<u32>,
    pub stash_bytes: Option<usize>,
    pub preloaded: bool,
    /// The program has not allocated yet.
    pub is_from_birth: bool,
    /// The program's allocations do not reach us, whatever the mode.
    pub blind_to_heap: bool,
    /// What is known to be missed before the run begins.
    pub blind_spots: Vec<(BlindSpotKind, String)>,
    /// The program is a Python that keeps its small objects in arenas.
    pub has_python_arenas: bool,
    /// The `malloc` that the hooks pass calls on to, if it is not the one that the program finds.
    pub malloc: Option<usize>,
    pub descriptors: Descriptors,
}

/// Which table of file descriptors our threads use.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Descriptors {
    #[default]
    Shared,
    /// A table of their own, for programs that close descriptors which they did not open.
    #[cfg_attr(not(feature = "__c-library"), allow(dead_code))]
    Private { holds_stderr: bool },
}

pub(super) struct Settings {
    pub app: Option<String>,
    pub app_version: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub endpoint: Option<Endpoint>,
    /// The token in use, and one that it overrides. Neither may be stored or shown.
    pub tokens: Vec<Token>,
    pub file: Option<PathBuf>,
    pub heap: Heap,
    pub c_heap: bool,
    pub scans_at_exit: bool,
    pub zones: bool,
    pub waits: bool,
    /// The rate for when the sampler is on, which it may be turned to later.
    pub cpu_hz: u32,
    /// How many of those samples one stands for, until there are frames or the sampler is started by hand.
    pub cpu_stride: u32,
    pub sampler_on: bool,
    /// The user has set the rate, and so accepts a timer's signal where there is no other way to sample.
    pub may_signal: bool,
    pub stash_bytes: usize,
    pub portable: bool,
    pub preloaded: bool,
}

impl Settings {
    /// A bad value gets one warning, and is then as good as not given, except that nothing stands in for a server.
    pub fn resolve(choices: &Choices) -> Self {
        let hz_range = format!("a number from 0 to {}", Controls::MAX_HZ);
        let file = path("HEAPLINE_FILE", choices.file.as_ref());
        let token = text("HEAPLINE_TOKEN")
            .map(|token| Token::new(&token))
            .or_else(|| choices.token.clone());
        let ca_file = path("HEAPLINE_CA_FILE", choices.ca_file.as_ref());
        let mut labels = choices.labels.clone();
        labels.extend(
            variable("HEAPLINE_LABELS", "NAME=VALUE,NAME=VALUE", parse_labels).unwrap_or_default(),
        );
        let tokens: Vec<Token> = token.iter().chain(&choices.token).cloned().collect();
        let endpoint = server(choices, &tokens, file.is_some())
            .and_then(|server| {
                Ok(server
                    .map(|server| server.secured(token, ca_file))
                    .transpose()?)
            })
            .unwrap_or_else(|reason| {
                warn(format_args!("not connecting to any server: {reason}"));
                None
            });
        let parse_hz = |text: &str| text.parse().ok().filter(|&hz| hz <= Controls::MAX_HZ);
        let cpu_hz = variable("HEAPLINE_CPU_HZ", &hz_range, parse_hz).or_else(|| {
            check(
                "Builder::cpu_hz",
                &choices.cpu_hz?.to_string(),
                &hz_range,
                parse_hz,
            )
        });
        let stash_bytes = variable("HEAPLINE_STASH_BYTES", "a number of bytes", |text| {
            text.parse().ok()
        });
        let heap = variable(
            "HEAPLINE_HEAP",
            "exact, sampled, sampled:BYTES or off",
            parse_heap_mode,
        );
        let heap = if choices.blind_to_heap {
            Heap::Off
        } else {
            heap.or(choices.heap).unwrap_or(Heap::Exact)
        };
        let default_hz = if matches!(heap, Heap::Sampled(_)) {
            THRIFTY_HZ
        } else {
            DEFAULT_HZ
        };
        Self {
            app: text("HEAPLINE_APP").or_else(|| choices.app.clone()),
            app_version: text("HEAPLINE_APP_VERSION").or_else(|| choices.app_version.clone()),
            labels,
            endpoint,
            tokens,
            file,
            heap,
            c_heap: (choices.c_heap)
                .is_some_and(|chosen| either("HEAPLINE_C_HEAP", "on", "off").unwrap_or(chosen)),
            scans_at_exit: either("HEAPLINE_EXIT_SCAN", "on", "off").unwrap_or(true),
            zones: either("HEAPLINE_ZONES", "on", "off")
                .or(choices.zones)
                .unwrap_or(true),
            waits: either("HEAPLINE_WAITS", "on", "off").unwrap_or(true),
            cpu_hz: cpu_hz.filter(|&hz| hz > 0).unwrap_or(default_hz),
            cpu_stride: if cpu_hz.is_some() {
                1
            } else {
                default_hz / THRIFTY_HZ
            },
            sampler_on: cpu_hz != Some(0),
            may_signal: cpu_hz.is_some_and(|hz| hz > 0),
            stash_bytes: stash_bytes
                .or(choices.stash_bytes)
                .unwrap_or(DEFAULT_STASH_BYTES),
            portable: either("HEAPLINE_PLATFORM", "portable", "tuned").unwrap_or(false),
            preloaded: choices.preloaded,
        }
    }

    /// The distance between the heap's samples, now or after a switch.
    pub fn sample_bytes(&self) -> u64 {
        match self.heap {
            Heap::Sampled(bytes) => bytes,
            Heap::Off | Heap::Exact => DEFAULT_SAMPLE_BYTES,
        }
    }
}

/// An error if the server that was named is unusable: no other is meant to have the token and the profile.
fn server(choices: &Choices, tokens: &[Token], has_file: bool) -> Result<Option<Endpoint>, String> {
    let variable = env::var_os("HEAPLINE_URL").map(|url| url.to_string_lossy().into_owned());
    let (setting, url) = match (variable, &choices.url) {
        (Some(url), _) if !url.is_empty() => ("HEAPLINE_URL", url),
        (_, Some(url)) => ("Builder::url", url.clone()),
        // A server would empty the stash, and leave the file without its frames.
        _ if has_file => return Ok(None),
        // A script has filled in the token, and failed to fill in the address that it is for.
        (Some(empty), None) if !tokens.is_empty() => ("HEAPLINE_URL", empty),
        _ => return Ok(Endpoint::by_default(!tokens.is_empty())),
    };
    Endpoint::parse(url.trim()).map(Some).ok_or_else(|| {
        let shown = without_secrets([url], tokens).concat();
        format!("{setting}={shown:?} is not {}", Endpoint::EXPECTED)
    })
}

/// The words of a command line or a setting, as they may be stored and shown.
pub(super) fn without_secrets(
    words: impl IntoIterator<Item = String>,
    tokens: &[Token],
) -> Vec<String> {
    let hide_tokens = |word: String| tokens.iter().fold(word, |word, token| token.hide_in(&word));
    let mut words: Vec<String> = words.into_iter().map(hide_tokens).collect();
    secrets::blank(&mut words);
    words
}

fn parse_heap_mode(text: &str) -> Option<Heap> {
    match text.to_ascii_lowercase().as_str() {
        "exact" => Some(Heap::Exact),
        "off" => Some(Heap::Off),
        "sampled" => Some(Heap::Sampled(DEFAULT_SAMPLE_BYTES)),
        other => {
            let bytes = other.strip_prefix("sampled:")?.parse().ok()?;
            (1..=MAX_SAMPLE_BYTES)
                .contains(&bytes)
                .then_some(Heap::Sampled(bytes))
        }
    }
}

fn parse_labels(text: &str) -> Option<Vec<(String, String)>> {
    let parse = |label: &str| {
        let (name, value) = label
            .split_once('=')
            .filter(|(name, _)| !name.trim().is_empty())?;
        Some((name.trim().to_owned(), value.trim().to_owned()))
    };
    text.split(',')
        .filter(|label| !label.trim().is_empty())
        .map(parse)
        .collect()
}

fn text(name: &str) -> Option<String> {
    variable(name, "text", |text| Some(text.to_owned()))
}

/// The path from the variable `name`, or else the chosen one. It is made absolute, because the program may change its
/// directory before the file is used.
fn path(name: &str, chosen: Option<&PathBuf>) -> Option<PathBuf> {
    let path = env::var_os(name)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
        .or(chosen.cloned())?;
    Some(std::path::absolute(&path).unwrap_or(path))
}

fn variable<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    check(name, value.to_string_lossy().trim(), expected, parse)
}

/// Reads a variable that holds one of two words: true for `yes`, false for `no`.
fn either(name: &str, yes: &str, no: &str) -> Option<bool> {
    let parse = |text: &str| {
        [no, yes]
            .iter()
            .position(|word| word.eq_ignore_ascii_case(text))
            .map(|at| at == 1)
    };
    variable(name, &format!("{yes} or {no}"), parse)
}

fn check<T>(
    name: &str,
    value: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    let parsed = parse(value);
    if parsed.is_none() {
        warn(format_args!(
            "ignoring {name}={value:?}: expected {expected}"
        ));
    }
    parsed
}
