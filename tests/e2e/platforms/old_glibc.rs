//! What differs before glibc 2.34. Some of the usual tests of C programs run there too.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use super::*;
use crate::attach::{attach, leave};
use heapline_tests::{native::Built, process::Running};

#[test]
#[ignore = "tests/run --platform old-glibc"]
fn a_program_without_libdl_is_attached_to() {
    let program = Built::new("restless.c", &[]);
    let mut running = Running::spawn(&mut program.command(""));
    running.ask("nothing");
    let maps = fs::read_to_string(format!("/proc/{}/maps", running.id())).unwrap();
    assert!(
        maps.contains("/libc-2.") && !maps.contains("libdl"),
        "{maps}"
    );
    let attached = attach(running.id());
    assert_eq!(running.ask("lose"), "0 disturbances, 0 children");
    let live = leave(attached).folded("live-bytes");
    assert_eq!(live.under(&["main", "lose_one"]), 12345);
}

#[test]
#[ignore = "tests/run --platform old-glibc"]
fn a_scan_at_exit_tells_the_lost_from_the_kept() {
    let program = Built::new("lost.cpp", &["-Wl,-z,now"]);
    let recording = Recording::of(&program.command("everything"));
    assert_eq!(crate::scans::overlooked(&recording), [""; 0]);
}

#[test]
#[ignore = "tests/run --platform old-glibc"]
fn a_program_that_has_forbidden_itself_pipes_survives_loading_a_library() {
    let program = Built::new("pipeless.c", &[]);
    let plugin = Built::new("plugin.c", &["-shared", "-fPIC"]);
    let recording = Recording::of(Command::new(program.path()).arg(plugin.path()));
    assert_eq!(recording.stdout.trim(), "loaded");
}

/// Another allocator would have stubs, which are of no file, put before our functions.
#[test]
#[ignore = "tests/run --platform old-glibc"]
fn the_loaders_malloc_is_not_taken_for_another_allocator() {
    let owner = preloaded::record("owner", &[]).stdout;
    assert!(owner.trim().ends_with("/libheapline.so"), "{owner}");
}

/// Both gprof's start file and our library define `__gmon_start__`.
#[test]
#[ignore = "tests/run --platform old-glibc"]
fn a_program_that_is_built_for_gprof_links_the_static_library_and_both_profile_it() {
    let (platform, folder) = (Platform::tested(), TempDir::new().unwrap());
    let mut build = platform.compiler("c").unwrap();
    build.args(["-pg", "-no-pie", "-g", "-I../client-sdk/c/include"]);
    build.arg("hosts/c_api.c");
    platform.link(&mut build, "libheapline.a");
    output_of(build.arg("-o").arg(folder.path().join("program")));
    let mut program = Command::new(folder.path().join("program"));
    let recording = Recording::dumped_by(program.arg("dump").current_dir(&folder));
    assert_eq!(recording.folded("live-bytes").under(&["tagged"]), 100);
    assert!(folder.path().join("gmon.out").exists());
}
