//! Many servers side by side: each writes rollups of its programs to ClickHouse, and any can ask about all.
//!
//! Invariants: no program or viewer waits for ClickHouse. A row is the same each time that it is sent and the
//! tables keep one of each, so a retry counts nothing twice. Text from outside never becomes SQL.

mod clickhouse;
mod outliers;
mod question;
mod queue;
mod rollup;
mod schema;
mod site_keys;
mod store;
mod summary;
mod writer;

pub use clickhouse::ClickHouse;
pub use question::{Order, Question};
pub use queue::Status;
pub use schema::{Cluster, Layout};
pub use store::Store;
pub use summary::{App, Process, Summary};
pub use writer::{Fleet, Options};

fn unix_now() -> std::time::Duration {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
}
