//! Everyday programs with fixed inputs, and what heaptrack makes of them.

use crate::process::{launching, output_of};
use std::{fs, path::Path, process::Command};
use tempfile::{NamedTempFile, TempDir};

pub fn sqlite(rows: u32) -> Command {
    let mut command = Command::new("/usr/bin/sqlite3");
    command.arg(":memory:").arg(format!(
        "create table t(a, b); \
         with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows}) \
         insert into t select i, printf('%08x', i * 2654435761 % 4294967296) from n; \
         create index by_b on t(b); \
         select count(distinct substr(b, 1, 4)), sum(length(upper(b) || a)) from t;"
    ));
    command
}

/// Python's own allocator is turned off, as it is when one hunts a leak, so that each object is a block.
pub fn python(objects: u32) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command
        .envs([("PYTHONHASHSEED", "0"), ("PYTHONMALLOC", "malloc")])
        .args(["-S", "-B", "-c"])
        .arg(format!(
            "import json\n\
         rows = [{{'id': i, 'name': str(i) * 3}} for i in range({objects})]\n\
         print(sum(len(row['name']) for row in json.loads(json.dumps(rows))))"
        ));
    command
}

/// A program's run under heaptrack.
pub struct Heaptrack(TempDir);

impl Heaptrack {
    /// `None` skips the test.
    pub fn of(command: &Command) -> Option<Self> {
        prerequisites::program("heaptrack")?;
        let folder = TempDir::new().unwrap();
        Self::around(command, folder.path()).output().unwrap();
        Some(Self(folder))
    }

    /// Runs `command` under heaptrack, which writes its recording into `folder`.
    pub fn around(command: &Command, folder: &Path) -> Command {
        let mut heaptrack = Command::new("heaptrack");
        launching(heaptrack.arg("-o").arg(folder.join("run")), command);
        heaptrack
    }

    /// Each stack with its `allocations`, `leaked` or `peak`. The summary rounds its figures, and these do not.
    pub fn stacks(&self, cost: &str) -> Vec<(String, u64)> {
        let recording = fs::read_dir(self.0.path())
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let stacks = NamedTempFile::new().unwrap();
        let mut print = Command::new("heaptrack_print");
        print
            .args(["-p0", "-a0", "-T0", "--flamegraph-cost-type", cost, "-F"])
            .arg(stacks.path());
        output_of(print.arg("-f").arg(recording));
        let stacks = fs::read_to_string(stacks).unwrap();
        let lines = stacks.lines().filter_map(|line| line.rsplit_once(' '));
        lines
            .map(|(stack, cost)| (stack.to_owned(), cost.parse().unwrap()))
            .collect()
    }

    /// Leaves out the pool that the C++ runtime allocates when heaptrack itself brings it into the program.
    pub fn total(&self, cost: &str) -> u64 {
        const RUNTIME_POOL_BYTES: u64 = 72_704;
        let costs: Vec<u64> = self
            .stacks(cost)
            .into_iter()
            .map(|(_, cost)| cost)
            .collect();
        // A program with its own copy of the runtime has a second pool, which does count.
        costs.iter().sum::<u64>()
            - costs
                .iter()
                .find(|&&cost| cost == RUNTIME_POOL_BYTES)
                .unwrap_or(&0)
    }
}
