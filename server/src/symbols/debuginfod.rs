//! Fetches debug files by build id, in the background, and keeps them for later.

use super::file::SymbolFile;
use crate::platform::{client_tls, private};
use crate::words::hex;
use parking_lot::{Condvar, Mutex};
use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

const MAX_WORKERS: usize = 8;
const MAX_REMEMBERED: usize = 8192;
const MAX_FILE_BYTES: u64 = 8 << 30;
/// Beyond this, the files that were fetched first are deleted.
const MAX_KEPT_BYTES: u64 = 16 << 30;
/// How long it stands that no server has a file.
const MISS_STANDS: Duration = Duration::from_secs(600);
/// How long a live run's names wait for a download.
const MOMENT: Duration = Duration::from_secs(2);
/// The mark of a download that took longer.
const TOO_SLOW_FOR_RUNS: &str = "slow";
/// A download is slow if this much does not arrive in that time.
const PROGRESS_BYTES: u64 = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
    let config = ureq::Agent::config_builder()
        .tls_config(client_tls())
        .timeout_connect(Some(Duration::from_secs(10)))
        // A server may have to unpack a package first.
        .timeout_recv_response(Some(Duration::from_secs(90)))
        .timeout_recv_body(Some(Duration::from_secs(1800)));
    config.build().new_agent()
});

pub(super) struct Debuginfod {
    urls: Vec<String>,
    folder: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    downloads: HashMap<Vec<u8>, Download>,
    queue: VecDeque<Vec<u8>>,
    workers: usize,
}

struct Download {
    began: Instant,
    progressed: Instant,
    /// `None` once it is over.
    followers: Option<Vec<Box<dyn FnOnce() + Send>>>,
}

impl State {
    /// A download that waits for its turn is as slow as those before it.
    fn progressed(&self, id: &[u8]) -> Instant {
        let is_queued = self.queue.iter().any(|queued| queued == id);
        let counted = self
            .downloads
            .iter()
            .filter(|(other, _)| is_queued || *other == id);
        let times = counted.map(|(_, download)| download.progressed);
        times.max().unwrap_or_else(Instant::now)
    }
}

/// A mark is an empty file, which [`Debuginfod::make_room`] deletes once it no longer stands.
fn set_mark(path: &Path) {
    drop(private::options().create_new(true).open(path));
}

fn is_marked(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| {
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        file.len() == 0 && age.is_some_and(|age| age < MISS_STANDS)
    })
}

impl Debuginfod {
    /// `urls` are as `DEBUGINFOD_URLS` has them.
    pub fn new(urls: &str, folder: PathBuf) -> Option<Arc<Self>> {
        let urls = urls.split_whitespace().filter(|url| url.contains("://"));
        let urls = Vec::from_iter(urls.map(|url| url.trim_end_matches('/').to_owned()));
        (!urls.is_empty()).then(|| {
            Arc::new(Self {
                urls,
                folder,
                state: Mutex::default(),
                changed: Condvar::new(),
            })
        })
    }

    /// An empty file there means that no server had it.
    pub fn path(&self, id: &[u8]) -> PathBuf {
        self.folder.join(hex(id))
    }

    /// Begins to fetch the file, unless that was tried lately.
    pub fn request(self: &Arc<Self>, id: &[u8]) {
        if !(1..=64).contains(&id.len()) || is_marked(&self.path(id)) {
            return;
        }
        let mut state = self.state.lock();
        (state.downloads)
            .retain(|_, it| it.followers.is_some() || it.progressed.elapsed() < MISS_STANDS);
        if state.downloads.contains_key(id) || state.downloads.len() >= MAX_REMEMBERED {
            return;
        }
        let download = Download {
            began: Instant::now(),
            progressed: Instant::now(),
            followers: Some(Vec::new()),
        };
        state.downloads.insert(id.into(), download);
        state.queue.push_back(id.into());
        if state.workers < MAX_WORKERS {
            let (this, builder) = (Arc::clone(self), thread::Builder::new());
            let worker = builder
                .name("heapline-debuginfod".into())
                .spawn(move || this.work());
            state.workers += usize::from(worker.is_ok());
        }
    }

    /// Waits while a download is young or, if the caller `is_patient`, while it is not slow.
    pub fn wait(&self, id: &[u8], is_patient: bool) {
        let mark = match is_patient {
            true => self.path(id),
            false => self.folder.join(TOO_SLOW_FOR_RUNS),
        };
        if !is_patient && is_marked(&mark) {
            return;
        }
        let mut state = self.state.lock();
        while let Some(download) = state.downloads.get(id).filter(|it| it.followers.is_some()) {
            let left = match is_patient {
                true => PATIENCE.checked_sub(state.progressed(id).elapsed()),
                false => MOMENT.checked_sub(download.began.elapsed()),
            };
            let Some(left) = left else {
                // The next command is spared this wait.
                return set_mark(&mark);
            };
            self.changed.wait_for(&mut state, left);
        }
    }

    /// When the last download of the file ended.
    pub fn ended(&self, id: &[u8]) -> Option<Instant> {
        let state = self.state.lock();
        let download = state.downloads.get(id)?;
        download.followers.is_none().then_some(download.progressed)
    }

    pub fn is_fetching(&self, id: &[u8]) -> bool {
        (self.state.lock().downloads.get(id)).is_some_and(|it| it.followers.is_some())
    }

    /// Calls `follower` when the download ends, however that is. False if none is under way.
    pub fn follow(&self, id: &[u8], follower: Box<dyn FnOnce() + Send>) -> bool {
        let mut state = self.state.lock();
        let followers = (state.downloads.get_mut(id)).and_then(|it| it.followers.as_mut());
        followers
            .map(|followers| followers.push(follower))
            .is_some()
    }

    fn work(&self) {
        loop {
            let mut state = self.state.lock();
            let Some(id) = state.queue.pop_front() else {
                state.workers -= 1;
                return;
            };
            (state.downloads.entry(id.clone())).and_modify(|it| it.progressed = Instant::now());
            drop(state);
            self.fetch(&id, &id);
            let followers = self
                .state
                .lock()
                .downloads
                .get_mut(&id)
                .and_then(|download| {
                    download.progressed = Instant::now();
                    download.followers.take()
                });
            self.changed.notify_all();
            followers
                .into_iter()
                .flatten()
                .for_each(|follower| follower());
        }
    }

    /// `download` is the id that the file is wanted for. False if it is worth trying again.
    fn fetch(&self, id: &[u8], download: &[u8]) -> bool {
        let mut is_denied = true;
        for url in &self.urls {
            match self.fetch_from(url, id, download) {
                Ok(()) => return true,
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error) => {
                    is_denied = false;
                    tracing::warn!(
                        "cannot fetch the debug file {} from a server of DEBUGINFOD_URLS: {error}",
                        hex(id)
                    );
                }
            }
        }
        if is_denied {
            set_mark(&self.path(id));
        }
        is_denied
    }

    fn fetch_from(&self, url: &str, id: &[u8], download: &[u8]) -> Result<(), ureq::Error> {
        private::create_folder(&self.folder)?;
        self.make_room()?;
        let mut answer = AGENT
            .get(format!("{url}/buildid/{}/debuginfo", hex(id)))
            .call()?;
        let mut body = answer
            .body_mut()
            .with_config()
            .limit(MAX_FILE_BYTES)
            .reader();
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        while io::copy(&mut body.by_ref().take(PROGRESS_BYTES), &mut file)? > 0 {
            if let Some(download) = self.state.lock().downloads.get_mut(download) {
                download.progressed = Instant::now();
            }
        }
        let fetched = SymbolFile::open(file.path()).filter(|file| file.build_id == id);
        let fetched = fetched.ok_or(io::Error::other("its answer is not a file of that build"))?;
        // Nobody asks again once the file is there, so what `dwz` has moved out of it comes first.
        if let Some((_, shared)) = fetched.shared_link.clone().filter(|_| id == download)
            && SymbolFile::open(&self.path(&shared)).is_none()
            && !self.fetch(&shared, download)
        {
            return Err(io::Error::other("a part of it is missing").into());
        }
        drop(fetched);
        Ok(file
            .persist(self.path(id))
            .map(drop)
            .map_err(io::Error::from)?)
    }

    fn make_room(&self) -> io::Result<()> {
        let files = fs::read_dir(&self.folder)?.filter_map(|entry| {
            let (entry, status) = entry.and_then(|it| Ok((it.path(), it.metadata()?))).ok()?;
            Some((status.modified().ok()?, status.len(), entry))
        });
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        let mut kept_bytes = 0;
        for (modified, bytes, path) in files.into_iter().rev() {
            kept_bytes += bytes;
            // A command that ends takes its downloads with it.
            let is_unfinished = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let is_stale = (is_unfinished || bytes == 0)
                && modified.elapsed().is_ok_and(|age| age > MISS_STANDS);
            if is_stale || kept_bytes > MAX_KEPT_BYTES {
                drop(fs::remove_file(path));
            }
        }
        Ok(())
    }
}
