//! Measures the SDK beside its peers, in interleaved rounds, and prints the medians as Markdown tables.

mod exact;
mod footprint;
mod measure;
mod peers;
mod preload;
mod sampled;
mod slices;
mod timing;

/// Which parts to run, and how often.
pub struct Plan {
    pub rounds: usize,
    chosen: Vec<String>,
}

impl Plan {
    pub fn wants(&self, name: &str) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|chosen| chosen == name)
    }
}

type Section = (&'static str, fn(&Plan));

fn main() {
    let mut chosen: Vec<String> = std::env::args().skip(1).collect();
    let rounds = match chosen.iter().position(|argument| argument == "--rounds") {
        Some(at) => chosen
            .drain(at..at + 2)
            .nth(1)
            .and_then(|count| count.parse().ok())
            .expect("--rounds takes a number"),
        None => 5,
    };
    let plan = Plan { rounds, chosen };
    // A child's peak RSS starts from its parent's, so this comes before the driver has read large reports.
    if plan.wants("memory") {
        footprint::run(&plan);
    }
    exact::run(&plan);
    let sections: [Section; 6] = [
        ("preload", preload::run),
        ("sampled", sampled::run),
        ("scale", exact::scale),
        ("idle", timing::not_started),
        ("zones", timing::zones),
        ("sampler", timing::sampler),
    ];
    for (name, section) in sections {
        if plan.wants(name) {
            section(&plan);
        }
    }
    if plan.chosen.iter().any(|chosen| chosen == "peers") {
        peers::run();
    }
}
