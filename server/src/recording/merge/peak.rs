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
    member: usize,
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
        add_levels(index, member, pool, *times.start(), &mut levels)?;
    }
    levels.retain(|level| level.from_ns < *times.end());
    levels
        .iter_mut()
        .for_each(|level| level.from_ns = level.from_ns.max(*times.start()));
    levels.sort_by_key(|level| level.from_ns);

    let (mut now, mut sum, mut highest) = (vec![0; members.len()], 0u64, (0, 0));
    for together in levels.chunk_by(|a, b| a.from_ns == b.from_ns) {
        for level in together {
            let before = std::mem::replace(&mut now[level.member], level.bytes);
            sum = sum.wrapping_sub(before).wrapping_add(level.bytes);
        }
        if sum > highest.0 {
            highest = (sum, together[0].from_ns);
        }
    }
    let mut then = vec![Level::default(); members.len()];
    let until_peak = levels.iter().take_while(|level| level.from_ns <= highest.1);
    until_peak.for_each(|level| then[level.member] = *level);
    for (member, level) in members
        .iter()
        .zip(then)
        .filter(|(_, level)| level.bytes > 0)
    {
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

fn add_levels(
    index: usize,
    member: &Member,
    pool: u32,
    since_ns: u64,
    levels: &mut Vec<Level>,
) -> Result<()> {
    let Some(own) = member.own_pool(pool) else {
        return Ok(());
    };
    let (mut last_bytes, mut peak_bytes, mut highest_since) = (0, 0, 0);
    let mut hold = |from_ns: u64, bytes, cut_ns, is_peak| {
        if std::mem::replace(&mut last_bytes, bytes) != bytes {
            let from_ns = member.start_ns.saturating_add(from_ns);
            levels.push(Level {
                from_ns,
                member: index,
                bytes,
                cut_ns,
                is_peak,
            });
        }
    };
    member.run.points(own, 0..=u64::MAX, |point| {
        let is_peak = point.high_bytes >= peak_bytes;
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
