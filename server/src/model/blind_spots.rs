//! Why a run's heap is not the whole of the program's.

use super::Model;
use heapline_proto::v1::{BlindSpot, BlindSpotKind, EndingKind, HeapMode, RunInfo};

/// A flood of one kind must not push out another, which a gate may not allow.
const MAX_OF_A_KIND: usize = 8;
const MAX_BLIND_SPOTS: usize = 200;
const MAX_REASON_BYTES: usize = 2000;

const LAUNCHERS: &[&str] = &[
    "sh", "bash", "dash", "zsh", "ksh", "fish", "env", "nice", "ionice", "nohup", "chrt",
    "taskset", "numactl", "setsid", "setarch", "stdbuf", "time", "timeout", "cargo", "rustup",
    "flock", "xargs", "make", "just", "ctest", "prlimit", "setpriv", "runuser", "chroot",
    "unshare",
];

/// Whether the run is that of a shell or a tool whose job is to start other programs.
pub fn is_launcher(run: &RunInfo) -> bool {
    launcher_name(run).is_some()
}

fn launcher_name(run: &RunInfo) -> Option<&str> {
    // `HEAPLINE_APP` gives the launcher the name that was meant for the program.
    let executable = run.command.first().and_then(|path| path.rsplit('/').next());
    [executable, Some(&run.app)]
        .into_iter()
        .flatten()
        .find(|name| run.preloaded && LAUNCHERS.contains(name))
}

impl Model {
    pub(crate) fn add_blind_spot(&mut self, BlindSpot { kind, reason }: &BlindSpot) {
        let spot = BlindSpot {
            kind: *kind,
            reason: reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned(),
        };
        let known = &mut self.reported_blind_spots;
        let of_its_kind = known.iter().filter(|other| other.kind == *kind).count();
        if of_its_kind < MAX_OF_A_KIND && known.len() < MAX_BLIND_SPOTS && !known.contains(&spot) {
            known.push(spot);
        }
    }

    /// Those that the run was told of, and those that follow from its description and its periods.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        let mut spots = self.reported_blind_spots.clone();
        if let Some(name) = launcher_name(&self.info) {
            spots.retain(|spot| spot.kind() != BlindSpotKind::OtherProcess);
            spots.push(BlindSpot {
                kind: BlindSpotKind::OtherProcess.into(),
                reason: format!(
                    "This is the run of {name}, and not of a program that it started. Profile that program \
                     itself, or add --follow to give each a run of its own."
                ),
            });
        }
        spots.extend(self.heap_off());
        spots
    }

    /// Those that remain when the other runs of its process tree are taken too.
    pub fn blind_spots_among(&self, tree: &[&RunInfo]) -> Vec<BlindSpot> {
        let own = &self.info;
        let has_child = tree
            .iter()
            .any(|other| other.parent_process_id == own.process_id);
        // A daemon's child may have lost its parent before it could ask who that is.
        let has_orphan = || {
            let is_orphan = |run: &RunInfo| {
                tree.iter()
                    .all(|other| other.process_id != run.parent_process_id)
            };
            tree.iter()
                .any(|other| other.start_unix_ns > own.start_unix_ns && is_orphan(other))
        };
        let is_taken_over = self
            .ending
            .as_ref()
            .is_some_and(|ending| ending.kind() == EndingKind::Exec)
            && tree.iter().any(|other| {
                other.process_id == own.process_id && other.start_unix_ns > own.start_unix_ns
            });
        let is_made_up_for = |spot: &BlindSpot| match spot.kind() {
            // A preloaded run begins late only in a forked child.
            BlindSpotKind::LateStart => own.preloaded && tree[0].process_id != own.process_id,
            BlindSpotKind::OtherProcess if spot.reason.contains("--follow") => {
                has_child || has_orphan()
            }
            BlindSpotKind::OtherProcess => is_taken_over && spot.reason.contains("exec"),
            _ => false,
        };
        let reported = self
            .reported_blind_spots
            .iter()
            .filter(|spot| !is_made_up_for(spot));
        reported.cloned().chain(self.heap_off()).collect()
    }

    fn heap_off(&self) -> Option<BlindSpot> {
        self.when_in(HeapMode::Off).map(|when| BlindSpot {
            kind: BlindSpotKind::HeapOff.into(),
            reason: format!(
                "The heap was off {when}, so the blocks that were allocated then are missing."
            ),
        })
    }
}
