//! What is known of each pool: totals by site, live blocks, histograms and history.

mod blocks;
mod buckets;
mod columns;
mod histograms;
mod history;
mod leaf;
mod ledger;
pub(super) mod position;
mod rates;
mod reclaimed;
pub(crate) mod shares;
mod steps;
mod trends;

pub use blocks::{Block, LiveSet};
pub use buckets::{Bucket, BucketCounts};
pub(crate) use columns::{block_rows, bucket_rows, site_rows};
pub use histograms::Histograms;
pub use history::{History, bucket_points};
pub use ledger::{Ledger, SiteTotals};
pub(crate) use position::allocated_by_sites;
pub use rates::Rates;
pub use reclaimed::Reclaimed;
pub use steps::Trend;
pub use trends::{Followed, ReplayedTrends, Trends};
