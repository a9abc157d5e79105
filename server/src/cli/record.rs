//! `heapline record`.

use super::child::{self, Signals};
use super::files::SymbolArgs;
use super::serve::Server;
use super::{FAILED, block_on, text};
use crate::query;
use crate::runs::{Finished, Registry, Storage};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tokio::net::TcpListener;

#[derive(clap::Args)]
pub(super) struct Record {
    /// The recording to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    symbols: SymbolArgs,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl Record {
    pub fn run(self) -> Result<ExitCode> {
        check_writable(&self.output).with_context(|| format!("cannot write {}", self.output.display()))?;
        let registry = Registry::start(Storage::File(self.output.clone()), self.symbols.symbolizer())?;
        let (status, runs) = block_on(async {
            let mut signals = Signals::catch()?;
            let server = Server::start(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, registry)?;
            let (status, _) = signals.wait(&mut child::spawn(&self.command, server.address)?).await?;
            server.drain().await;
            Ok((status, server.stop()))
        })?;
        if runs.is_empty() {
            eprintln!(
                "heapline: nothing was recorded, because {} never connected. Does it call heapline::start()?",
                self.command[0].display()
            );
        }
        runs.iter().for_each(tell);
        let recorded = !runs.is_empty() && runs.iter().all(|run| run.written.is_ok());
        Ok(if recorded || !status.success() { child::exit_code(status) } else { ExitCode::from(FAILED) })
    }
}

/// Finds out before the program runs, and leaves an earlier recording alone until there is a new one.
fn check_writable(path: &Path) -> std::io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) if path.exists() => File::options().write(true).open(path).map(drop),
        Err(error) => Err(error),
    }
}

fn tell(Finished { run, file, written }: &Finished) {
    let (run, file) = (query::summary(&run.read()), file.clone().unwrap_or_default());
    let (app, file) = (text::plain(&run.app), file.display());
    match written {
        Err(error) => eprintln!("heapline: cannot write all of {file}: {error}"),
        Ok(()) if run.complete => eprintln!("heapline: recorded {app} to {file}"),
        Ok(()) => eprintln!(
            "heapline: recorded {app} to {file}; it did not end in good order, so its last moments may be missing"
        ),
    }
}
