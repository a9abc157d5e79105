//! What only glibc before 2.34 does. The usual tests of C programs run there too.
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

/// Both gprof's start file and our library define `__gmon_start__`.
#[test]
#[ignore = "tests/run --platform old-glibc"]
fn a_program_that_is_built_for_gprof_links_the_static_library_and_both_profile_it() {
    let (platform, folder) = (Platform::tested(), TempDir::new().unwrap());
    let mut build = platform.compiler("c").unwrap();
    build.args(["-pg", "-g", "-I../client-sdk/c/include", "hosts/c_api.c"]);
    platform.link(&mut build, "libheapline.a");
    output_of(build.arg("-o").arg(folder.path().join("program")));
    let mut program = Command::new(folder.path().join("program"));
    let recording = Recording::dumped_by(program.arg("dump").current_dir(&folder));
    assert_eq!(recording.folded("live-bytes").under(&["tagged"]), 100);
    assert!(folder.path().join("gmon.out").exists());
}
