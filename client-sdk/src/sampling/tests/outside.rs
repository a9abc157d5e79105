//! Another process as the target.

use super::{Seen, compile};
use crate::sampling::{Notes, Sampler, Target};
use heapline_proto::v1::StackRoot;
use std::{
    collections::HashSet,
    io::{Read, Write},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub(super) struct Scene {
    child: Child,
    pub sampler: Sampler,
    pub seen: Seen,
}

impl Scene {
    /// Lets the program go once it is being sampled.
    pub fn begin(program: &Path, arguments: &[&str], hz: u32) -> Self {
        let mut command = Command::new(program);
        let mut child = (command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped()))
        .spawn()
        .unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let (mut sampler, mut seen) = (
            Sampler::new(Target::Process(child.id()), hz),
            Seen::default(),
        );
        sampler.start().unwrap();
        while sampler.is_starting() {
            std::thread::sleep(sampler.patience());
            seen.harvest(&mut sampler);
        }
        child.stdin.as_mut().unwrap().write_all(b"g").unwrap();
        Self {
            child,
            sampler,
            seen,
        }
    }

    fn until(&mut self, is_done: impl FnMut(&Seen) -> bool) {
        self.seen.harvest_until(&mut self.sampler, is_done);
    }

    pub fn play(mut self) -> Self {
        drop(self.child.stdin.take());
        (self.seen).harvest_until(&mut self.sampler, |_| {
            self.child.try_wait().unwrap().is_some()
        });
        self.stop()
    }

    /// The only harvest comes after the program has gone.
    fn play_unattended(mut self) -> Self {
        assert!(self.child.wait().unwrap().success());
        self.stop()
    }

    fn stop(mut self) -> Self {
        self.sampler.stop();
        self.seen.harvest(&mut self.sampler);
        self
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn play(flags: &[&str], arguments: &[&str]) -> (Scene, Vec<(StackRoot, String)>) {
    let folder = tempfile::tempdir().unwrap();
    let scene = Scene::begin(&compile(folder.path(), "subject", flags), arguments, 1000).play();
    let stacks = scene.seen.named(folder.path());
    (scene, stacks)
}

fn count_whole(stacks: &[(StackRoot, String)], start: &str) -> usize {
    let is_match = |(root, names): &&(StackRoot, String)| {
        *root == StackRoot::Whole && names.starts_with(start)
    };
    stacks.iter().filter(is_match).count()
}

#[test]
fn samples_split_as_the_time_does() {
    let (scene, stacks) = play(&[], &["split"]);
    let [three, one] =
        ["three", "one"].map(|name| count_whole(&stacks, &format!("_start main {name} burn")));
    let slack = 20 + scene.seen.dropped as usize;
    assert!(
        three.abs_diff(225) < 2 * slack && one.abs_diff(75) < slack,
        "{three} and {one}"
    );
    assert!(stacks.len() - three - one < 10, "{stacks:?}");
}

#[test]
fn signal_frames_and_the_kernels_library_are_unwound() {
    let (scene, stacks) = play(&["-no-pie"], &["odd frames"]);
    assert!(
        count_whole(&stacks, "_start main on_signal burn") > 5,
        "{stacks:?}"
    );
    let vdso = scene
        .seen
        .modules
        .iter()
        .position(|module| module.path == "linux-vdso.so.1");
    let vdso = vdso.unwrap() as u32 + 1;
    let mut in_vdso = scene
        .seen
        .stacks
        .iter()
        .filter(|stack| stack.frames.last().unwrap().module == vdso);
    assert!(in_vdso.all(|stack| stack.root == StackRoot::Whole));
}

/// The stacks that reach the bottom of a descent, and there are some.
fn at_bottom(flags: &[&str], depth: &str, bytes: &str) -> Vec<(StackRoot, String)> {
    let (_, mut stacks) = play(flags, &["deep", depth, bytes]);
    stacks.retain(|(_, names)| names.ends_with("descend burn"));
    assert!(stacks.len() > 5);
    stacks
}

#[test]
fn a_deep_stack_is_whole_or_marked() {
    for (root, names) in at_bottom(&[], "99", "16") {
        assert_eq!(
            (root, names.matches("descend").count()),
            (StackRoot::Whole, 100)
        );
    }
    for (root, names) in at_bottom(&[], "600", "1") {
        assert!(root == StackRoot::TooDeep && names.split(' ').count() <= 512);
    }
    for (root, names) in at_bottom(&[], "199", "1000") {
        assert!(
            root == StackRoot::TooDeep && names.starts_with("descend"),
            "{names}"
        );
    }
}

#[test]
fn frame_pointers_lead_beyond_the_copy() {
    let stacks = at_bottom(&["-fno-omit-frame-pointer"], "49", "4000");
    let descent = "descend ".repeat(50) + "burn";
    let through = |twin| {
        let end = format!("main {twin} {descent}");
        stacks
            .iter()
            .filter(|(_, names)| names.ends_with(&end))
            .count()
    };
    assert!(through("left") > 0 && through("right") > 0, "{stacks:?}");
    assert!(
        through("left") + through("right") + 2 >= stacks.len(),
        "{stacks:?}"
    );
}

#[test]
fn libraries_that_came_and_went_at_one_address_keep_their_names_after_the_death() {
    let folder = tempfile::tempdir().unwrap();
    let [alpha, omega] = ["alpha", "omega"].map(|name| {
        let path = compile(
            folder.path(),
            name,
            &["-shared", "-fPIC", &format!("-DPLUGIN={name}")],
        );
        path.into_os_string().into_string().unwrap()
    });
    let program = compile(folder.path(), "subject", &[]);
    let scene = Scene::begin(&program, &["plugins", &alpha, &omega], 500).play_unattended();
    let mut stacks = scene.seen.named(folder.path());
    stacks.retain(|(_, names)| names.ends_with("burn"));
    stacks.dedup();
    let turns = ["alpha", "omega"].map(|name| {
        (
            StackRoot::Whole,
            format!("_start main use_plugin work {name} burn"),
        )
    });
    assert!(
        stacks.len() >= 4 && stacks.iter().all(|stack| turns.contains(stack)),
        "{stacks:?}"
    );
}

#[test]
fn a_deleted_library_is_unwound_from_memory() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = compile(
        folder.path(),
        "plugin",
        &["-shared", "-fPIC", "-DPLUGIN=gone"],
    );
    let bytes = std::fs::read(&plugin).unwrap();
    let program = compile(folder.path(), "subject", &[]);
    let mut scene = Scene::begin(&program, &["deleted", plugin.to_str().unwrap()], 1000);
    scene.until(|seen| seen.stacks.len() > 20);
    std::fs::write(&plugin, bytes).unwrap();
    let stacks = scene.seen.named(folder.path());
    assert!(
        count_whole(&stacks, "_start main use_plugin work gone burn") > 10,
        "{stacks:?}"
    );
}

#[test]
fn a_child_is_left_out_and_an_exec_is_followed() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = [("first", "-O1"), ("second", "-O0")]
        .map(|(name, level)| compile(folder.path(), name, &[level]));
    let scene = Scene::begin(&first, &["family", second.to_str().unwrap()], 1000).play();
    let stacks = scene.seen.named(folder.path());
    assert!(
        count_whole(&stacks, "_start main one burn") > 10,
        "{stacks:?}"
    );
    assert!(stacks.iter().all(|(_, names)| !names.contains("three")));
}

#[test]
fn brief_threads_are_sampled_or_else_the_notes_say_so() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path(), "subject", &[]);
    let scene = Scene::begin(&program, &["brief"], 2000).play();
    let threads: HashSet<_> = scene.seen.stacks.iter().map(|stack| stack.thread).collect();
    assert!(
        threads.len() + scene.seen.dropped as usize > 80,
        "{}",
        threads.len()
    );
    assert!(count_whole(&scene.seen.named(folder.path()), "brief burn") > 50);

    let note = Scene::begin(&program, &["brief"], 100)
        .play()
        .sampler
        .notes()
        .samples;
    assert!(note.contains("ended before their first sample"), "{note}");
}

#[test]
fn a_thread_that_starts_brief_ones_keeps_its_samples() {
    let (scene, stacks) = play(&[], &["spawner"]);
    let samples = count_whole(&stacks, "spawn_and_burn burn") + scene.seen.dropped as usize;
    // It burns for over 400 periods, some of which pass before it is found out.
    assert!((280..700).contains(&samples), "{samples}");
}

#[test]
fn a_thread_outlives_the_main_one() {
    let (_, stacks) = play(&[], &["orphan"]);
    assert!(count_whole(&stacks, "brief burn") > 10, "{stacks:?}");
}

/// Sixty threads sleep 50 ms each, and one is blocked from before the start until after the end.
pub(super) fn check_sleepers(program: &Path) {
    let began = Instant::now();
    let mut scene = Scene::begin(program, &["sleep"], 100);
    let main = scene.child.id();
    let longer_than = |seen: &Seen, millis| {
        let threads = seen.waits.keys().filter(|&&thread| thread != main);
        threads
            .filter(|&&thread| seen.waited(thread) >= Duration::from_millis(millis))
            .count()
    };
    scene.until(|seen| longer_than(seen, 900) == 1);
    let stopped = crate::platform::perf::now_ns();
    let scene = scene.stop();
    // A thread may be preempted on its way to sleep.
    assert!(scene.seen.waits.len() >= 60 && longer_than(&scene.seen, 45) >= 55);
    for (&thread, waits) in &scene.seen.waits {
        assert!(
            waits.is_sorted_by(|a, b| a.end <= b.start)
                && scene.seen.waited(thread) < began.elapsed()
        );
    }
    let open_at_the_end = scene
        .seen
        .waits
        .values()
        .filter(|waits| waits.last().unwrap().end >= stopped);
    assert_eq!(open_at_the_end.count(), 2);
    assert_eq!(scene.sampler.notes().context_switches, "");
}

#[test]
fn samples_that_find_no_room_are_counted() {
    let folder = tempfile::tempdir().unwrap();
    let mut scene = Scene::begin(
        &compile(folder.path(), "subject", &[]),
        &["deep", "1", "1"],
        10_000,
    );
    let program = compile(folder.path(), "other", &[]);
    assert!(scene.child.wait().unwrap().success());
    assert!(
        scene
            .stop()
            .sampler
            .notes()
            .samples
            .contains("buffers filled up")
    );

    let mut scene = Scene::begin(&program, &["split"], 10_000);
    while scene.seen.dropped == 0 && scene.child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(60));
        scene.seen.harvest(&mut scene.sampler);
    }
    let scene = scene.play();
    let total = scene.seen.stacks.len() as u64 + scene.seen.dropped;
    assert!(
        scene.seen.dropped > 0 && (1500..4500).contains(&total),
        "{total}"
    );
}

#[test]
fn so_are_those_between_records_that_still_find_room() {
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path(), "subject", &[]);
    let mut scene = Scene::begin(&program, &["restless"], 5000);
    // Long enough to fill a ring, after which only context switches fit.
    for _ in 0..2 {
        std::thread::sleep(Duration::from_millis(70));
        scene.seen.harvest(&mut scene.sampler);
    }
    let Seen {
        stacks, dropped, ..
    } = &scene.play().seen;
    let total = stacks.len() as u64 + dropped;
    assert!(
        (850..1500).contains(&total),
        "{total}, of which {dropped} dropped"
    );
}

#[test]
fn a_process_that_has_gone_is_refused() {
    let mut child = Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    let mut sampler = Sampler::new(Target::Process(child.id()), 1000);
    let refusal = sampler.start().unwrap_err();
    assert!(refusal.contains("must be running"));
    assert_eq!(sampler.notes(), Notes::of_both(refusal));
}
