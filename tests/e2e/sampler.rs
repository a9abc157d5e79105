//! The CPU sampler is right, and harmless.

use heapline_proto::columns::cell;
use heapline_tests::{
    Recording, native,
    process::{host, release_host},
    stream::Stream,
};

/// The host's two functions use 900 and 300 ms of CPU time on each thread. On a busy machine, a timer can be 30 ms late.
#[track_caller]
fn assert_three_to_one(recording: &Recording, threads: u64) {
    let samples = recording.folded("cpu-samples");
    let [heavy, light] = ["heavy_part", "light_part"].map(|function| samples.under(&[function]));
    assert!(
        (2.4..3.8).contains(&(heavy as f64 / light as f64)),
        "{heavy} to {light}"
    );
    assert!(
        (750 * threads..1500 * threads).contains(&(heavy + light)),
        "{heavy} and {light}"
    );
}

#[test]
fn a_three_to_one_split_is_reported_so_on_every_thread() {
    assert_three_to_one(&Recording::of(&release_host("three-to-one")), 2);
}

#[test]
fn sleeping_shows_as_time_off_the_cpu() {
    let stream = Stream::read(&Recording::dumped_by(&mut release_host("zones")).path());
    if !stream.status.context_switch_note.is_empty() {
        return prerequisites::skip(stream.status.context_switch_note);
    }
    let stretches = stream
        .snapshots
        .iter()
        .flat_map(|snapshot| &snapshot.lanes)
        .filter_map(|lane| lane.off_cpu.as_ref());
    let sleeps = stretches.flat_map(|off| {
        (0..off.duration_ns.len())
            .filter(|&row| off.duration_ns[row] > 4_000_000 && !cell(&off.preempted, row))
    });
    // Five threads wait in each of 20 frames, but the sampler takes a moment to find them.
    assert!(sleeps.count() >= 10);
}

#[test]
fn start_stop_and_resume_decide_what_is_sampled() {
    let recording = Recording::of(&release_host("sampler-controls"));
    assert_three_to_one(&recording, 1);
    let samples = recording.folded("cpu-samples");
    assert_eq!(
        ["discarded", "while_stopped", "after_time_is_up"]
            .map(|function| samples.under(&[function])),
        [0; 3]
    );
}

#[test]
fn sampling_survives_panics_backtraces_and_dlopen() {
    let libraries = native::libraries();
    let recording = Recording::of(
        host("sampled-chaos")
            .arg(libraries.path())
            .env("HEAPLINE_CPU_HZ", "4000"),
    );
    assert!(recording.folded("cpu-samples").under(&["sampling::chaos"]) > 100);
}

#[test]
fn sampling_disturbs_neither_errno_nor_system_calls() {
    let recording = Recording::of(release_host("sampled-calls").env("HEAPLINE_CPU_HZ", "10000"));
    assert!(recording.report()["cpu"]["samples"].as_u64() > Some(500));
}

#[test]
fn the_sampler_can_be_toggled_a_thousand_times_under_load() {
    assert_eq!(
        Recording::of(release_host("sampler-toggles").env("HEAPLINE_CPU_HZ", "10000")).report()["complete"],
        true
    );
}

#[test]
fn a_programs_own_signal_handlers_are_left_alone() {
    let signals = format!("{},{}", libc::SIGPROF, libc::SIGURG);
    let dump = Recording::dumped_by(release_host("own-handlers").arg(signals));
    assert!(dump.report()["cpu"]["samples"].as_u64().unwrap() > 50);
}

#[test]
fn without_perf_events_a_timer_samples_only_at_a_rate_that_the_user_has_set() {
    let dump = Recording::dumped_by(&mut release_host("perf-refused"));
    let status = Stream::read(&dump.path()).status;
    assert!(
        !status.sampler_on && status.sampler_note.contains("HEAPLINE_CPU_HZ"),
        "{status:?}"
    );
    let dump = Recording::dumped_by(release_host("perf-refused").env("HEAPLINE_CPU_HZ", "1000"));
    assert_three_to_one(&dump, 1);
    let status = Stream::read(&dump.path()).status;
    assert!(
        status.sampler_note.contains("CPU timer") && status.context_switch_note.contains("refused"),
        "{status:?}"
    );
}
