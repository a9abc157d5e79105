//! The scans of a tree's processes as one, in which equal roots and equal chains of sites are summed.

use super::Member;
use crate::model::{HeapScan, MAX_SCAN_ROOTS, MAX_SCAN_ROWS};
use crate::words::counted;
use heapline_proto::v1::{EndingKind, Holdings, Scan, ScanRoot};
use prost::Message;
use rustc_hash::FxHashMap;

/// A caveat names only so many processes.
const MAX_NAMED: usize = 3;

/// Sums each process's last scan up to this time of the tree. `None` if no process has one.
pub(super) fn sum(members: &[Member], time_ns: u64) -> Option<Scan> {
    let (mut sum, mut doubts) = (Sum::default(), Vec::new());
    let (mut has_any, mut has_holdings) = (false, false);
    sum.scan.at_exit = true;
    for member in members.iter().filter(|member| member.start_ns <= time_ns) {
        let model = &member.run.model;
        let name = format!("Process {} ({})", model.info.process_id, model.info.app);
        let own_ns = (time_ns - member.start_ns).min(model.position.time_ns);
        let scan = model.scans.at(own_ns);
        has_any |= scan.is_some();
        // An `exec` discards the heap, so nothing of it can leak.
        let is_replaced = own_ns == model.position.time_ns
            && (model.ending.as_ref()).is_some_and(|ending| ending.kind() == EndingKind::Exec);
        // What a process without a scan has lost is unknown, so no gate may pass on the others' figures.
        sum.scan.at_exit &= scan.map_or(is_replaced, |scan| scan.refusal.is_empty());
        match scan {
            None if is_replaced => {}
            None => doubts.push(format!("{name} was not scanned.")),
            Some(scan) if !scan.refusal.is_empty() => {
                doubts.push(format!("{name}: {}", scan.refusal));
            }
            Some(scan) => {
                has_holdings = true;
                sum.add(member, scan);
                doubts
                    .extend((!scan.caveat.is_empty()).then(|| format!("{name}: {}", scan.caveat)));
            }
        }
    }
    if doubts.len() > MAX_NAMED {
        let more = doubts.drain(MAX_NAMED..).len() as i64;
        doubts.push(format!(
            "The tree has {} like these.",
            counted(more, "more run")
        ));
    }
    let refusal = if !has_holdings {
        doubts.join(" ")
    } else if sum.holdings.site.len() > MAX_SCAN_ROWS || sum.scan.roots.len() > MAX_SCAN_ROOTS {
        "The processes have too many holders to sum them.".into()
    } else {
        return Some(Scan {
            time_ns,
            caveat: doubts.join(" "),
            holdings: Some(sum.holdings),
            ..sum.scan
        });
    };
    has_any.then(|| Scan {
        time_ns,
        refusal,
        at_exit: sum.scan.at_exit,
        ..Scan::default()
    })
}

#[derive(Default)]
struct Sum {
    scan: Scan,
    holdings: Holdings,
    /// By their encoding.
    roots: FxHashMap<Vec<u8>, u32>,
    /// By root, holder, site and whether it is shared.
    rows: FxHashMap<(u32, Option<usize>, u32, bool), usize>,
}

impl Sum {
    fn add(&mut self, member: &Member, scan: &HeapScan) {
        self.scan.at_exit &= scan.at_exit;
        self.scan.paused_ns = self.scan.paused_ns.max(scan.paused_ns);
        self.scan.duration_ns = self.scan.duration_ns.max(scan.duration_ns);
        let roots = Vec::from_iter(scan.roots.iter().map(|root| self.root(member, root)));
        let (holdings, mut rows) = (&mut self.holdings, Vec::<usize>::new());
        for row in scan.rows() {
            let (root, site) = (roots[row.root], member.ids.sites[row.site.0 as usize]);
            let parent = row.parent.map(|parent| rows[parent]);
            let key = (root, parent, site, row.shared);
            let at = *self.rows.entry(key).or_insert_with(|| {
                let at = holdings.site.len();
                let distance = parent.map_or(0, |parent| at - parent);
                holdings.parent_distance.push(distance as u32);
                holdings.root.push(root);
                holdings.site.push(site);
                holdings.shared.push(row.shared);
                holdings.blocks.push(0);
                holdings.bytes.push(0);
                at
            });
            holdings.blocks[at] = holdings.blocks[at].saturating_add(row.blocks);
            holdings.bytes[at] = holdings.bytes[at].saturating_add(row.bytes);
            rows.push(at);
        }
    }

    fn root(&mut self, Member { ids, .. }: &Member, root: &ScanRoot) -> u32 {
        let root = ScanRoot {
            site: ids.sites[root.site as usize],
            stack: ids.root_stacks.get(&root.stack).copied().unwrap_or(0),
            ..root.clone()
        };
        *self.roots.entry(root.encode_to_vec()).or_insert_with(|| {
            self.scan.roots.push(root);
            self.scan.roots.len() as u32 - 1
        })
    }
}
