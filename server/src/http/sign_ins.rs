//! The browsers that are signed in. Each has a random cookie, which counts only while the server has a note of it.
//!
//! A note is an empty file in the data folder, so it outlasts the server and holds for all that share the folder.
//! Its name is a digest of the cookie and the token: it tells neither, and another token ends it.

use super::access::Tokens;
use crate::platform::private;
use crate::words::hex;
use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use cookie::{Cookie, SameSite};
use parking_lot::Mutex;
use ring::hmac;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};
use tokio::sync::Notify;

const LIFETIME: cookie::time::Duration = cookie::time::Duration::days(30);

/// How soon a page is cut off once its time is up, or it has signed out at another server.
const RECHECK: Duration = Duration::from_secs(1);

const NOTE_PREFIX: &str = "sign-in-";

/// The name of a note, which starts with the second at which it ends.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SignIn(String);

impl SignIn {
    fn is_over(&self) -> Option<bool> {
        let (ends, _digest) = self.0.strip_prefix(NOTE_PREFIX)?.split_once('-')?;
        Some(ends.parse::<u64>().ok()? <= unix_seconds())
    }
}

pub(super) struct SignIns {
    key: hmac::Key,
    cookie_name: String,
    folder: Option<PathBuf>,
    /// The notes that no folder took.
    in_memory: Mutex<HashSet<SignIn>>,
    ended: Notify,
}

impl SignIns {
    pub fn new(secret: &[u8]) -> Self {
        Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, secret),
            cookie_name: "heapline".into(),
            folder: None,
            in_memory: Mutex::default(),
            ended: Notify::new(),
        }
    }

    /// Cookies ignore ports, so servers that do not share their notes need different names for them.
    pub fn keep_in(&mut self, folder: Option<&Path>, port: u16) {
        let place = folder.map_or(port.to_string(), |folder| folder.display().to_string());
        self.cookie_name = format!("heapline-{:.8}", self.digest(&place));
        self.folder = folder.map(Path::to_owned);
    }

    /// The cookie names no path, so a browser keeps it for the folder of the route, whatever the prefix.
    pub fn begin(&self, is_https: bool) -> anyhow::Result<Cookie<'static>> {
        self.forget_those_over();
        let ends = unix_seconds().saturating_add_signed(LIFETIME.whole_seconds());
        let value = format!("{ends}.{}", Tokens::generate()?);
        let sign_in = self.of_cookie(&value);
        // Whoever has to make room on a full disk must be able to sign in.
        if self
            .file(&sign_in)
            .is_none_or(|file| private::create(&file).is_err())
        {
            self.in_memory.lock().insert(sign_in);
        }
        let cookie = Cookie::build((self.cookie_name.clone(), value)).max_age(LIFETIME);
        Ok(cookie
            .http_only(true)
            .same_site(SameSite::Strict)
            .secure(is_https)
            .build())
    }

    pub fn find(&self, headers: &HeaderMap) -> Option<SignIn> {
        self.presented(headers).find(|sign_in| self.holds(sign_in))
    }

    /// Ends those that the request has cookies for. Returns the cookie that clears them.
    pub fn end(&self, headers: &HeaderMap) -> io::Result<Cookie<'static>> {
        self.presented(headers)
            .try_for_each(|sign_in| self.forget(&sign_in))?;
        self.ended.notify_waiters();
        Ok(Cookie::build(self.cookie_name.clone()).removal().build())
    }

    pub async fn until_ended(&self, sign_in: &SignIn) {
        loop {
            let ended = self.ended.notified();
            if !self.holds(sign_in) {
                return;
            }
            drop(tokio::time::timeout(RECHECK, ended).await);
        }
    }

    fn presented(&self, headers: &HeaderMap) -> impl Iterator<Item = SignIn> {
        let lines = headers.get_all(COOKIE).into_iter();
        lines
            .flat_map(|line| {
                Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())).flatten()
            })
            .filter(|cookie| cookie.name() == self.cookie_name)
            .map(|cookie| self.of_cookie(cookie.value()))
    }

    fn of_cookie(&self, value: &str) -> SignIn {
        let ends = value
            .split_once('.')
            .and_then(|(ends, _)| ends.parse::<u64>().ok());
        SignIn(format!(
            "{NOTE_PREFIX}{}-{}",
            ends.unwrap_or(0),
            self.digest(value)
        ))
    }

    fn digest(&self, text: &str) -> String {
        hex(hmac::sign(&self.key, text.as_bytes()).as_ref())
    }

    fn file(&self, sign_in: &SignIn) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(&sign_in.0))
    }

    fn holds(&self, sign_in: &SignIn) -> bool {
        sign_in.is_over() == Some(false)
            && (self.in_memory.lock().contains(sign_in)
                || self.file(sign_in).is_some_and(|file| file.exists()))
    }

    fn forget(&self, sign_in: &SignIn) -> io::Result<()> {
        self.in_memory.lock().remove(sign_in);
        self.file(sign_in)
            .filter(|file| file.exists())
            .map_or(Ok(()), fs::remove_file)
    }

    fn forget_those_over(&self) {
        self.in_memory
            .lock()
            .retain(|sign_in| sign_in.is_over() == Some(false));
        let files = self
            .folder
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        files
            .map(|file| SignIn(file.file_name().to_string_lossy().into_owned()))
            .filter(|sign_in| sign_in.is_over() == Some(true))
            .for_each(|sign_in| drop(self.forget(&sign_in)));
    }
}

fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_ends_when_it_says_and_cannot_be_prolonged() {
        let folder = tempfile::tempdir().unwrap();
        let mut sign_ins = SignIns::new(b"ours");
        sign_ins.keep_in(Some(folder.path()), 0);
        let is_good = |value: &str| {
            let line = format!("theirs=é; {}={value}", sign_ins.cookie_name);
            let headers = HeaderMap::from_iter([(COOKIE, line.into_bytes().try_into().unwrap())]);
            sign_ins.find(&headers).is_some()
        };
        let old = sign_ins.file(&sign_ins.of_cookie("1000.old")).unwrap();
        fs::write(&old, "").unwrap();
        assert!(!is_good("1000.old") && !is_good("99999999999.old"));

        let cookie = sign_ins.begin(false).unwrap();
        assert!(is_good(cookie.value()) && !is_good(&format!("9{}", cookie.value())));
        assert!(!old.exists());
    }
}
