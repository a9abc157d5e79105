//! What each site allocated just now.

use super::site_rows;
use crate::model::program::SiteId;
use heapline_proto::columns::cell;
use heapline_proto::v1::Snapshot;
use std::collections::VecDeque;
use std::sync::Arc;

const WINDOW_NS: u64 = 2_000_000_000;
const MAX_SNAPSHOTS: usize = 4096;

#[derive(Clone, Default)]
pub struct Rates {
    recent: VecDeque<Arc<Activity>>,
}

struct Activity {
    start_ns: u64,
    end_ns: u64,
    sites: Vec<(SiteId, u64, u64)>,
}

impl Rates {
    /// The time that [`Self::rows`] cover.
    pub fn duration_ns(&self) -> u64 {
        self.recent.iter().fold(0, |sum, activity| {
            sum.saturating_add(activity.end_ns - activity.start_ns)
        })
    }

    /// A site, allocations and bytes. A site may have many rows.
    pub fn rows(&self) -> impl Iterator<Item = (SiteId, u64, u64)> {
        self.recent
            .iter()
            .flat_map(|activity| activity.sites.iter().copied())
    }

    pub(crate) fn add(&mut self, snapshot: &Snapshot) {
        let sites = snapshot.sites.iter().flat_map(|sites| {
            let row = |(row, site)| {
                (
                    site,
                    cell(&sites.allocations, row),
                    cell(&sites.allocated_bytes, row),
                )
            };
            site_rows(&sites.site_delta)
                .enumerate()
                .map(row)
                .filter(|row| row.1 != 0 || row.2 != 0)
        });
        let Snapshot {
            start_ns, end_ns, ..
        } = *snapshot;
        self.recent.push_back(Arc::new(Activity {
            start_ns,
            end_ns,
            sites: sites.collect(),
        }));
        while self.recent.len() > MAX_SNAPSHOTS || self.recent[0].end_ns + WINDOW_NS <= end_ns {
            self.recent.pop_front();
        }
    }
}
