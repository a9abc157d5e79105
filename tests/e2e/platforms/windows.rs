//! What only Windows has, under Wine. The tests of `microsoft` are for a build with a PDB, the others for MinGW's.

use super::*;
use heapline_tests::{eventually, process::Running};
use std::{os::unix::fs::PermissionsExt, path::PathBuf};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/platforms/for-windows");

/// The report's name for the first line of a source file that has this text.
fn place_of(text: &str, file: &Path) -> String {
    let source = fs::read_to_string(file).unwrap();
    let line = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    format!("{}:{line}", file.file_name().unwrap().display())
}

fn text_report(recording: &Recording, symbols: &Path) -> String {
    output_of(
        heapline()
            .args(["report", "--symbols"])
            .arg(symbols)
            .arg(recording.path()),
    )
}

mod microsoft {
    use super::*;

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn a_pdb_gives_names_and_lines_to_its_own_build_alone() {
        let platform = Platform::tested();
        let recording = Recording::dumped_by(platform.program("known").arg("heap"));
        let (pdb, folder) = (
            fs::read(platform.folder.join("known.pdb")).unwrap(),
            TempDir::new().unwrap(),
        );
        let named_by = |pdb: &[u8]| {
            fs::write(folder.path().join("any name"), pdb).unwrap();
            let bytes = folded(&recording, "allocated-bytes", folder.path());
            assert_eq!(bytes.under(&[]), RUST_FIGURES[1]);
            // The innermost is inlined in every build.
            bytes.under(&[
                "known::heap::load_level",
                "known::heap::obtain",
                "alloc::alloc::alloc",
            ])
        };
        assert_eq!(named_by(&pdb), 100_000);
        let place = place_of(
            "alloc::alloc(layout",
            &Path::new(SOURCES).join("../known/heap.rs"),
        );
        assert!(
            text_report(&recording, folder.path()).contains(&format!("heap::obtain  {place} "))
        );

        // It has no debug info, and only the program says where it ends.
        let started = |symbols: &Path| {
            folded(&recording, "allocated-bytes", symbols).under(&["mainCRTStartup"])
        };
        assert_eq!(
            (started(folder.path()), started(&platform.folder)),
            (0, RUST_FIGURES[1] - 6000 * 256)
        );

        let program = fs::read(platform.path("known")).unwrap();
        let record = program
            .windows(40)
            .find(|it| it.starts_with(b"RSDS") && it[20..24] == [1, 0, 0, 0]);
        let mut other = pdb.clone();
        other[pdb
            .windows(16)
            .position(|guid| *guid == record.unwrap()[4..20])
            .unwrap()] ^= 1;
        assert_eq!(named_by(&other), 0);
        assert_eq!(named_by(&pdb[..pdb.len() / 2]), 0);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..4 {
            let mut damaged = pdb.clone();
            (0..3000).for_each(|_| damaged[random.usize(..pdb.len())] = random.u8(..));
            named_by(&damaged);
        }
    }
}

mod c {
    use super::*;

    /// A folder with the library.
    struct Project(TempDir);

    impl Project {
        fn new() -> Self {
            let folder = TempDir::new().unwrap();
            fs::copy(
                Platform::tested().folder.join("heapline.dll"),
                folder.path().join("heapline.dll"),
            )
            .unwrap();
            Self(folder)
        }

        fn build(&self, compiler: &str, sources: &[&str], flags: &str) -> &Self {
            let mut build = Command::new(format!("x86_64-w64-mingw32-{compiler}"));
            build.args(sources.iter().map(|source| Path::new(SOURCES).join(source)));
            build.args(["-g", "-O2", "-fno-builtin", "-static", "-I"]);
            build.arg(Path::new(SOURCES).join("../../../client-sdk/c/include"));
            output_of(build.args(flags.split(' ')).current_dir(&self.0));
            self
        }

        fn run(&self, arguments: &[&str]) -> Recording {
            let mut program = Platform::tested().command(&self.0.path().join("program.exe"));
            program.env("HEAPLINE_STASH_BYTES", "1000000000");
            Recording::dumped_by(program.args(arguments).current_dir(&self.0))
        }
    }

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn each_runtime_has_its_blocks_recorded_once_at_their_sizes() {
        for (runtime, late_runtime) in [("msvcrt", "ucrt"), ("ucrt", "msvcrt")] {
            let project = Project::new();
            let specs = output_of(Command::new("x86_64-w64-mingw32-gcc").arg("-dumpspecs"));
            fs::write(project.0.path().join("msvcrt"), &specs).unwrap();
            fs::write(
                project.0.path().join("ucrt"),
                specs.replace("-lmsvcrt", "-lucrt"),
            )
            .unwrap();
            let flags = format!("heapline.dll -specs={runtime} -o program.exe");
            project.build(
                "gcc",
                &["late.c"],
                &format!("-shared -specs={late_runtime} -o late.dll"),
            );
            let recording = project
                .build("g++", &["heap.cpp"], &flags)
                .run(&["late.dll"]);

            let [allocated, live] = ["allocated-bytes", "live-bytes"]
                .map(|metric| folded(&recording, metric, project.0.path()));
            for (function, bytes) in [
                ("load_level", (100_000, 100_000)),
                ("churn", (5000 * 48, 0)),
                ("grow", (GROWN_BYTES, 0)),
                ("line_up", (3600, 3000)),
                ("objects", (714, 710)),
                ("duplicate", (22, 12)),
                ("from_the_system", (66, 22)),
                ("burst", (4 << 20, 0)),
                ("in_thread", (51, 51)),
                ("in_late_library", (81, 81)),
                ("at_the_end", (61, 61)),
            ] {
                let path = [function];
                assert_eq!(
                    (allocated.under(&path), live.under(&path)),
                    bytes,
                    "{function} with {runtime}: {allocated:#?}"
                );
            }
            let report = recording.report();
            assert_eq!(
                (&report["frames"], &report["complete"]),
                (&10.into(), &true.into())
            );
            let place = place_of("malloc(1000)", &Path::new(SOURCES).join("heap.cpp"));
            assert!(
                text_report(&recording, project.0.path())
                    .contains(&format!("load_level  {place} "))
            );

            assert!(text_report(&recording, project.0.path()).contains("thread chargé"));

            project.build("g++", &["heap.cpp"], &(flags + " -O1"));
            assert_eq!(
                folded(&recording, "live-bytes", project.0.path()).under(&["load_level"]),
                0
            );
        }
    }

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn stacks_are_those_that_the_system_unwinds() {
        let (project, count) = (Project::new(), std::env::var("STACKS").unwrap());
        for frame in [200, 600] {
            let flags = format!(
                "-shared -DFRAME={frame} -Wl,--image-base=0x70000000,--disable-dynamicbase -o {frame}.dll"
            );
            project.build("gcc", &["plugin.c"], &flags);
        }
        project.build(
            "gcc",
            &["stacks.c", "frames.s"],
            "heapline.dll -Wl,--stack,33554432 -o program.exe",
        );
        let stream = Stream::read(
            &project
                .run(&[&count, "expected", "200.dll", "600.dll"])
                .path(),
        );
        let mut ours = BTreeMap::<String, u64>::new();
        for ((root, callers), blocks) in stream.allocations_by_callers() {
            let name = |&(module, address): &(u32, u64)| {
                let path = stream.modules.get((module as usize).wrapping_sub(1));
                format!(
                    "{}+{address:x}",
                    path.map_or("", |it| it.path.rsplit('\\').next().unwrap())
                )
            };
            let callers = callers
                .iter()
                .map(name)
                .skip_while(|frame| frame.starts_with("heapline.dll"));
            assert_eq!(root, 0, "a stack is not whole");
            *ours
                .entry(Vec::from_iter(callers.skip(1)).join(" "))
                .or_default() += blocks;
        }
        let (expected, mut theirs) = (
            fs::read_to_string(project.0.path().join("expected")).unwrap(),
            BTreeMap::new(),
        );
        expected
            .lines()
            .for_each(|stack| *theirs.entry(stack).or_default() += 1);
        assert_eq!(expected.lines().count().to_string(), count);
        assert!(theirs.len() > expected.lines().count() * 9 / 10);
        for (stack, blocks) in theirs {
            assert_eq!(ours.get(stack), Some(&blocks), "{stack}");
        }
    }
}

mod server {
    use super::*;

    /// Wine does not say whose a connection is, so the server makes a token.
    struct Served {
        process: Running,
        address: String,
        token: String,
    }

    impl Served {
        fn start(command: &str, data: &Path, arguments: &[&str]) -> Self {
            // `run` prints its address to standard error.
            let mut shell = Command::new("sh");
            let mut server = Platform::tested().program("heapline");
            server
                .args([command, "--listen", "127.0.0.1:0", "--data"])
                .arg(data)
                .args(arguments);
            let mut process = Running::spawn(launching(
                shell.args(["-c", r#"exec "$@" 2>&1"#, "sh"]),
                &server,
            ));
            let mut after = |mark: &str| {
                let mut lines = std::iter::from_fn(|| process.read_line());
                lines
                    .find_map(|line| Some(line.split_once(mark)?.1.to_owned()))
                    .unwrap()
            };
            let (address, token) = (after("is at http://"), after("Token: "));
            Self {
                process,
                address,
                token,
            }
        }

        fn ask(&self, method: &str, path: &str) -> Vec<u8> {
            let request = ureq::http::Request::builder()
                .method(method)
                .uri(format!("http://{}api/{path}", self.address));
            let request = request.header("Authorization", format!("Bearer {}", self.token));
            ureq::run(request.body(()).unwrap())
                .unwrap()
                .body_mut()
                .read_to_vec()
                .unwrap()
        }

        /// The API's path for the first run that is so.
        fn run(&self, is_it: impl Fn(&Value) -> bool) -> String {
            eventually("the run", || {
                let runs: Vec<Value> = serde_json::from_slice(&self.ask("GET", "runs")).unwrap();
                Some(format!(
                    "runs/{}",
                    runs.iter().find(|run| is_it(run))?["id"].as_str()?
                ))
            })
        }

        fn save(&self, run: &str) -> Recording {
            Recording::from_bytes(&self.ask("GET", &format!("{run}/recording")))
        }

        /// Wine turns the signal into a console's Ctrl+C.
        fn interrupt(self) {
            self.process.signal(libc::SIGINT);
            assert!(self.process.ends_within(std::time::Duration::from_secs(60)));
            assert!(self.process.finish().0.success());
        }
    }

    fn segments(data: &Path) -> Vec<PathBuf> {
        let within = |folder: &Path| {
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|it| it.path())
        };
        let files = within(data).flat_map(|run| within(&run).collect::<Vec<_>>());
        files
            .filter(|file| file.extension().is_some_and(|it| it == "heapline"))
            .collect()
    }

    /// Wine keeps a file's rights as its mode.
    fn is_private(path: &Path) -> bool {
        fs::metadata(path).unwrap().permissions().mode() & 0o007 == 0
    }

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn serve_keeps_strangers_out_and_its_runs_private_and_deletes_one_that_is_open() {
        let (platform, folder) = (Platform::tested(), TempDir::new().unwrap());
        let data = folder.path().join("runs");
        let server = Served::start("serve", &data, &[]);
        let refusal = ureq::get(format!("http://{}api/runs", server.address)).call();
        assert!(matches!(refusal, Err(ureq::Error::StatusCode(401))));
        let mut program = platform.program("known");
        program.env("HEAPLINE_URL", format!("ws://{}", server.address));
        output_of(program.env("HEAPLINE_TOKEN", &server.token).arg("heap"));
        let run = server.run(|run| run["complete"] == true);
        let recording = server.save(&run);
        assert_known_heap(&recording, &platform);

        let (exported, mut export) = (folder.path().join("exported"), platform.program("heapline"));
        fs::write(&exported, "older").unwrap();
        output_of(
            export
                .args(["export", "--format", "csv", "-o"])
                .arg(&exported)
                .arg(recording.path()),
        );
        let files = segments(&data);
        assert!(
            !files.is_empty()
                && files
                    .iter()
                    .chain([&data, &exported])
                    .all(|file| is_private(file))
        );
        server.ask("DELETE", &run);
        eventually("the files to go", || {
            segments(&data).is_empty().then_some(())
        });
        server.interrupt();
    }

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn run_shows_a_program_with_its_threads_and_its_resident_total() {
        let (platform, data) = (Platform::tested(), TempDir::new().unwrap());
        let known = platform.path("known");
        let server = Served::start("run", data.path(), &["--", known.to_str().unwrap(), "heap"]);
        let run = server.run(|run| run["complete"] == true);
        let recording = server.save(&run);
        assert_known_heap(&recording, &platform);
        assert!(text_report(&recording, data.path()).contains("thread main"));
        let overview: Value = serde_json::from_slice(&server.ask("GET", &run)).unwrap();
        assert!(overview["rss_bytes"].as_u64() > Some(1 << 20), "{overview}");
        server.interrupt();
    }

    #[test]
    #[ignore = "tests/run --platform windows"]
    fn the_demo_plays_under_a_disk_cap_and_ends_in_good_order() {
        let data = TempDir::new().unwrap();
        let server = Served::start("demo", data.path(), &["--max-disk", "1MiB"]);
        // By then the oldest files, which are open, have been replaced.
        eventually("many files", || {
            segments(data.path())
                .iter()
                .any(|file| file.ends_with("00000009.heapline"))
                .then_some(())
        });
        server.interrupt();
        let server = Served::start("serve", data.path(), &[]);
        let recording = server.save(&server.run(|run| run["complete"] == true));
        assert!(recording.folded("live-bytes").under(&["heapline_demo::"]) > 1 << 20);
        let bytes = segments(data.path())
            .into_iter()
            .map(|file| file.metadata().unwrap().len());
        assert!(bytes.sum::<u64>() < 3 << 19);
        server.interrupt();
    }
}
