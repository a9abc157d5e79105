//! What the program is made of: its names, stacks and sites, and the functions behind them.

mod blame;
pub(super) mod code;
pub mod identity;
mod ids;
pub(super) mod labels;
pub(super) mod ownership;
mod paths;
mod roles;
mod run_id;
mod runtime_memory;
mod scripts;
mod spelling;
mod suppressions;
pub(super) mod tables;
mod texts;
mod waiting;

pub use blame::{Blame, Trace};
pub use code::{Code, Frame};
pub use ids::{Id, LaneId, NameId, PoolId, SiteId, StackId, Table};
pub use ownership::BlameRules;
pub use paths::SitePaths;
pub(crate) use roles::file_name;
pub use roles::{Duty, Role};
pub use run_id::new_run_id;
pub use runtime_memory::Purpose;
pub use spelling::{Spelling, short_name, written_name};
pub use suppressions::Suppression;
pub use tables::{Site, Tables};
