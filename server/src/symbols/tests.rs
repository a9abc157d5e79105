//! Real compilers make the binaries, and binutils says what is in them.

use super::file::SymbolFile;
use super::*;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const CPP: &str = r#"
extern "C" void *malloc(unsigned long);
void *volatile kept;
namespace game {
namespace { struct Pool { __attribute__((always_inline)) static void grow() { kept = malloc(8); } }; }
template <class T> __attribute__((always_inline)) inline void make() { Pool::grow(); kept = malloc(sizeof(T)); }
__attribute__((noinline)) void spawn(int) { make<long>(); kept = 0; }
__attribute__((noinline)) void tick() {
    auto one = []() __attribute__((always_inline)) { kept = malloc(1); };
    auto two = []() __attribute__((always_inline)) { kept = malloc(2); };
    one(); two();
}
}
extern "C" __attribute__((noinline)) void f() { game::spawn(1); kept = 0; }
int main() { f(); game::tick(); }
"#;

const RUST: &str = r#"
#![no_std]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
pub mod world {
    #[inline(always)]
    fn grow(cell: *mut u32) { unsafe { cell.write_volatile(7) } }
    #[inline(never)]
    pub fn spawn(cell: *mut u32) { grow(cell); grow(cell) }
}
#[no_mangle]
pub extern "C" fn tick(cell: *mut u32) { world::spawn(cell) }
"#;

struct Project(TempDir);

impl Project {
    fn new(script: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::write(project.path("game.cpp"), CPP).unwrap();
        fs::write(project.path("game.rs"), RUST).unwrap();
        project.run(script);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Every address in the function whose linker name contains `name`.
    fn locations(&self, file: &str, name: &str) -> Vec<(u32, u64)> {
        let line = self.run(&format!("nm -S {file} | grep -m1 ' [tT] .*{name}'"));
        let mut numbers = line
            .split(' ')
            .map(|field| u64::from_str_radix(field, 16).unwrap());
        let (start, size) = (numbers.next().unwrap(), numbers.next().unwrap());
        (1..).zip(start..start + size).collect()
    }

    fn assert_lines_match_binutils(
        &self,
        file: &str,
        locations: &[(u32, u64)],
        resolved: &Resolved,
    ) {
        let addresses: Vec<String> = locations
            .iter()
            .map(|(_, address)| format!("{address:x}"))
            .collect();
        let expected = self.run(&format!(
            "addr2line -ie {file} {} | sed 's/ (disc.*//'",
            addresses.join(" ")
        ));
        let frames = resolved.symbols.iter().flat_map(|symbol| &symbol.frames);
        assert_eq!(
            frames
                .map(|frame| format!("{}:{}\n", frame.file, frame.line))
                .collect::<String>(),
            expected
        );
    }
}

fn module(path: &Path) -> Module {
    let file = SymbolFile::open(path).unwrap();
    Module {
        path: path.to_str().unwrap().into(),
        file_size: file.stamp.size,
        file_modified_unix_ns: file.stamp.modified_unix_ns,
        build_id: file.build_id,
        load_bias: 0,
    }
}

fn resolve(module: &Module, locations: &[(u32, u64)]) -> Resolved {
    Symbolizer::new(Vec::new()).resolve(module, locations, PathOrigin::Local)
}

/// The longest chain of inlined functions, innermost first.
fn deepest(resolved: &Resolved) -> Vec<&str> {
    let symbol = resolved
        .symbols
        .iter()
        .max_by_key(|symbol| symbol.frames.len());
    symbol
        .iter()
        .flat_map(|symbol| &symbol.frames)
        .map(|frame| frame.function.as_str())
        .collect()
}

fn warning(resolved: &Resolved) -> &str {
    resolved.warning.as_deref().unwrap_or("")
}

const CPP_CHAIN: [&str; 3] = [
    "game::(anonymous namespace)::Pool::grow",
    "void game::make<long>()",
    "game::spawn(int)",
];

#[test]
fn cpp_frames_match_binutils() {
    for flags in ["-gdwarf-4", "-gdwarf-5 -gz -no-pie"] {
        let project = Project::new(&format!("g++ -O1 {flags} game.cpp -o game"));
        let (module, locations) = (
            module(&project.path("game")),
            project.locations("game", "spawn"),
        );
        let resolved = resolve(&module, &locations);
        assert_eq!(
            (deepest(&resolved), warning(&resolved)),
            (CPP_CHAIN.to_vec(), "")
        );
        project.assert_lines_match_binutils("game", &locations, &resolved);
        assert_eq!(
            deepest(&resolve(&module, &project.locations("game", "\\bf$"))),
            ["f"]
        );
        assert!(deepest(&resolve(&module, &[(1, 0), (2, u64::MAX)])).is_empty());
    }
}

/// Every chain of inlined functions in one function, each as its names and lines.
fn chains(project: &Project, function: &str) -> BTreeSet<Vec<(String, u32)>> {
    let resolved = resolve(
        &module(&project.path("game")),
        &project.locations("game", function),
    );
    let chain = |symbol: Symbol| {
        symbol
            .frames
            .into_iter()
            .map(|frame| (frame.function, frame.line))
            .collect()
    };
    resolved.symbols.into_iter().map(chain).collect()
}

#[test]
fn split_and_link_time_debug_info_give_what_ordinary_debug_info_does() {
    let ordinary = chains(&Project::new("g++ -O1 -g game.cpp -o game"), "spawn");
    for script in [
        "g++ -O1 -g -gsplit-dwarf game.cpp -o game",
        "g++ -O1 -gdwarf-4 -gsplit-dwarf game.cpp -o game; dwp -e game; rm *.dwo",
    ] {
        assert_eq!(chains(&Project::new(script), "spawn"), ordinary, "{script}");
    }
    let optimised = chains(&Project::new("g++ -O1 -g -flto game.cpp -o game"), "spawn");
    assert!(
        optimised.iter().any(|chain| chain[0].0 == CPP_CHAIN[0]),
        "{optimised:?}"
    );
    let lost = Project::new("g++ -O1 -g -gsplit-dwarf game.cpp -o game; rm *.dwo");
    assert_eq!(
        chains(&lost, "spawn"),
        [vec![(CPP_CHAIN[2].to_owned(), 0)]].into()
    );
}

#[test]
fn each_inlined_lambda_has_a_name_of_its_own() {
    for flags in ["", "-flto"] {
        let project = Project::new(&format!("g++ -O1 -g {flags} game.cpp -o game"));
        let innermost = chains(&project, "tick")
            .into_iter()
            .map(|chain| chain[0].0.clone());
        let lambdas: BTreeSet<_> = innermost.filter(|name| name.contains("operator")).collect();
        let expected =
            [1, 2].map(|number| format!("game::tick::{{lambda#{number}}}::operator()()"));
        assert_eq!(lambdas, expected.into(), "{flags}");
    }
}

#[test]
fn a_compressed_symbol_table_names_a_stripped_file() {
    let project = Project::new(
        "g++ -O1 game.cpp -o full; objcopy --only-keep-debug full mini; xz mini
         objcopy --strip-all --add-section .gnu_debugdata=mini.xz full game",
    );
    let resolved = resolve(
        &module(&project.path("game")),
        &project.locations("full", "spawn"),
    );
    assert_eq!(deepest(&resolved), [CPP_CHAIN[2]]);
}

#[test]
fn a_deleted_executable_is_read_through_its_process() {
    let project =
        Project::new("echo '#include <stdio.h>\nint main() { getchar(); }' | cc -xc - -o game");
    let (module, locations) = (
        module(&project.path("game")),
        project.locations("game", "main"),
    );
    let mut running = Command::new(project.path("game"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    project.run("rm game");
    let symbolizer = Symbolizer::new(Vec::new());
    symbolizer.open(&module, PathOrigin::Local, running.id());
    running.wait().unwrap();
    assert_eq!(
        deepest(&symbolizer.resolve(&module, &locations, PathOrigin::Local)),
        ["main"]
    );
}

#[test]
fn rust_frames_have_paths_and_no_hashes() {
    let build =
        |flags| format!("rustc -O -Cpanic=abort --crate-type cdylib {flags} game.rs -o game");
    for flags in ["-Cdebuginfo=limited", "-g -Csymbol-mangling-version=v0"] {
        let project = Project::new(&build(flags));
        let locations = project.locations("game", "spawn");
        let resolved = resolve(&module(&project.path("game")), &locations);
        assert!(
            deepest(&resolved).ends_with(&["game::world::grow", "game::world::spawn"]),
            "{resolved:?}"
        );
        assert_eq!(warning(&resolved), "");
        project.assert_lines_match_binutils("game", &locations, &resolved);
    }
    for (flags, cause) in [
        ("-Cdebuginfo=line-tables-only", "line tables"),
        ("-Cstrip=debuginfo", "no debug info"),
    ] {
        let project = Project::new(&build(flags));
        let resolved = resolve(
            &module(&project.path("game")),
            &project.locations("game", "spawn"),
        );
        assert_eq!(deepest(&resolved).last(), Some(&"game::world::spawn"));
        assert!(
            warning(&resolved).contains(cause) && warning(&resolved).contains("debug = "),
            "{resolved:?}"
        );
    }
}

#[test]
fn the_advice_fits_the_module() {
    let project = Project::new(
        "g++ -O1 -s game.cpp -o cpp; rustc -O -Cpanic=abort --crate-type cdylib -Cstrip=symbols game.rs -o rust",
    );
    let remedies = ["Cargo", " -g ", "debug package"];
    let own = |name| project.path(name).to_str().unwrap().to_owned();
    for (name, path, expected) in [
        ("rust", own("rust"), Some("Cargo")),
        ("cpp", own("cpp"), Some(" -g ")),
        ("cpp", "/usr/local/bin/tool".into(), Some(" -g ")),
        ("cpp", "/usr/bin/tool".into(), Some("debug package")),
        ("rust", "/usr/bin/tool".into(), Some("debug package")),
        ("cpp", "/usr/lib/libtool.so".into(), None),
    ] {
        let advice =
            advice::without_debug_info(&path, &SymbolFile::open(&project.path(name)).unwrap())
                .unwrap_or_default();
        let given = remedies
            .into_iter()
            .filter(|remedy| advice.contains(remedy));
        assert!(
            given.eq(expected) && !advice.contains('`'),
            "{path}: {advice}"
        );
    }
}

#[test]
fn a_debug_link_is_followed_only_to_the_right_file() {
    for id in ["sha1", "none"] {
        let project = Project::new(&format!(
            "g++ -O1 -g -Wl,--build-id={id} game.cpp -o full; objcopy --only-keep-debug full game.debug
             objcopy --strip-all --add-gnu-debuglink=game.debug full game"
        ));
        let (module, locations) = (
            module(&project.path("game")),
            project.locations("full", "spawn"),
        );
        assert_eq!(deepest(&resolve(&module, &locations)), CPP_CHAIN);

        project.run(&format!(
            "g++ -O1 -g -Wl,--build-id={id} -Dspawn=other game.cpp -o game.debug"
        ));
        let resolved = resolve(&module, &locations);
        assert!(
            deepest(&resolved).is_empty() && warning(&resolved).contains("another build"),
            "{resolved:?}"
        );
    }
}

#[test]
fn a_remote_module_is_found_by_build_id_and_never_by_path() {
    let project =
        Project::new("g++ -O1 -g game.cpp -o game; mkdir -p store/v2; cp game store/v2/renamed");
    let (module, locations) = (
        module(&project.path("game")),
        project.locations("game", "spawn"),
    );
    let resolved = Symbolizer::new(Vec::new()).resolve(&module, &locations, PathOrigin::Remote);
    assert!(!resolved.at_hand && warning(&resolved).contains("--symbols"));
    let resolved = Symbolizer::new(vec![project.path("store")]).resolve(
        &module,
        &locations,
        PathOrigin::Remote,
    );
    assert_eq!(deepest(&resolved), CPP_CHAIN);
}

#[test]
fn a_changed_binary_never_gives_wrong_names() {
    for id in ["sha1", "none"] {
        let project = Project::new(&format!(
            "g++ -O1 -g -Wl,--build-id={id} game.cpp -o full
             g++ -O1 -g -Wl,--build-id={id} -Dspawn=other game.cpp -o other"
        ));
        let locations = project.locations("full", "spawn");
        for (change, survives) in [
            ("rm game; cp other game", true),
            ("cat other > game", false),
            ("truncate -s 900 game", false),
        ] {
            project.run("cp full game; touch -d 2020-01-01 game");
            let (module, symbolizer) = (module(&project.path("game")), Symbolizer::new(Vec::new()));
            assert!(symbolizer.open(&module, PathOrigin::Local, 0).at_hand);
            project.run(change);
            let resolved = symbolizer.resolve(&module, &locations, PathOrigin::Local);
            if survives {
                assert_eq!(deepest(&resolved), CPP_CHAIN);
            } else {
                assert!(
                    !resolved.at_hand && warning(&resolved).contains("has changed"),
                    "{change}: {resolved:?}"
                );
            }
            assert!(!resolve(&module, &locations).at_hand, "{change}");
        }
    }
}

#[test]
fn only_regular_elf_files_are_opened() {
    let project = Project::new("mkfifo pipe");
    for name in ["pipe", "game.rs", ".", "absent"] {
        let module = Module {
            path: project.path(name).to_str().unwrap().into(),
            ..Module::default()
        };
        assert!(!resolve(&module, &[(1, 0x1000)]).at_hand);
    }
}

#[test]
fn the_cache_is_bounded() {
    let symbolizer = Symbolizer::new(Vec::new());
    for number in 0..2 * MAX_CACHED_MODULES.get() {
        symbolizer.resolve(
            &Module {
                path: number.to_string(),
                ..Module::default()
            },
            &[],
            PathOrigin::Remote,
        );
    }
    assert_eq!(symbolizer.cache.lock().len(), MAX_CACHED_MODULES.get());
}

#[test]
fn opening_a_module_again_does_not_wait_for_a_lookup() {
    let project = Project::new("g++ -g game.cpp -o game");
    let (module, symbolizer) = (module(&project.path("game")), Symbolizer::new(Vec::new()));
    assert!(symbolizer.open(&module, PathOrigin::Local, 0).at_hand);
    let (entry, (sender, opened)) = (
        symbolizer.entry(&module, PathOrigin::Local),
        std::sync::mpsc::channel(),
    );
    let _lookup = entry.searched.lock();
    std::thread::spawn(move || sender.send(symbolizer.open(&module, PathOrigin::Local, 0).at_hand));
    assert_eq!(
        opened.recv_timeout(std::time::Duration::from_secs(60)),
        Ok(true)
    );
}
