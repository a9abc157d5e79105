//! Questions about a pool's sites and blocks.

mod blocks;
mod diff;
pub(super) mod figures;
pub mod filters;
mod flame;
mod leaks;
mod matching;
mod peak;
pub(super) mod scope;
mod site_table;
mod sites;
mod source;
mod stacks;
mod statistics;
mod tally;
mod timeline;

pub use blocks::blocks;
pub use diff::{diff, diff_flame};
pub use figures::{SiteFigures, all_metrics, default_metric, figure, metric_name, metrics_of};
pub use flame::flame;
pub(super) use leaks::inherited_suppressions;
pub use leaks::{Amount, Kept, Leaks, leak_metrics, leaks, runtime_note};
pub use peak::peak;
pub use scope::Selection;
pub(super) use scope::pool;
pub use sites::sites;
pub(super) use sites::{group_key, site_label, site_row};
pub use source::{SourceRoots, source};
pub use statistics::statistics;
pub use timeline::timeline;
