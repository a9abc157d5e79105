//! The scans of the heap: which blocks could be reached, and through what.

use super::check::{self, BadRecord};
use super::program::{PoolId, SiteId, StackId, Tables};
use heapline_proto::columns::cell;
use heapline_proto::v1::{Holdings, RootKind, Scan, ScanRoot};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Several times what one process sends, so that the sum of a process tree fits too.
pub const MAX_SCAN_ROWS: usize = 1 << 19;
pub const MAX_SCAN_ROOTS: usize = 1 << 17;
const MAX_TEXT_BYTES: usize = 2000;
/// No heap has this many blocks or bytes, and sums of such figures cannot overflow.
const MAX_TOTAL: u64 = 1 << 56;

const MAX_KEPT: usize = 64;
const MAX_KEPT_BYTES: usize = 64 << 20;

/// What no chain of pointers leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unreachable {
    pub blocks: u64,
    pub bytes: u64,
    /// The part that lies on a lost cycle, or that only such a cycle points to.
    pub cycle_blocks: u64,
    pub cycle_bytes: u64,
}

impl std::iter::Sum for Unreachable {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            blocks: sum.blocks + part.blocks,
            bytes: sum.bytes + part.bytes,
            cycle_blocks: sum.cycle_blocks + part.cycle_blocks,
            cycle_bytes: sum.cycle_bytes + part.cycle_bytes,
        })
    }
}

/// A row of [`Holdings`].
#[derive(Clone, Copy)]
pub struct Holding {
    /// An earlier row, or `None` directly under the root.
    pub parent: Option<usize>,
    pub root: usize,
    pub site: SiteId,
    pub blocks: u64,
    pub bytes: u64,
    pub shared: bool,
}

/// A scan that has been checked.
pub struct HeapScan {
    scan: Scan,
    unreachable: FxHashMap<SiteId, Unreachable>,
    /// Blocks and bytes of each pool that has a row.
    live: FxHashMap<PoolId, [u64; 2]>,
    memory_bytes: usize,
}

impl std::ops::Deref for HeapScan {
    type Target = Scan;

    fn deref(&self) -> &Scan {
        &self.scan
    }
}

pub fn is_lost(kind: RootKind) -> bool {
    matches!(kind, RootKind::Lost | RootKind::LostCycle)
}

impl HeapScan {
    fn new(mut scan: Scan, tables: &Tables) -> Self {
        if !scan.refusal.is_empty() {
            (scan.roots, scan.holdings) = (Vec::new(), None);
        }
        let of_roots = (scan.roots.iter_mut())
            .flat_map(|root| [&mut root.symbol, &mut root.file, &mut root.thread]);
        let mut memory_bytes = 0;
        for text in of_roots.chain([&mut scan.refusal, &mut scan.caveat]) {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text.shrink_to_fit();
            memory_bytes += text.len();
        }
        let (mut unreachable, mut live) = (FxHashMap::default(), FxHashMap::default());
        for row in rows(&scan) {
            let [blocks, bytes] = live.entry(tables.pool_of(row.site)).or_insert([0; 2]);
            (*blocks, *bytes) = (*blocks + row.blocks, *bytes + row.bytes);
            let kind = scan.roots[row.root].kind();
            if is_lost(kind) {
                let sum: &mut Unreachable = unreachable.entry(row.site).or_default();
                sum.blocks += row.blocks;
                sum.bytes += row.bytes;
                if kind == RootKind::LostCycle {
                    sum.cycle_blocks += row.blocks;
                    sum.cycle_bytes += row.bytes;
                }
            }
        }
        memory_bytes += scan.roots.len() * size_of::<ScanRoot>()
            + rows(&scan).len() * size_of::<Holding>()
            + unreachable.capacity() * size_of::<(SiteId, Unreachable)>();
        Self {
            scan,
            unreachable,
            live,
            memory_bytes,
        }
    }

    /// Each comes after its holder.
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Holding> + ExactSizeIterator {
        rows(&self.scan)
    }

    pub fn unreachable(&self, site: SiteId) -> Unreachable {
        self.unreachable.get(&site).copied().unwrap_or_default()
    }

    /// The sites of all pools that have anything unreachable, in no order.
    pub fn unreachable_sites(&self) -> impl Iterator<Item = (SiteId, Unreachable)> {
        self.unreachable.iter().map(|(&site, &lost)| (site, lost))
    }

    /// A pool's live blocks and bytes.
    pub fn live(&self, pool: PoolId) -> [u64; 2] {
        self.live.get(&pool).copied().unwrap_or_default()
    }

    /// Whether it says anything of this pool. Another pool than the heap may not be memory of the process at all.
    pub fn covers(&self, pool: PoolId) -> bool {
        self.refusal.is_empty() && (pool == PoolId::HEAP || self.live.contains_key(&pool))
    }
}

fn rows(scan: &Scan) -> impl DoubleEndedIterator<Item = Holding> + ExactSizeIterator {
    static NONE: Holdings = Holdings {
        parent_distance: Vec::new(),
        root: Vec::new(),
        site: Vec::new(),
        blocks: Vec::new(),
        bytes: Vec::new(),
        shared: Vec::new(),
    };
    let holdings = scan.holdings.as_ref().unwrap_or(&NONE);
    holdings.site.iter().enumerate().map(|(row, &site)| {
        let distance = cell(&holdings.parent_distance, row) as usize;
        Holding {
            parent: (distance > 0).then(|| row.wrapping_sub(distance)),
            root: cell(&holdings.root, row) as usize,
            site: SiteId(site),
            blocks: cell(&holdings.blocks, row),
            bytes: cell(&holdings.bytes, row),
            shared: distance == 0 && cell(&holdings.shared, row),
        }
    })
}

fn check(scan: &Scan, tables: &Tables) -> Result<(), BadRecord> {
    if scan.roots.len() > MAX_SCAN_ROOTS {
        return Err(BadRecord::Limit("roots of a scan", MAX_SCAN_ROOTS));
    }
    for root in &scan.roots {
        check::defined("site", root.site, tables.sites.len())?;
        if !StackId(root.stack).is_root() {
            check::defined("stack", root.stack, tables.stacks.len())?;
        }
    }
    let Some(holdings) = &scan.holdings else {
        return Ok(());
    };
    let lengths = [
        holdings.site.len(),
        holdings.parent_distance.len(),
        holdings.root.len(),
        holdings.blocks.len(),
        holdings.bytes.len(),
        holdings.shared.len(),
    ];
    check::keyed_rows("holdings", &lengths)?;
    if lengths[0] > MAX_SCAN_ROWS {
        return Err(BadRecord::Limit("rows of a scan", MAX_SCAN_ROWS));
    }
    let mut total = 0u64;
    for (at, row) in rows(scan).enumerate() {
        check::site(row.site.0, tables)?;
        check::defined("root", row.root as u32, scan.roots.len())?;
        let is_stray = |parent| parent >= at || cell(&holdings.root, parent) as usize != row.root;
        if row.parent.is_some_and(is_stray) {
            return Err(BadRecord::Holder);
        }
        total = total.saturating_add(row.blocks.max(row.bytes));
    }
    match total <= MAX_TOTAL {
        true => Ok(()),
        false => Err(BadRecord::Limit("bytes of a scan", MAX_TOTAL as usize)),
    }
}

/// A bounded choice, in time order: the first and the last two, and the recent ones more densely.
#[derive(Clone, Default)]
pub struct Scans(Vec<Arc<HeapScan>>);

impl Scans {
    /// Those up to this time, refused ones included.
    pub fn until(&self, time_ns: u64) -> &[Arc<HeapScan>] {
        &self.0[..self.0.partition_point(|scan| scan.time_ns <= time_ns)]
    }

    /// The last one up to this time, which may have been refused.
    pub fn at(&self, time_ns: u64) -> Option<&HeapScan> {
        self.until(time_ns).last().map(|scan| &**scan)
    }

    pub(super) fn last_number(&self) -> u32 {
        self.0.last().map_or(0, |scan| scan.number)
    }

    pub(super) fn after(&self, number: u32) -> Vec<Scan> {
        let later = self.0.iter().filter(|scan| scan.number > number);
        later.map(|scan| scan.scan.clone()).collect()
    }

    /// Drops one that is not the newest.
    pub(super) fn add(&mut self, scan: Scan, tables: &Tables) -> Result<(), BadRecord> {
        if scan.number == 0 {
            return Err(BadRecord::Undefined("scan", 0));
        } else if scan.number <= self.last_number() {
            return Ok(());
        } else if (self.0.last()).is_some_and(|last| last.time_ns > scan.time_ns) {
            return Err(BadRecord::Backwards);
        }
        check(&scan, tables)?;
        self.0.push(Arc::new(HeapScan::new(scan, tables)));
        while self.is_full()
            && let Some(spare) = self.spare()
        {
            self.0.remove(spare);
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        let bytes: usize = self.0.iter().map(|scan| scan.memory_bytes).sum();
        self.0.len() > MAX_KEPT || bytes > MAX_KEPT_BYTES
    }

    /// A refused one, or else the one that leaves the smallest hole for its age.
    fn spare(&self) -> Option<usize> {
        let number = |index: usize| f64::from(self.0[index].number);
        let loss = |&index: &usize| match self.0[index].refusal.is_empty() {
            true => {
                (number(index + 1) - number(index - 1)) / (number(self.0.len() - 1) - number(index))
            }
            false => 0.0,
        };
        (1..self.0.len().saturating_sub(2)).min_by(|a, b| loss(a).total_cmp(&loss(b)))
    }
}
