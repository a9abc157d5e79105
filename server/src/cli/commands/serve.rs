//! The commands that show the dashboard.

use super::server::Server;
use crate::cli::block_on;
use crate::cli::options::files::{LoadArgs, SymbolArgs};
use crate::cli::options::fleet::FleetArgs;
use crate::cli::options::haxe::HaxeArgs;
use crate::cli::options::listen::{ListenArgs, Port};
use crate::cli::options::program::ProgramArgs;
use crate::cli::options::scope::SourceArgs;
use crate::cli::options::tree::load_with_relatives;
use crate::launch::{self, Destination};
use crate::platform;
use crate::platform::Signals;
use crate::registry::{DataFolder, Registry, Storage};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use heapline_proto::v1::RunSummary;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    haxe: HaxeArgs,
    #[command(flatten)]
    fleet: FleetArgs,
    /// Changes nothing, since this command never opens a browser
    #[arg(long = "no-open", hide = true)]
    _no_open: bool,
}

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    browser: BrowserArgs,
}

#[derive(clap::Args)]
pub struct RunProgram {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    browser: BrowserArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

#[derive(clap::Args)]
pub struct Open {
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
pub(super) struct ServerArgs {
    #[command(flatten)]
    listen: ListenArgs,
    /// Where runs are recorded [default: heapline/runs in your data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The most that the recorded runs may take; the oldest detail goes first [default: 4GiB, or more if the folder
    /// was given more]
    #[arg(long, value_name = "SIZE")]
    max_disk: Option<ByteSize>,
    #[command(flatten)]
    pub symbols: SymbolArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Args)]
pub(super) struct BrowserArgs {
    /// Print the dashboard's address without opening a browser
    #[arg(long)]
    no_open: bool,
}

impl Serve {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            platform::raise_file_limit();
            let mut port = self.server.listen.bind(false).await?;
            port.settings.fleet = self.fleet.join(&port)?;
            let registry = self.server.registry(&port)?;
            let haxe = self.haxe.listen(&registry, port.settings.limits.idle)?;
            let server = Server::start(port, registry);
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
            let (server, destination) = self.server.start_for_child().await?;
            let mut command = destination.command(&std::env::current_exe()?.into());
            command.arg("demo-game").stdin(Stdio::piped());
            // Ctrl+C is for us; the game then ends in good order.
            platform::shield_from_terminal(&mut command);
            let mut game = command.spawn().context("cannot start the game")?;
            println!("{}", server.greeting());
            say!(
                "The game has two leaks, churn and a hitch for you to find. Press Ctrl+C to stop."
            );
            self.browser.show(&server.url);
            signals.next().await;
            let process_id = game.id();
            // This closes its standard input.
            let status = game.wait().await?;
            server.drain(process_id, status).await;
            server.stop().await;
            Ok(ExitCode::SUCCESS)
        })
    }
}

/// However the server goes, the pipe from it closes, so the game is never left behind.
pub fn play_demo_game() -> Result<ExitCode> {
    // It starts once the game is being profiled, so that its wait has a stack.
    let parent = std::cell::LazyCell::new(|| {
        std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()))
    });
    heapline_demo::play(&|| !parent.is_finished());
    Ok(ExitCode::SUCCESS)
}

impl RunProgram {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let (server, destination) = self.server.start_for_child().await?;
            // Standard output is the program's.
            say!("{}", server.greeting());
            let (mut child, _library) =
                destination.spawn(&self.program.command, self.program.follow)?;
            let process_id = child.id();
            server.watch_children(process_id, &self.program);
            self.browser.show(&server.url);
            let (status, stopped) = signals.wait(&mut child).await?;
            server.drain(process_id, status).await;
            if !stopped {
                say!(
                    "The program ended ({status}). Its run stays at {} until you press Ctrl+C.",
                    server.url
                );
                signals.next().await;
            }
            server.stop().await;
            Ok(crate::platform::exit_code(status))
        })
    }
}

impl Open {
    pub fn run(self) -> Result<ExitCode> {
        let registry = Registry::start(Storage::Temporary, self.load.symbols.symbolizer())?;
        let mut added = Vec::new();
        for file in &self.files {
            for run in load_with_relatives(&self.load, file)? {
                let state = run.read();
                // The files of a tree may also have been named one by one.
                let is_known =
                    |known: &RunSummary| known.id == state.id && known.file == state.file;
                if state.model.info.tree_id.is_empty() || !added.iter().any(is_known) {
                    added.push(registry.add(run));
                }
            }
        }
        let first = added.remove(0);
        block_on(async {
            let mut signals = Signals::catch()?;
            let port = self.listen.bind(true).await?;
            self.source
                .allow(&registry, port.settings.peers_are_remote)?;
            let server = Server::start(port, registry);
            println!("{}", server.greeting());
            self.browser
                .show(&format!("{}#v=1&run={}", server.url, first.id));
            signals.next().await;
            Ok(ExitCode::SUCCESS)
        })
    }
}

impl ServerArgs {
    pub async fn start_for_child(&self) -> Result<(Server, Destination)> {
        let port = self.listen.bind(true).await?;
        let registry = self.registry(&port)?;
        Server::start_for_child(port, registry).await
    }

    fn registry(&self, port: &Port) -> Result<Arc<Registry>> {
        let path = self
            .data
            .clone()
            .or_else(|| Some(dirs::data_local_dir()?.join("heapline").join("runs")));
        let path = path.context("you have no data folder; name one with --data")?;
        let folder = DataFolder::open(&path, self.max_disk.map(|size| size.as_u64()));
        let storage = Storage::Folder(
            folder.with_context(|| format!("cannot use {} for recordings", path.display()))?,
        );
        let registry = Registry::start(storage, self.symbols.symbolizer())?;
        self.source
            .allow(&registry, port.settings.peers_are_remote)
            .map(|()| registry)
    }
}

impl BrowserArgs {
    /// Scripts get no browser.
    pub fn show(&self, url: &str) {
        if !self.no_open && io::stderr().is_terminal() {
            launch::open_browser(url);
        }
    }
}
