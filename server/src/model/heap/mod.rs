//! What is known of each pool: totals by site, live blocks, histograms and history.

mod blocks;
mod columns;
mod histograms;
mod history;
mod leaf;
mod ledger;
pub(super) mod position;
mod rates;
mod steps;
mod tally;
mod trends;

pub use blocks::{Block, LiveSet};
pub(crate) use columns::{block_rows, bucket_rows};
pub use histograms::Histograms;
pub use history::{History, bucket_points};
pub use ledger::Ledger;
pub use rates::Rates;
pub use steps::Trend;
pub use tally::{Bucket, Tally};
pub use trends::{Followed, Trends};
