//! Takes the library out of the environment, so that children are left alone, and puts it back for an `exec`.

use super::next::Strings;
use std::{
    ffi::{CStr, CString, c_char},
    slice,
};

const PRELOAD: &[u8] = b"LD_PRELOAD=";

unsafe extern "C" {
    pub(super) static mut environ: Strings;
}

/// # Safety
/// `list` is null, or C strings up to a null, which outlive the result.
pub(super) unsafe fn strings<'a>(list: Strings) -> Vec<&'a CStr> {
    // SAFETY: nothing is read past the null.
    let at = |index| unsafe {
        list.as_ref()
            .map(|_| *list.add(index))
            .filter(|text| !text.is_null())
            .map(|text| CStr::from_ptr(text))
    };
    (0..).map_while(at).collect()
}

fn preloaded(variable: &CStr) -> Option<impl Iterator<Item = &[u8]>> {
    let paths = variable
        .to_bytes()
        .strip_prefix(PRELOAD)?
        .split(|byte| b": ".contains(byte));
    Some(paths.filter(|path| !path.is_empty()))
}

fn preloading(paths: &[&[u8]]) -> CString {
    CString::new([PRELOAD, &paths.join(&b':')].concat()).unwrap_or_default()
}

/// How this process came to be profiled.
pub(super) struct Launch {
    library: &'static [u8],
    settings: Vec<CString>,
}

impl Launch {
    /// Reads the launch from the environment; `None` unless that preloads `library`.
    pub fn find(library: &'static CStr, variables: &[&CStr]) -> Option<Self> {
        let settings = variables
            .iter()
            .filter(|variable| variable.to_bytes().starts_with(b"HEAPLINE_"));
        let launch = Self {
            library: library.to_bytes(),
            settings: settings.map(|&setting| setting.into()).collect(),
        };
        let mut paths = variables
            .iter()
            .filter_map(|variable| preloaded(variable))
            .flatten();
        paths.any(|path| launch.is_ours(path)).then_some(launch)
    }

    /// Whether an entry of `LD_PRELOAD` is this library. It may name the file alone, for the loader to search.
    fn is_ours(&self, path: &[u8]) -> bool {
        self.library
            .strip_suffix(path)
            .is_some_and(|folder| folder.is_empty() || folder.ends_with(b"/"))
    }

    /// Takes the library out of `list`. It edits the list itself, since `main` gets it too, and a shell has an
    /// `unsetenv` of its own.
    ///
    /// # Safety
    /// `list` is the process's environment, and no other thread exists.
    pub unsafe fn hide(&self, list: Strings) {
        // SAFETY: the caller vouches for the list.
        let variables = unsafe { strings(list) };
        let kept = variables.iter().filter_map(|variable| {
            let Some(paths) = preloaded(variable) else {
                return Some(variable.as_ptr());
            };
            let others: Vec<_> = paths.filter(|path| !self.is_ours(path)).collect();
            (!others.is_empty()).then(|| preloading(&others).into_raw().cast_const())
        });
        let mut kept: Vec<*const c_char> = kept.collect();
        kept.resize(variables.len(), std::ptr::null());
        // SAFETY: the list has this many entries, and is writable.
        unsafe { slice::from_raw_parts_mut(list.cast_mut(), kept.len()) }.copy_from_slice(&kept);
    }

    /// The variables with which the next program is profiled as this one is.
    pub fn pass_on(&self, variables: &[&CStr]) -> Vec<CString> {
        let name = |variable: &CStr| {
            variable
                .to_bytes()
                .split(|&byte| byte == b'=')
                .next()
                .map(<[u8]>::to_vec)
        };
        let lost = self
            .settings
            .iter()
            .filter(|setting| variables.iter().all(|kept| name(kept) != name(setting)));
        let others = variables
            .iter()
            .filter_map(|variable| preloaded(variable))
            .flatten();
        let paths: Vec<_> = [self.library]
            .into_iter()
            .chain(others.filter(|path| !self.is_ours(path)))
            .collect();
        let rest = variables
            .iter()
            .filter(|variable| preloaded(variable).is_none());
        rest.map(|&variable| variable.into())
            .chain(lost.cloned())
            .chain([preloading(&paths)])
            .collect()
    }
}
