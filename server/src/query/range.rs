//! The stretch of a run that a question or an export is about.
//!
//! Each kind of figure has its grain. Zones and CPU samples have their own times, counters belong to frames, and
//! the heap is known at cuts. A range grows outwards to that grain, here and nowhere else, so it never leaves out
//! anything that it was asked for.

use crate::model::heap::Ledger;
use crate::model::time::Interval;
use crate::parallel::join;
use crate::run::RunState;
use anyhow::{Result, bail, ensure};
use heapline_proto::v1::{Scope, TimeRange};
use std::io;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub struct Range<'a> {
    run: &'a RunState,
    /// The range's ends as they were asked, cut to the run.
    pub from_ns: u64,
    pub to_ns: u64,
    /// As asked. A range that is open also holds the run's last instant.
    end_ns: u64,
}

/// Every site's totals at a cut.
pub struct Cut {
    pub totals: Arc<Ledger>,
    /// Why it is further from the time that was asked for than the next cut would be.
    pub note: Option<String>,
}

impl<'a> Range<'a> {
    pub fn new(run: &'a RunState, scope: &Scope) -> Result<Self> {
        let end_ns = scope.to_ns.unwrap_or(u64::MAX);
        ensure!(
            scope.from_ns.unwrap_or(0) <= end_ns,
            "the range ends before it starts"
        );
        let to_ns = end_ns.min(run.model.position.time_ns);
        let from_ns = scope
            .from_ns
            .or(scope.last_ns.map(|last_ns| to_ns.saturating_sub(last_ns)));
        Ok(Self {
            run,
            from_ns: from_ns.unwrap_or(0).min(to_ns),
            to_ns,
            end_ns,
        })
    }

    /// For figures that are not kept by site or pool. Ignoring a filter would answer another question.
    pub fn unfiltered(run: &'a RunState, scope: &Scope, subject: &str) -> Result<Self> {
        match filter_of(scope) {
            Some(filter) => bail!(
                "{subject} cannot be filtered by {filter}, which applies only to the heap's sites"
            ),
            None => Self::new(run, scope),
        }
    }

    /// Whether it holds all of the run so far.
    pub fn is_whole(&self) -> bool {
        self.from_ns == 0 && self.to_ns == self.run.model.position.time_ns
    }

    /// The range as it was asked, which zones, threads and CPU samples take.
    pub fn exact(&self) -> Interval {
        Interval::new(self.from_ns, self.end_ns)
    }

    /// The range grown to whole frames, which frames and counters take.
    pub fn frames(&self) -> io::Result<Interval> {
        self.run.time().frames_around(self.exact())
    }

    /// For the heap: the last cut at or before the start, and the first at or after the end.
    pub fn cuts(&self) -> Result<[Cut; 2]> {
        let start = || match self.from_ns {
            0 => Ok(Cut {
                totals: Arc::default(),
                note: None,
            }),
            from_ns => cut(self.run, from_ns, from_ns),
        };
        let end = || cut_after(self.run, self.to_ns);
        let reads_both = self.from_ns > 0 && self.to_ns < self.run.model.ledger.time_ns;
        let (end, start) = if reads_both {
            join(end, start)
        } else {
            (end(), start())
        };
        Ok([start?, end?])
    }

    /// For a recording, which holds the heap and the counters alike: the cuts around whole frames.
    pub fn frame_cuts(&self) -> Result<[Cut; 2]> {
        let TimeRange { from_ns, to_ns } = self.coverage(self.frames()?);
        Self {
            from_ns,
            to_ns,
            ..*self
        }
        .cuts()
    }

    /// For the histograms of SDK 0.1.0, which only some cuts have. After the last of those the range must shrink.
    pub fn histogram_cuts(&self) -> Result<[u64; 2]> {
        let [from, to] = self.cuts()?.map(|cut| cut.totals.time_ns);
        let (last_ns, next_ns) = self.run.histogram_cuts_around(to)?;
        Ok([
            self.run.histogram_cuts_around(from)?.0,
            next_ns.unwrap_or(last_ns),
        ])
    }

    /// The part of the run that an answer for this interval covers.
    pub fn coverage(&self, interval: Interval) -> TimeRange {
        TimeRange {
            from_ns: interval.start_ns,
            to_ns: interval.end_ns.min(self.run.model.position.time_ns),
        }
    }
}

/// The scope's range alone.
pub fn without_filters(scope: &Scope) -> Scope {
    Scope {
        from_ns: scope.from_ns,
        to_ns: scope.to_ns,
        last_ns: scope.last_ns,
        ..Scope::default()
    }
}

/// Whether only some of the pool's sites count.
pub fn is_of_some_sites(scope: &Scope) -> bool {
    let sites = Scope {
        pool: String::new(),
        ..scope.clone()
    };
    filter_of(&sites).is_some()
}

/// The name of a filter that the scope has, if there is any.
pub fn filter_of(scope: &Scope) -> Option<&'static str> {
    let Scope {
        from_ns: _,
        to_ns: _,
        last_ns: _,
        live_at_ns: _,
        pool,
        search,
        site,
        stack,
        function,
        crate_name,
        tag,
        thread,
        type_name,
        zone,
        innermost: _,
        own: _,
        not_own: _,
        without_runtime_caches: _,
    } = scope;
    let filters = [
        ("pool", !pool.is_empty()),
        ("search", !search.trim().is_empty()),
        ("site", site.is_some()),
        ("stack", stack.is_some()),
        ("function", function.is_some()),
        ("crate", crate_name.is_some()),
        ("tag", tag.is_some()),
        ("thread", thread.is_some()),
        ("type", type_name.is_some()),
        ("zone", zone.is_some()),
    ];
    filters
        .into_iter()
        .find_map(|(name, is_set)| is_set.then_some(name))
}

/// The first cut at or after this time at which the sites are known, or else the last such cut.
pub fn cut_after(run: &RunState, time_ns: u64) -> Result<Cut> {
    let time_ns = time_ns.min(run.model.position.time_ns);
    cut(run, time_ns, run.known_cut_after(time_ns)?)
}

/// The last known cut up to `until_ns`, as the answer for `asked_ns`.
fn cut(run: &RunState, asked_ns: u64, until_ns: u64) -> Result<Cut> {
    let totals = run.ledger_at(until_ns)?;
    let reason = missing_detail(run, asked_ns).or(run
        .model
        .gap_at(asked_ns)
        .map(|_| "the stream has a gap there"));
    let note = reason.filter(|_| totals.time_ns != asked_ns).map(|reason| {
        let [asked, given] = [asked_ns, totals.time_ns].map(seconds);
        format!("Sites are unknown at {asked}, because {reason}, so {given} is used.")
    });
    Ok(Cut { totals, note })
}

/// Why there are no snapshots for this time.
pub fn missing_detail(run: &RunState, time_ns: u64) -> Option<&'static str> {
    if time_ns >= run.model.ledger.time_ns {
        None
    } else if time_ns < run.model.thinned_until_ns {
        Some("that part of the run was thinned to save disk space")
    } else {
        run.lost_after_ns()
            .filter(|&lost_ns| lost_ns < time_ns)
            .map(|_| "the disk could not be written")
    }
}

pub fn seconds(time_ns: u64) -> String {
    format!("{:.3} s", time_ns as f64 / 1e9)
}
