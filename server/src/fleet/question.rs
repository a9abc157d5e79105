//! What can be asked about an app's processes.

use anyhow::{Result, ensure};
use serde::Deserialize;

const MAX_SITES: usize = 10_000;

/// The fields are the API's parameters.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    pub app: String,
    /// A process counts if it has a rollup from so many seconds back or later.
    pub last_s: u64,
    /// Leaves out the processes that have ended, even where no other stands for their version.
    pub running: bool,
    pub version: Option<String>,
    /// The version to compare `version` with.
    pub base: Option<String>,
    /// Labels as `NAME=VALUE`, which must all match. `host` counts as a label.
    pub label: Vec<String>,
    pub sort: Order,
    /// How many sites to give.
    pub limit: usize,
}

#[derive(Clone, Copy, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    LiveBytes,
    Allocations,
    AllocatedBytes,
    CpuSamples,
}

impl Default for Question {
    fn default() -> Self {
        Self {
            app: String::new(),
            last_s: 15 * 60,
            running: false,
            version: None,
            base: None,
            label: Vec::new(),
            sort: Order::LiveBytes,
            limit: 100,
        }
    }
}

impl Question {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.app.is_empty(), "name an app");
        ensure!(
            self.base.is_none() || self.version.is_some(),
            "a base needs a version to be compared with"
        );
        ensure!(
            self.limit <= MAX_SITES,
            "at most {MAX_SITES} sites can be listed"
        );
        for label in &self.label {
            ensure!(
                label.contains('='),
                "expected a label as NAME=VALUE, not {label:?}"
            );
        }
        Ok(())
    }
}
