//! The tests' own safeguards: nothing is skipped in CI, and no old program is taken for new.

use heapline_tests::{freshness, process::output_of};
use std::{env, fs, process::Command};
use tempfile::TempDir;

#[test]
fn a_missing_program_is_a_skip_by_hand_and_a_failure_in_ci() {
    const LACKS_CHDB: &str = "fleet::a_current_engine_takes_the_same_sql";
    let run = |ci| {
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", LACKS_CHDB])
            .envs([("PATH", "/nowhere"), ("CI", ci)]);
        test.output().unwrap()
    };
    let (by_hand, in_ci) = (run(""), run("true"));
    let said = String::from_utf8(by_hand.stderr).unwrap();
    assert!(
        by_hand.status.success() && said.contains(&format!("skipped {LACKS_CHDB}")),
        "{said}"
    );
    let said = String::from_utf8(in_ci.stdout).unwrap();
    assert!(
        !in_ci.status.success() && said.contains("cannot import chdb"),
        "{said}"
    );
}

#[test]
fn a_program_is_refused_until_it_is_built_from_its_present_sources() {
    let folder = TempDir::with_prefix("with space").unwrap();
    let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
    let build = || {
        let mut cargo = Command::new("cargo");
        output_of(
            cargo
                .args(["build", "--offline", "--target-dir", "target"])
                .current_dir(&folder),
        )
    };
    let check = || freshness::check(&folder.path().join("target/debug/host"));
    write(
        "Cargo.toml",
        "package = { name = 'host', edition = '2024' }\nbin = [{ name = 'host', path = 'main.rs' }]",
    );
    write("main.rs", "mod part; fn main() {}");
    write("part.rs", "");
    assert_eq!(check(), Err("is not built".into()));
    build();
    assert_eq!(check(), Ok(()));
    write("part.rs", "// Changed.");
    assert!(check().is_err_and(|fault| fault.ends_with("part.rs")));
    build();
    assert_eq!(check(), Ok(()));
}
