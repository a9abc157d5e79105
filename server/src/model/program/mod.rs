//! What the program is made of: its names, stacks and sites, and the functions behind them.

pub(super) mod code;
mod ids;
mod names;
mod paths;
mod run_id;
pub(super) mod tables;

pub use code::{Code, Frame};
pub use ids::{Id, LaneId, NameId, PoolId, SiteId, StackId, Table};
pub use names::{Role, short_name};
pub use paths::SitePaths;
pub use run_id::new_run_id;
pub use tables::{Site, Tables};
