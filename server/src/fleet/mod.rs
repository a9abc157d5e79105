//! Many servers side by side: each writes rollups of its programs to ClickHouse, and any can ask about all.
//!
//! Invariants: no program or viewer waits for ClickHouse. A row is the same each time that it is sent and the
//! tables keep one of each, so a retry counts nothing twice. Text from outside never becomes SQL. A table that is
//! not ours is never read, written or altered.

mod census;
mod clickhouse;
mod layout;
mod outliers;
mod question;
mod queue;
mod retention;
mod rolling;
mod rollup;
mod schema;
mod sender;
mod site_keys;
mod site_sums;
mod store;
mod summary;
mod survey;
mod writer;

pub use clickhouse::ClickHouse;
pub use layout::{Cluster, Layout};
pub use question::{Order, Question};
pub use queue::Status;
pub use retention::Retention;
pub use store::Store;
pub use summary::{App, Process, Summary};
pub use writer::{Fleet, FleetOptions};

fn unix_now() -> std::time::Duration {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
}
