//! Measures the SDK beside its peers, in interleaved rounds, and prints the medians as Markdown tables.

mod comparison;
mod footprint;
mod measure;
mod peers;
mod programs;
mod sampled;
mod scale;
mod scans;
mod timing;
mod waits;

use comparison::Home;
use programs::{Half, PROGRAMS, Program};
use std::process::ExitCode;

/// A name, and what measures it in so many rounds.
type Section = (&'static str, fn(usize));

/// The sections besides those of the real programs.
const SECTIONS: [Section; 11] = [
    ("threads", scale::threads),
    ("scale", scale::stacks_and_blocks),
    ("sampled", sampled::run),
    ("launch", timing::launch),
    ("zones", timing::zones),
    ("memory", footprint::run),
    ("idle", timing::not_started),
    ("sampler", timing::sampler),
    ("scans", scans::run),
    ("waits", waits::run),
    ("peers", peers::run),
];

/// Which parts to run, and how often.
struct Plan {
    rounds: usize,
    chosen: Vec<String>,
}

impl Plan {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self, String> {
        let (mut rounds, mut chosen) = (5, Vec::new());
        let known: Vec<&str> = ["tuning", "held-out", "streaming"]
            .into_iter()
            .chain(SECTIONS.map(|(name, _)| name))
            .chain(PROGRAMS.iter().map(|program| program.name))
            .collect();
        while let Some(argument) = arguments.next() {
            if argument == "--rounds" {
                let count = arguments.next().and_then(|count| count.parse().ok());
                rounds = count
                    .filter(|&count| count > 0)
                    .ok_or("--rounds takes a number above 0")?;
            } else if known.contains(&argument.as_str()) {
                chosen.push(argument);
            } else {
                return Err(format!("{argument} is none of: {}", known.join(" ")));
            }
        }
        if chosen.is_empty() {
            let usual = |name: &&str| *name != "peers";
            let sections = SECTIONS.map(|(name, _)| name).into_iter().filter(usual);
            chosen = sections.chain(["tuning"]).map(String::from).collect();
        }
        Ok(Self { rounds, chosen })
    }

    fn wants(&self, name: &str) -> bool {
        self.chosen.iter().any(|chosen| chosen == name)
    }

    /// `streaming` alone means the tuning half.
    fn programs(&self) -> Vec<&'static Program> {
        let is_named =
            |program: &&Program| self.wants(program.name) || self.wants(program.half.name());
        let named: Vec<_> = PROGRAMS.iter().filter(is_named).collect();
        if named.is_empty() && self.wants("streaming") {
            let is_tuning = |program: &&Program| program.half == Half::Tuning;
            return PROGRAMS.iter().filter(is_tuning).collect();
        }
        named
    }
}

fn main() -> ExitCode {
    let plan = match Plan::parse(std::env::args().skip(1)) {
        Ok(plan) => plan,
        Err(fault) => {
            eprintln!("{fault}\nusage: tests/bench [--rounds N] [SECTION or PROGRAM]...");
            return ExitCode::from(2);
        }
    };
    let home = match plan.wants("streaming") {
        true => Home::Streaming,
        false => Home::Recorded,
    };
    comparison::run(plan.rounds, &plan.programs(), home);
    for (name, section) in SECTIONS {
        if plan.wants(name) {
            section(plan.rounds);
        }
    }
    ExitCode::SUCCESS
}
