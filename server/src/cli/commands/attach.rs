//! `heapline attach`.

use super::record::{registry_for, tell};
use super::serve::{BrowserArgs, ServerArgs};
use super::server::Server;
use crate::cli::options::listen::Port;
use crate::cli::{FAILED, block_on};
use crate::launch::Attachment;
use crate::platform::Signals;
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// How often we look whether the process has ended.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Attach {
    /// The id of the process
    #[arg(value_name = "PID")]
    process: u32,
    /// Record to this file, without a browser
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["listen", "data", "max_disk"])]
    output: Option<PathBuf>,
    /// Leave the process after this long, such as 30s [default: at Ctrl+C]
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<humantime::Duration>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    browser: BrowserArgs,
}

impl Attach {
    pub fn run(self) -> Result<ExitCode> {
        block_on(async {
            let mut signals = Signals::catch()?;
            let server = self.start_server().await?;
            let mut attachment = server.attach(self.process)?;
            let until = match self.duration {
                Some(duration) => format!("for {duration}"),
                None => "until Ctrl+C".into(),
            };
            say!(
                "heapline: attached to process {} {until}; blocks from before now are unknown",
                self.process
            );
            if self.output.is_none() {
                println!("{}", server.greeting());
                self.browser.show(&server.url);
            }
            let is_interrupted = tokio::select! {
                _ = signals.next() => true,
                () = tokio::time::sleep(self.duration.map_or(Duration::MAX, Into::into)) => false,
                () = end_of(&attachment) => false,
            };
            let left = tokio::task::block_in_place(|| attachment.end());
            if self.output.is_none() && !is_interrupted && left.is_ok() {
                say!(
                    "The run has ended. It stays at {} until you press Ctrl+C.",
                    server.url
                );
                signals.next().await;
            }
            let runs = server.stop().await;
            #[cfg_attr(not(attaches), allow(clippy::drop_non_drop))]
            drop(attachment);
            if self.output.is_some() {
                runs.iter().for_each(tell);
            }
            left.with_context(|| {
                let id = self.process;
                format!("cannot free the profiler's memory in process {id}; heapline attach {id} --for 0s tries again")
            })?;
            Ok(match runs.iter().all(|run| run.written.is_ok()) {
                true => ExitCode::SUCCESS,
                false => ExitCode::from(FAILED),
            })
        })
    }

    async fn start_server(&self) -> Result<Server> {
        let Some(output) = &self.output else {
            return Ok(self.server.start_for_child().await?.0);
        };
        let registry = registry_for(output, &self.server.symbols)?;
        Ok(Server::start_for_child(Port::private().await?, registry)
            .await?
            .0)
    }
}

async fn end_of(attachment: &Attachment) {
    while !attachment.is_over() {
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}
