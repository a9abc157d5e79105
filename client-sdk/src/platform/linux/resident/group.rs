//! The memory limit of a process's control group, in either version.

use crate::platform::Process;
use std::{fs, path::Path};

/// The first version writes a number near 2^63 for no limit.
const NO_LIMIT: u64 = 1 << 60;

struct Files {
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count the file cache.
    cache: [&'static str; 2],
}

const FIRST: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_active_file", "total_inactive_file"],
};

const SECOND: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    cache: ["active_file", "inactive_file"],
};

/// The limit that leaves the least room, and how much of it is used by other things than the file cache.
pub(crate) fn group_limit(process: Process) -> Option<(u64, u64)> {
    let groups = fs::read_to_string(process.folder() + "/cgroup").ok()?;
    tightest(&groups, Path::new("/sys/fs/cgroup"))
}

fn tightest(groups: &str, mount: &Path) -> Option<(u64, u64)> {
    let path_of = |is_wanted: fn(&str) -> bool| {
        let mut lines = groups
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        lines.find_map(|(controllers, path)| is_wanted(controllers).then_some(path))
    };
    let (mount, path, files) = match path_of(|list| list.split(',').any(|name| name == "memory")) {
        Some(path) => (mount.join("memory"), path, FIRST),
        None => (mount.into(), path_of(str::is_empty)?, SECOND),
    };
    // A container may see its own group at the top of the mount, whatever the path says.
    let folders = Path::new(path).ancestors().map(|path| mount.join(path));
    let limits = folders.filter_map(|folder| files.read(&folder));
    limits.min_by_key(|(limit, used)| limit.saturating_sub(*used))
}

impl Files {
    fn read(&self, folder: &Path) -> Option<(u64, u64)> {
        let text = |name| fs::read_to_string(folder.join(name)).ok();
        let number = |name| text(name)?.trim().parse::<u64>().ok();
        let limit = number(self.limit).filter(|&limit| limit < NO_LIMIT)?;
        let statistics = text("memory.stat").unwrap_or_default();
        let cache = statistics.lines().filter_map(|line| {
            let (name, bytes) = line.split_once(' ')?;
            self.cache.contains(&name).then(|| bytes.parse().ok())?
        });
        Some((limit, cache.fold(number(self.usage)?, u64::saturating_sub)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_group_with_the_least_room_counts_without_its_cache() {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "950\n"),
            (
                "pod/memory.stat",
                "anon 800\ninactive_file 30\nactive_file 20\n",
            ),
            ("pod/app/memory.max", "500\n"),
            ("pod/app/memory.current", "100\n"),
            ("free/memory.max", "max\n"),
            ("free/memory.current", "100\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
            ("memory/memory.usage_in_bytes", "300\n"),
            (
                "memory/memory.stat",
                "active_file 1\ntotal_active_file 100\n",
            ),
            ("memory/app/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/app/memory.usage_in_bytes", "10\n"),
        ] {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |groups| tightest(groups, mount.path());
        assert_eq!(limit("0::/pod/app\n"), Some((1000, 900)));
        assert_eq!(limit("0::/free\n"), None);
        assert_eq!(limit("4:cpu,memory:/app\n0::/pod\n"), Some((700, 200)));
        assert_eq!(limit("4:memory:/docker/unseen\n"), Some((700, 200)));
    }
}
