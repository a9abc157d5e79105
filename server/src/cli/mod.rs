//! The `heapline` command.

mod commands;
mod options;
mod text;

use crate::launch::CannotStart;
use clap::{CommandFactory, Parser, Subcommand};
use commands::{attach, check, diff, export, fleet, record, report, serve};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{fmt, prelude::*};

/// The exit status for an error of Heapline's own.
const FAILED: u8 = 2;

/// Shows, live in a browser, which call stacks hold a program's memory and what each frame spent.
#[derive(Parser)]
#[command(name = "heapline", version, arg_required_else_help = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Profile this command too, as any program that links the SDK
    #[arg(long)]
    profile_self: bool,
}

const EXAMPLES: &str = "\
Examples:
  heapline demo                                     See it work on a sample game
  heapline run -- target/release/game               Watch a program live
  heapline record -o game.heapline -- ./game        Record it without a browser
  heapline attach 4242                              Watch a process that is already running
  heapline report game.heapline                     Print what it leaked
  heapline open game.heapline                       Explore the recording
  heapline diff before.heapline after.heapline      See what a change did
  heapline check game.heapline --max-peak 64MiB     Fail a build that is over its budget
  heapline export game.heapline --format chrome     Convert it for another tool";

#[derive(Subcommand)]
enum Command {
    /// Serve the dashboard with a sample game that has a leak, churn and a hitch to find
    Demo(serve::Demo),
    /// The demo's game, until standard input closes
    #[command(hide = true)]
    DemoGame,
    /// Serve the dashboard, and record every program that connects
    Serve(serve::Serve),
    /// Serve the dashboard, start a program and show it
    Run(serve::RunProgram),
    /// Start a program and record it to a file, without a browser
    Record(record::Record),
    /// Show a process that is already running, or record it to a file
    Attach(attach::Attach),
    /// Show recordings or other profilers' files in the dashboard
    Open(serve::Open),
    /// Print what a recording holds, as text or JSON
    Report(report::Report),
    /// Convert a recording for another tool
    Export(export::Export),
    /// Compare two recordings, matching call stacks by name
    Diff(diff::Diff),
    /// Fail if a recording is over its budgets
    Check(check::Check),
    /// Sum an app over all its processes, from the rollups that servers write to ClickHouse
    Fleet(fleet::Ask),
    /// Print a script with which your shell completes this command
    #[command(after_help = "Example, for ~/.bashrc:\n  source <(heapline completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Runs the `heapline` command with this process's arguments, and returns its exit status.
///
/// The demo's game is this same executable started again, and needs the allocator:
///
/// ```no_run
/// #[global_allocator]
/// static ALLOC: heapline::Allocator = heapline::Allocator::system();
///
/// fn main() -> std::process::ExitCode {
///     heapline_server::main()
/// }
/// ```
pub fn main() -> ExitCode {
    let Cli {
        command,
        profile_self,
    } = Cli::parse();
    let _profiler = profile_self.then(heapline::start);
    start_log(&command);

    let outcome = match command {
        Command::Demo(demo) => demo.run(),
        Command::DemoGame => serve::play_demo_game(),
        Command::Serve(serve) => serve.run(),
        Command::Run(run) => run.run(),
        Command::Record(record) => record.run(),
        Command::Attach(attach) => attach.run(),
        Command::Open(open) => open.run(),
        Command::Report(report) => report.run(),
        Command::Export(export) => export.run(),
        Command::Diff(diff) => diff.run(),
        Command::Check(check) => check.run(),
        Command::Fleet(fleet) => fleet.run(),
        Command::Completions { shell } => print_completions(shell),
    };
    outcome.unwrap_or_else(|error| {
        // Such as `head`, which has all that it wants.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        say!("heapline: {error:#}");
        ExitCode::from(
            error
                .downcast_ref::<CannotStart>()
                .map_or(FAILED, CannotStart::status),
        )
    })
}

fn start_log(command: &Command) {
    let mut usual = Targets::new().with_default(LevelFilter::WARN);
    if matches!(command, Command::Serve(_)) {
        usual = usual.with_target("heapline_server", LevelFilter::INFO);
    }
    let asked = std::env::var("HEAPLINE_LOG").ok();
    let filter = asked.and_then(|text| text.parse().ok()).unwrap_or(usual);
    let lines = fmt::layer()
        .with_target(false)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "heapline", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
