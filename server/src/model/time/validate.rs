//! Checks a snapshot's time data before any of it is applied.

use super::rows;
use heapline_proto::v1::{Lane, Snapshot, Zones};

/// For each table, the first id that is not defined.
#[derive(Clone, Copy, Debug)]
pub struct TableSizes {
    pub names: usize,
    pub stacks: usize,
    pub zones: usize,
}

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum BadTimeData {
    #[error("the columns of a lane's {0} differ in length")]
    Ragged(&'static str),
    #[error("time data uses {table} {id}, which is not defined")]
    Undefined { table: &'static str, id: u32 },
    #[error("a snapshot ends before it starts, or more than 36 years into the run")]
    Times,
}

pub fn validate(snapshot: &Snapshot, tables: TableSizes) -> Result<(), BadTimeData> {
    if snapshot.start_ns > snapshot.end_ns || snapshot.end_ns > rows::LATEST_NS {
        return Err(BadTimeData::Times);
    }
    snapshot
        .counters
        .iter()
        .try_for_each(|counter| defined("name", counter.name, 0..tables.names))?;
    snapshot
        .lanes
        .iter()
        .try_for_each(|lane| validate_lane(lane, tables))
}

fn validate_lane(lane: &Lane, tables: TableSizes) -> Result<(), BadTimeData> {
    defined("name", lane.name, 0..tables.names)?;
    for zones in lane.zones.iter().chain(&lane.open_zones) {
        validate_zones(zones, tables)?;
    }
    if let Some(samples) = &lane.samples {
        let lengths = rows::sample_columns(samples);
        parallel("samples", lengths.into_iter().max().unwrap_or(0), &lengths)?;
        samples
            .stack
            .iter()
            .try_for_each(|&stack| defined("stack", stack, 0..tables.stacks))?;
    }
    if let Some(stretches) = &lane.off_cpu {
        let lengths = rows::off_cpu_columns(stretches);
        parallel(
            "off-CPU time",
            lengths.into_iter().max().unwrap_or(0),
            &lengths,
        )?;
    }
    if let Some(waits) = &lane.waits {
        let lengths = rows::wait_columns(waits);
        parallel("waits", lengths.into_iter().max().unwrap_or(0), &lengths)?;
        (waits.stack.iter().chain(&waits.ender_stack))
            .try_for_each(|&stack| defined("stack", stack, 0..tables.stacks))?;
        (waits.call.iter()).try_for_each(|&name| defined("name", name, 0..tables.names))?;
    }
    Ok(())
}

fn validate_zones(zones: &Zones, tables: TableSizes) -> Result<(), BadTimeData> {
    let lengths = [
        zones.start_ns_delta.len(),
        zones.duration_ns.len(),
        zones.depth.len(),
        zones.children_ns.len(),
        zones.allocations.len(),
        zones.allocated_bytes.len(),
    ];
    parallel("zones", zones.zone.len(), &lengths)?;
    zones
        .zone
        .iter()
        .try_for_each(|&zone| defined("zone", zone, 1..tables.zones))
}

fn parallel(what: &'static str, rows: usize, lengths: &[usize]) -> Result<(), BadTimeData> {
    let whole = lengths.iter().all(|&length| length == 0 || length == rows);
    if whole {
        Ok(())
    } else {
        Err(BadTimeData::Ragged(what))
    }
}

fn defined(table: &'static str, id: u32, ids: std::ops::Range<usize>) -> Result<(), BadTimeData> {
    if ids.contains(&(id as usize)) {
        Ok(())
    } else {
        Err(BadTimeData::Undefined { table, id })
    }
}
