//! The files that we write are the owner's alone, hold no plain secret, and are all that we ever delete.

use heapline_tests::{
    Recording,
    deployment::Deployment,
    eventually,
    process::{Running, heapline, launching, output_of, program},
};
use serde_json::{Value, json};
use std::{
    fs::{self, Permissions},
    io::Read,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};
use tempfile::TempDir;

const RECORDING: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/fixtures/v1/recording.heapline"
);

/// What Heapline 0.1.0 left of `game --password=hunter2`, which leaks 4,096 bytes.
const OLD_DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1/data");

/// Long enough for the disk cap to have been checked.
const A_CHECK: Duration = Duration::from_millis(1500);

/// `heapline`, with a umask that hides nothing.
fn unmasked() -> Command {
    let mut shell = Command::new("sh");
    launching(
        shell.args(["-c", "umask 0; exec \"$@\"", "sh"]),
        &heapline(),
    );
    shell
}

/// The path, and all that is under it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let below = fs::read_dir(path).into_iter().flatten();
    below
        .flat_map(|entry| tree(&entry.unwrap().path()))
        .chain([path.into()])
        .collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[track_caller]
fn assert_private(path: &Path) {
    for path in tree(path) {
        assert_eq!(
            mode(&path),
            if path.is_dir() { 0o700 } else { 0o600 },
            "{path:?}"
        );
    }
}

/// Returns the run's folder, once the server has let go of it.
fn record_a_run(server: &Deployment) -> PathBuf {
    let mut puppet = Running::spawn(&mut server.puppet());
    puppet.ask("leak 4096 planted");
    puppet.finish();
    eventually("the run to close", || {
        (server.metric("programs") == 0).then_some(())
    });
    let folder = server
        .data()
        .join(server.run_path().rsplit('/').next().unwrap());
    eventually("its names", || {
        fs::File::open(folder.join("lock")).unwrap().try_lock().ok()
    });
    folder
}

fn upload(server: &Deployment, file: &str) -> Value {
    let url = format!("http://{}/api/imports?name=dropped", server.address);
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "--data-binary",
        &format!("@{file}"),
        &url,
    ]);
    serde_json::from_str(&output_of(&mut curl)).unwrap()
}

#[test]
fn the_data_folder_is_private_whatever_the_umask() {
    let server = Deployment::start_as(unmasked(), &["--token", "a-token"]);
    record_a_run(&server);
    server.request("POST", "/session", &[("authorization", "Bearer a-token")]);
    assert_private(&server.data());
}

#[test]
fn an_old_data_folder_becomes_private_and_shows_no_secret() {
    let server = Deployment::start(&[]);
    output_of(
        Command::new("cp")
            .arg("-rT")
            .arg(OLD_DATA)
            .arg(server.data()),
    );
    output_of(
        Command::new("chmod")
            .args(["-R", "u+w,go+rX"])
            .arg(server.data()),
    );
    fs::remove_dir_all(server.data().join(".heapline")).unwrap();
    let server = server.restart();
    assert_private(&server.data());
    let shown = [
        server.get("/api/runs")[0].clone(),
        server.ask("")["run"].clone(),
        server.save().report(),
    ];
    for run in shown {
        assert_eq!(run["command"][1], "--password=***");
    }
    assert_eq!(server.live_bytes_in("plant_leak"), 4096);

    // A folder with other things in it is the user's to share.
    fs::write(server.data().join("notes.txt"), "").unwrap();
    fs::set_permissions(server.data(), Permissions::from_mode(0o755)).unwrap();
    let server = server.restart();
    assert_eq!(mode(&server.data()), 0o755);
}

#[test]
fn outputs_are_private_even_in_place_of_public_files() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let record = |name: &str| {
        output_of(launching(
            unmasked().args(["record", "-o"]).arg(path(name)).arg("--"),
            &program("puppet"),
        ))
    };
    let export = |name: &str| {
        output_of(
            unmasked()
                .args(["export", RECORDING, "--format", "folded", "-o"])
                .arg(path(name)),
        )
    };
    for write in [&record as &dyn Fn(&str) -> String, &export] {
        for name in ["old", "linked"] {
            fs::write(path(name), "earlier").unwrap();
            fs::set_permissions(path(name), Permissions::from_mode(0o666)).unwrap();
        }
        symlink("linked", path("link")).unwrap();
        let (mut held_open, mut seen) = (fs::File::open(path("old")).unwrap(), String::new());
        for name in ["new", "old", "link"] {
            write(name);
            assert_private(&path(name));
        }
        held_open.read_to_string(&mut seen).unwrap();
        assert!(seen == "earlier" && path("link").is_symlink());
        assert_ne!(fs::read(path("linked")).unwrap(), b"earlier");
        for name in ["new", "link"] {
            fs::remove_file(path(name)).unwrap();
        }
    }
}

#[test]
fn record_replaces_no_file_but_its_output() {
    let folder = TempDir::new().unwrap();
    let theirs = [
        "run.2.heapline",
        "run.2.heapline.swap",
        "run.3.heapline.swap",
        "run.4.heapline",
    ];
    theirs
        .iter()
        .for_each(|name| fs::write(folder.path().join(name), name).unwrap());
    let mut record = unmasked();
    record.args([
        "record",
        "--follow",
        "-o",
        "run.heapline",
        "--",
        "sh",
        "-c",
        "\"$0\"; \"$0\"; true",
    ]);
    output_of(
        record
            .arg(program("puppet").get_program())
            .current_dir(&folder),
    );
    let mut apps = Vec::new();
    for file in fs::read_dir(&folder).unwrap().flatten() {
        let bytes = fs::read(file.path()).unwrap();
        if bytes != file.file_name().as_encoded_bytes() {
            assert_private(&file.path());
            apps.push(Recording::from_bytes(&bytes).report()["app"].clone());
        }
    }
    assert_eq!(apps.iter().filter(|app| *app == "puppet").count(), 2);
    for name in theirs {
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), name.as_bytes());
    }
}

#[test]
fn a_users_files_outlive_the_cap_and_the_run() {
    let server = Deployment::start(&[]);
    let (capped, deleted) = (record_a_run(&server), record_a_run(&server));
    let names = [
        "notes.txt",
        "0.heapline",
        "20261231.heapline",
        "more/listing",
        "../other/00000001.heapline",
    ];
    let theirs: Vec<_> = [&capped, &deleted]
        .iter()
        .flat_map(|run| names.map(|name| run.join(name)))
        .collect();
    for file in &theirs {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "theirs").unwrap();
    }
    let server = server.restart_with(&["--max-disk", "1B"]);
    eventually("the cap", || {
        (server.get("/api/runs").as_array()?.len() == 1).then_some(())
    });
    eventually("the deletion", || {
        (server.request("DELETE", &server.run_path(), &[]).status() == 204).then_some(())
    });
    assert!(
        theirs
            .iter()
            .all(|file| fs::read(file).unwrap() == b"theirs")
    );
    assert_eq!(
        [&capped, &deleted].map(|run| fs::read_dir(run).unwrap().count()),
        [4, 4]
    );
    assert_eq!(server.restart().get("/api/runs"), json!([]));
}

#[test]
fn the_most_generous_cap_wins_until_its_server_is_gone() {
    let generous = Deployment::start(&["--max-disk", "1TiB"]);
    let runs = [record_a_run(&generous), record_a_run(&generous)];
    let beside = |flags: &[&str]| {
        let mut serve = heapline();
        serve
            .args(["serve", "--listen", "127.0.0.1:0", "--data"])
            .arg(generous.data());
        let mut server = Running::spawn(serve.args(flags));
        server.read_line();
        thread::sleep(A_CHECK);
        server
    };
    // It takes no room on the disk, and counts for more than the default cap.
    let large = runs[0].join("listing.new");
    fs::File::create(&large).unwrap().set_len(5 << 30).unwrap();
    let mean = beside(&["--max-disk", "1B"]);
    generous.process.signal(libc::SIGTERM);
    assert!(generous.process.ends_within(Duration::from_secs(60)));
    drop((beside(&[]), mean));
    assert!(
        large.exists()
            && runs
                .iter()
                .all(|run| run.join("00000001.heapline").exists())
    );

    let _mean = beside(&["--max-disk", "1B"]);
    eventually("the smaller cap", || (!runs[0].exists()).then_some(()));
}

#[test]
fn an_upload_outlasts_the_server_and_says_when_the_cap_took_it() {
    let server = Deployment::start(&[]);
    let neko = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../server/tests/fixtures/hxtelemetry-neko.hxt"
    );
    let uploads = [RECORDING, neko].map(|file| upload(&server, file));
    let paths = uploads
        .each_ref()
        .map(|run| format!("/api/runs/{}", run["id"].as_str().unwrap()));
    let answers = |server: &Deployment| {
        let [recording, neko] = &paths;
        let questions = ["", "/sites?stacks=true", "/zones", "/timeline"]
            .map(|rest| format!("{recording}{rest}"));
        let more = [neko.clone(), format!("{neko}/frames")];
        questions
            .iter()
            .chain(&more)
            .map(|question| server.get(question))
            .collect::<Vec<_>>()
    };
    let before = answers(&server);
    let server = server.restart();
    assert_eq!(server.get("/api/runs").as_array().unwrap().len(), 2);
    assert_eq!(answers(&server), before);
    assert_private(&server.data());

    let tells = |server: &Deployment, path: &str| {
        String::from_utf8_lossy(server.request("GET", path, &[]).body()).contains("--max-disk")
    };
    let server = server.restart_with(&["--max-disk", "1B"]);
    eventually("the cap", || {
        paths.iter().all(|path| tells(&server, path)).then_some(())
    });
    let server = server.restart();
    for path in &paths {
        assert!(tells(&server, path));
        assert_eq!(server.request("DELETE", path, &[]).status(), 204);
    }
    assert_eq!(fs::read_dir(server.data()).unwrap().count(), 1);
}

#[test]
fn a_copy_of_a_live_run_does_not_take_its_place() {
    let first = Deployment::start(&[]);
    let mut puppet = Running::spawn(&mut first.puppet());
    puppet.ask("leak 4096 planted");
    let (copy, id) = (first.save(), first.ask("")["run"]["id"].clone());
    let second = Deployment::start(&[]);
    assert_ne!(upload(&second, copy.path().to_str().unwrap())["id"], id);
}
