//! What the program is made of: its names, stacks and sites, and the functions behind them.

mod blame;
pub(super) mod code;
pub mod identity;
mod ids;
pub(super) mod labels;
mod paths;
mod roles;
mod run_id;
mod spelling;
pub(super) mod tables;
mod texts;

pub use code::{Code, Frame};
pub use ids::{Id, LaneId, NameId, PoolId, SiteId, StackId, Table};
pub use paths::SitePaths;
pub use roles::Role;
pub(crate) use roles::file_name;
pub use run_id::new_run_id;
pub use spelling::{Spelling, short_name};
pub use tables::{Site, Tables};
