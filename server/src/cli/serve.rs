//! The commands that show the dashboard.

use super::args::SourceArgs;
use super::block_on;
use super::child::{self, ProgramArgs, Signals};
use super::files::{LoadArgs, SymbolArgs};
use super::haxe::HaxeArgs;
use crate::http;
use crate::runs::{Registry, Storage};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const DEFAULT_PORT: u16 = 7117;

/// How long what an ended program had already sent may take to come in.
const DRAIN_STALL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    haxe: HaxeArgs,
}

#[derive(clap::Args)]
pub(super) struct Demo {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    browser: BrowserArgs,
}

#[derive(clap::Args)]
pub(super) struct Run {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    browser: BrowserArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

#[derive(clap::Args)]
pub(super) struct Open {
    /// Recordings, or other profilers' files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    listen: ListenArgs,
    #[command(flatten)]
    browser: BrowserArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Args)]
struct ListenArgs {
    /// A loopback address and port; port 0 takes any free one [default: 127.0.0.1:7117]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

#[derive(clap::Args)]
struct ServerArgs {
    #[command(flatten)]
    listen: ListenArgs,
    /// Where runs are recorded [default: heapline/runs in your data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The most that the recorded runs may take; the oldest detail goes first
    #[arg(long, value_name = "SIZE", default_value = "4GiB")]
    max_disk: ByteSize,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Args)]
struct BrowserArgs {
    /// Print the dashboard's address without opening a browser
    #[arg(long)]
    no_open: bool,
}

impl Serve {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let server = Server::start(self.server.listen.bind(false).await?, self.server.registry()?)?;
            let haxe = self.haxe.listen(&server.registry)?;
            println!("Heapline is at {}", server.url());
            haxe.inspect(|address| println!("Haxe programs connect to {address}"));
            signals.next().await;
            server.stop();
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let server = Server::start(self.server.listen.bind(true).await?, self.server.registry()?)?;
            let mut command = child::command(&std::env::current_exe()?.into(), server.address);
            command.arg("demo-game").stdin(Stdio::piped());
            // Ctrl+C is for us; the game then ends in good order.
            #[cfg(unix)]
            command.process_group(0);
            let mut game = command.spawn().context("cannot start the game")?;
            println!("Heapline is at {}", server.url());
            eprintln!("The game has a leak, churn and a hitch for you to find. Press Ctrl+C to stop.");
            self.browser.show(&server.url());
            signals.next().await;
            // This closes its standard input.
            game.wait().await?;
            server.drain().await;
            server.stop();
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// However the server goes, the pipe from it closes, so the game is never left behind.
pub(super) fn play_demo_game() -> Result<ExitCode> {
    let parent = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    crate::demo::play(|| !parent.is_finished());
    Ok(ExitCode::SUCCESS)
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let server = Server::start(self.server.listen.bind(true).await?, self.server.registry()?)?;
            // Standard output is the program's.
            eprintln!("Heapline is at {}", server.url());
            let (mut child, _library) = self.program.spawn(server.address)?;
            self.browser.show(&server.url());
            let (status, stopped) = signals.wait(&mut child).await?;
            server.drain().await;
            if !stopped {
                eprintln!(
                    "The program ended ({status}). Its run stays at {} until you press Ctrl+C.",
                    server.url()
                );
                signals.next().await;
            }
            server.stop();
            Ok(child::exit_code(status))
        })
    }
}

impl Open {
    pub fn run(self) -> Result<ExitCode> {
        let registry = Registry::start(Storage::Temporary, self.load.symbols.symbolizer())?;
        self.source.allow(&registry)?;
        let runs = self.files.iter().map(|file| Ok(registry.add(self.load.load(file)?)));
        let first = runs.collect::<Result<Vec<_>>>()?.remove(0);
        block_on(async {
            let mut signals = Signals::catch()?;
            let server = Server::start(self.listen.bind(true).await?, registry)?;
            println!("Heapline is at {}", server.url());
            self.browser.show(&format!("{}#v=1&run={}", server.url(), first.id));
            signals.next().await;
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl ListenArgs {
    /// With `any_port`, a default port that is taken gives way to a free one.
    async fn bind(&self, any_port: bool) -> Result<TcpListener> {
        let Some(name) = &self.listen else {
            return match TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).await {
                Err(_) if any_port => Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?),
                bound => bound.with_context(|| {
                    format!("cannot listen on port {DEFAULT_PORT}; choose another with --listen")
                }),
            };
        };
        let addresses = tokio::net::lookup_host(name).await;
        let addresses: Vec<_> =
            addresses.with_context(|| format!("{name:?} is not an address with a port"))?.collect();
        ensure!(
            addresses.iter().all(|address| address.ip().is_loopback()),
            "{name} is not a loopback address"
        );
        TcpListener::bind(addresses.as_slice()).await.with_context(|| format!("cannot listen on {name}"))
    }
}

impl ServerArgs {
    fn registry(&self) -> Result<Arc<Registry>> {
        let path = self.data.clone().or_else(|| Some(dirs::data_local_dir()?.join("heapline").join("runs")));
        let path = path.context("you have no data folder; name one with --data")?;
        let storage = Storage::Folder { path, max_bytes: self.max_disk.as_u64() };
        let registry = Registry::start(storage, self.symbols.symbolizer())?;
        self.source.allow(&registry).map(|()| registry)
    }
}

impl BrowserArgs {
    /// Scripts get no browser.
    fn show(&self, url: &str) {
        if !self.no_open && io::stderr().is_terminal() {
            open::that_detached(url)
                .unwrap_or_else(|error| tracing::debug!("cannot open a browser: {error}"));
        }
    }
}

pub(super) struct Server {
    pub address: SocketAddr,
    registry: Arc<Registry>,
    task: JoinHandle<io::Result<()>>,
}

impl Server {
    pub fn start(listener: TcpListener, registry: Arc<Registry>) -> Result<Self> {
        let address = listener.local_addr()?;
        Ok(Self { address, task: tokio::spawn(http::serve(listener, Arc::clone(&registry))), registry })
    }

    fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Waits for the connections of a program that has ended. Children that it left running are not waited for.
    pub async fn drain(&self) {
        let mut changed = self.registry.watch();
        let mut before = Vec::new();
        let deadline = tokio::time::Instant::now() + 10 * DRAIN_STALL;
        loop {
            let runs = self.registry.list();
            let is_done = !runs.is_empty() && runs.iter().all(|run| !run.live);
            if is_done || tokio::time::Instant::now() > deadline {
                return;
            }
            let waited = tokio::time::timeout(DRAIN_STALL, changed.changed()).await;
            if waited.is_err() && std::mem::replace(&mut before, runs.clone()) == runs {
                return;
            }
        }
    }

    /// Closes every recording.
    pub fn stop(self) -> Vec<crate::runs::Finished> {
        self.task.abort();
        self.registry.finish()
    }
}
