//! `heapline fleet`.

use crate::cli::text::{self, TextTable};
use crate::fleet::{ClickHouse, Order, Process, Question, Store, Summary};
use crate::model::program::short_name;
use crate::words::{bytes, count};
use anyhow::{Context, Result};
use humantime::parse_duration;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Ask {
    /// Where the servers write their rollups: http[s]://[USER:PASSWORD@]HOST:PORT[/DATABASE]
    #[arg(
        long,
        value_name = "URL",
        env = "HEAPLINE_CLICKHOUSE",
        hide_env_values = true
    )]
    clickhouse: String,
    /// The app whose processes to sum [default: list the apps]
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// Look at the processes that have a rollup this recent
    #[arg(long, value_name = "TIME", default_value = "15m", value_parser = parse_duration)]
    last: Duration,
    /// Leave out the processes that have ended, even where none runs
    #[arg(long, requires = "app")]
    running: bool,
    /// Only the processes of this version
    #[arg(long, value_name = "VERSION", requires = "app")]
    version: Option<String>,
    /// Show how --version differs from this one
    #[arg(long, value_name = "VERSION", requires = "version")]
    base: Option<String>,
    /// Only the processes with this label, or this host
    #[arg(long, value_name = "NAME=VALUE", requires = "app")]
    label: Vec<String>,
    /// The order of the sites
    #[arg(long, value_name = "METRIC", default_value = "live-bytes")]
    sort: Order,
    /// How many sites to give [default: 20, or 100 as JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ask {
    pub fn run(self) -> Result<ExitCode> {
        let Self {
            clickhouse,
            app,
            last,
            running,
            version,
            base,
            label,
            sort,
            limit,
            json,
        } = self;
        let store = Store::new(ClickHouse::new(&clickhouse).context("bad --clickhouse")?);
        let (last_s, out) = (last.as_secs(), &mut io::stdout().lock());
        let Some(app) = app else {
            let apps = store.apps(last_s)?;
            let mut table = TextTable::new(["processes", "app"]);
            apps.iter()
                .for_each(|app| table.row([count(app.processes), app.name.clone()]));
            if json {
                writeln!(out, "{}", serde_json::to_string_pretty(&apps)?)
            } else {
                table.write(out)
            }?;
            return Ok(ExitCode::SUCCESS);
        };
        let limit = limit.unwrap_or(if json { Question::default().limit } else { 20 });
        let summary = store.summary(&Question {
            app,
            last_s,
            running,
            version,
            base,
            label,
            sort,
            limit,
        })?;
        if summary.processes == 0 {
            let last = humantime::format_duration(last);
            say!(
                "heapline: no process matches in the last {last}; without --app, this lists the apps"
            );
        }
        if json {
            writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
        } else if summary.processes > 0 {
            print(&summary, out)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "{}: {}{} {} {} {}, {} running",
        text::plain(&summary.app),
        if summary.estimated {
            "an estimated "
        } else {
            ""
        },
        bytes(summary.live_bytes),
        if summary.running == 0 {
            "was held, before each ended, by"
        } else {
            "live in"
        },
        count(summary.processes),
        if summary.processes == 1 {
            "process"
        } else {
            "processes"
        },
        count(summary.running),
    )?;
    if summary.partial > 0 {
        let partial = count(summary.partial);
        writeln!(
            out,
            "The heap is partial in {partial} of them, so the figures are too low."
        )?;
    }
    let mut sites = TextTable::new([
        "live",
        "largest",
        "processes",
        "allocations/s",
        "samples/s",
        "site",
    ]);
    for site in &summary.sites {
        let totals = &site.totals;
        sites.row([
            bytes(totals.live_bytes),
            bytes(totals.max_live_bytes),
            count(totals.processes),
            count(totals.allocations_per_second.round() as i64),
            count(totals.cpu_samples_per_second.round() as i64),
            callers(&site.place.frames),
        ]);
    }
    section(out, "Sites", &sites)?;

    let mut versions = TextTable::new(["processes", "running", "live in each", "version"]);
    for version in &summary.versions {
        let mean = version.live_bytes / version.processes.cast_signed();
        versions.row([
            count(version.processes),
            count(version.running),
            bytes(mean),
            version_name(&version.version).into(),
        ]);
    }
    section(out, "Versions", &versions)?;

    if !summary.outliers.is_empty() {
        let mut outliers = TextTable::new(["live", "peers' median", "process"]);
        for Process {
            live_bytes,
            median_live_bytes,
            host,
            process_id,
            link,
            ..
        } in &summary.outliers
        {
            outliers.row([
                bytes(*live_bytes),
                bytes(*median_live_bytes),
                format!("{host} pid {process_id}  {link}"),
            ]);
        }
        section(out, "Outliers", &outliers)?;
    }
    let Some(difference) = &summary.difference else {
        return Ok(());
    };
    let [base, version] = [&difference.base, &difference.version]
        .map(|side| text::plain(version_name(&side.version)));
    if difference.base.processes == 0 {
        return writeln!(
            out,
            "\nNo process of version {base} matches, so there is nothing to compare with."
        );
    }
    let mut changes = TextTable::new(["change", &base, &version, "site"]);
    for site in &difference.sites {
        let bytes = |mean: f64| bytes(mean.round() as i64);
        let change = format!(
            "{}{}",
            if site.means.change_bytes > 0.0 {
                "+"
            } else {
                ""
            },
            bytes(site.means.change_bytes)
        );
        changes.row([
            change,
            bytes(site.means.base_mean_bytes),
            bytes(site.means.mean_bytes),
            callers(&site.place.frames),
        ]);
    }
    section(
        out,
        &format!("Live bytes in each process, from {base} to {version}"),
        &changes,
    )
}

fn section(out: &mut dyn Write, title: &str, table: &TextTable) -> io::Result<()> {
    writeln!(out, "\n{title}")?;
    table.write(out)
}

fn callers(frames: &[String]) -> String {
    frames
        .iter()
        .take(3)
        .map(|frame| short_name(frame))
        .collect::<Vec<_>>()
        .join(" < ")
}

fn version_name(version: &str) -> &str {
    if version.is_empty() {
        "(none)"
    } else {
        version
    }
}
