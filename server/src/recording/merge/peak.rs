//! The moment at which the processes of a tree held the most together.
//!
//! They share no order of events, so a process counts throughout a snapshot with what it held at the end of it, or with
//! its peak if it was there meanwhile. After a warm-up, that is its highest level since.

use super::Member;
use anyhow::Result;
use std::ops::RangeInclusive;

/// What one process holds from some time of the tree on.
#[derive(Clone, Copy, Default)]
struct Level {
    from_ns: u64,
    bytes: u64,
    /// The cut that has the breakdown, in the process's own time, and whether that is the breakdown of its peak.
    cut_ns: u64,
    is_peak: bool,
}

/// The peak of a pool within these times, and when it was. Adds to `held` what each site held then.
pub(super) fn find(
    members: &[Member],
    pool: u32,
    times: RangeInclusive<u64>,
    held: &mut [i64],
) -> Result<(u64, u64)> {
    let mut levels = Vec::new();
    for (index, member) in members.iter().enumerate() {
        let mut last_bytes = 0;
        each_level(member, pool, &times, |level| {
            if std::mem::replace(&mut last_bytes, level.bytes) != level.bytes {
                levels.push((index, level));
            }
        })?;
    }
    levels.sort_by_key(|(_, level)| level.from_ns);

    let (mut now, mut sum, mut highest) = (vec![0; members.len()], 0u64, (0, 0));
    for together in levels.chunk_by(|a, b| a.1.from_ns == b.1.from_ns) {
        for &(member, level) in together {
            let before = std::mem::replace(&mut now[member], level.bytes);
            sum = sum.wrapping_sub(before).wrapping_add(level.bytes);
        }
        if sum > highest.0 {
            highest = (sum, together[0].1.from_ns);
        }
    }
    for member in members {
        // The same number of bytes may have passed to other sites since it was reached.
        let mut level = Level::default();
        each_level(member, pool, &times, |next| {
            if next.from_ns <= highest.1 {
                level = next;
            }
        })?;
        if level.bytes == 0 {
            continue;
        }
        let (ledger, tables) = (
            member.run.ledger_at(level.cut_ns)?,
            &member.run.model.tables,
        );
        let own = member.own_pool(pool);
        for (site, id) in member
            .sites_of(&ledger)
            .filter(|&(site, _)| Some(tables.pool_of(site)) == own)
        {
            let totals = ledger.site(site);
            let at_peak = ledger.held_at_peak(&totals, tables.pool_of(site));
            held[id] = held[id].wrapping_add(if level.is_peak {
                at_peak
            } else {
                totals.live_bytes
            });
        }
    }
    Ok(highest)
}

fn each_level(
    member: &Member,
    pool: u32,
    times: &RangeInclusive<u64>,
    mut visit: impl FnMut(Level),
) -> Result<()> {
    let Some(own) = member.own_pool(pool) else {
        return Ok(());
    };
    let (since_ns, mut peak_bytes, mut highest_since) = (*times.start(), 0, 0);
    let mut hold = |from_ns: u64, bytes, cut_ns, is_peak| {
        let from_ns = member.start_ns.saturating_add(from_ns);
        if from_ns < *times.end() {
            visit(Level {
                from_ns: from_ns.max(since_ns),
                bytes,
                cut_ns,
                is_peak,
            });
        }
    };
    member.run.points(own, 0..=u64::MAX, |point| {
        let is_peak = point.high_bytes > peak_bytes
            || point.high_bytes == peak_bytes && point.live_bytes < peak_bytes;
        peak_bytes = peak_bytes.max(point.high_bytes);
        if member.start_ns.saturating_add(point.end_ns) > since_ns {
            highest_since = point.high_bytes.max(highest_since);
        }
        hold(
            point.start_ns,
            if point.high_bytes >= highest_since {
                point.high_bytes
            } else {
                point.live_bytes
            },
            point.end_ns,
            is_peak,
        );
        hold(point.end_ns, point.live_bytes, point.end_ns, false);
    })?;
    hold(member.run.model.position.time_ns, 0, 0, false);
    Ok(())
}
