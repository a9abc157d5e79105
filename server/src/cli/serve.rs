//! The commands that show the dashboard.

use super::args::SourceArgs;
use super::block_on;
use super::child::{self, ProgramArgs, Signals};
use super::files::{LoadArgs, SymbolArgs};
use super::fleet::FleetArgs;
use super::haxe::HaxeArgs;
use super::listen::{self, ListenArgs, Port};
use crate::fleet::Fleet;
use crate::http;
use crate::runs::{Registry, Storage};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

/// How long what an ended program had already sent may take to come in.
const DRAIN_STALL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    haxe: HaxeArgs,
    #[command(flatten)]
    fleet: FleetArgs,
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
            listen::raise_file_limit();
            let mut port = self.server.listen.bind(false).await?;
            port.settings.fleet = self.fleet.join(&port.public_url)?;
            let server = Server::start(port, self.server.registry()?)?;
            let haxe = self.haxe.listen(&server.registry)?;
            println!("{}", server.greeting());
            haxe.inspect(|address| println!("Haxe programs connect to {address}"));
            signals.next().await;
            server.stop().await;
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let server =
                Server::start_for_child(self.server.listen.bind(true).await?, self.server.registry()?)
                    .await?;
            let mut command = child::command(&std::env::current_exe()?.into(), server.address);
            command.arg("demo-game").stdin(Stdio::piped());
            // Ctrl+C is for us; the game then ends in good order.
            #[cfg(unix)]
            command.process_group(0);
            let mut game = command.spawn().context("cannot start the game")?;
            println!("{}", server.greeting());
            eprintln!("The game has a leak, churn and a hitch for you to find. Press Ctrl+C to stop.");
            self.browser.show(&server.url());
            signals.next().await;
            // This closes its standard input.
            game.wait().await?;
            server.drain().await;
            server.stop().await;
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
            let server =
                Server::start_for_child(self.server.listen.bind(true).await?, self.server.registry()?)
                    .await?;
            // Standard output is the program's.
            eprintln!("{}", server.greeting());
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
            server.stop().await;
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
            println!("{}", server.greeting());
            self.browser.show(&format!("{}#v=1&run={}", server.url(), first.id));
            signals.next().await;
            Ok(ExitCode::SUCCESS)
        })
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
    /// Where a program that we start connects.
    pub address: SocketAddr,
    url: String,
    new_token: Option<String>,
    registry: Arc<Registry>,
    services: Vec<http::Service>,
    fleet: Option<Arc<Fleet>>,
}

impl Server {
    pub fn start(port: Port, registry: Arc<Registry>) -> Result<Self> {
        let Port { listener, settings, url, new_token, .. } = port;
        let (address, fleet) = (listener.local_addr()?, settings.fleet.clone());
        let services = vec![http::serve(listener, Arc::clone(&registry), settings)];
        Ok(Self { address, url, new_token, registry, services, fleet })
    }

    /// If the port takes a token or TLS, the child gets one of its own, on loopback and for sending only.
    async fn start_for_child(port: Port, registry: Arc<Registry>) -> Result<Self> {
        let is_guarded = port.settings.tokens.is_some() || port.settings.tls.is_some();
        let mut server = Self::start(port, registry)?;
        if is_guarded {
            let Port { listener, settings, .. } = Port::private().await?;
            server.address = listener.local_addr()?;
            server.services.push(http::serve_ingest(listener, Arc::clone(&server.registry), settings));
        }
        Ok(server)
    }

    fn url(&self) -> String {
        self.url.clone()
    }

    /// The token is not part of the address, which people pass around.
    fn greeting(&self) -> String {
        let token = self.new_token.as_ref().map(|token| {
            format!("\nToken: {token}\nSign in with it, and give it to programs as HEAPLINE_TOKEN. Set that here to keep one token.")
        });
        format!("Heapline is at {}{}", self.url, token.unwrap_or_default())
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

    /// Lets every peer go, closes every recording, and writes the last rollups.
    pub async fn stop(self) -> Vec<crate::runs::Finished> {
        futures_util::future::join_all(self.services.into_iter().map(http::Service::stop)).await;
        let finished = self.registry.finish();
        self.fleet.inspect(|fleet| fleet.finish());
        finished
    }
}
