//! How the time and memory of `heapline report` grow when a foreign file is ten times as long.

use fastrand::Rng;
use heapline_tests::process::{Running, heapline, output_of};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

type Writer = fn(usize, &mut dyn Write) -> io::Result<()>;

fn main() -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    let formats: [(&str, Writer, Option<&str>); 10] = [
        ("Chrome trace", chrome, None),
        ("easy_profiler", chrome, Some("easy-profiler")),
        ("heaptrack", heaptrack, None),
        ("hxtelemetry", hxtelemetry, None),
        ("folded stacks", folded, None),
        ("pprof", folded, Some("pprof")),
        ("jemalloc", jemalloc, None),
        ("gperftools", gperftools, None),
        ("Massif", massif, None),
        ("DHAT", dhat, None),
    ];
    println!("| format | file, MB | CPU time, s | peak memory, MiB |\n|---|---|---|---|");
    for (name, write, exported_as) in formats {
        for scale in [1, 10] {
            let mut path = folder.path().join("written");
            let mut file = BufWriter::new(File::create(&path)?);
            write(scale, &mut file).and_then(|()| file.flush())?;
            if let Some(format) = exported_as {
                let source = std::mem::replace(&mut path, folder.path().join("exported"));
                output_of(
                    heapline()
                        .args(["export", "--format", format, "-o"])
                        .args([&path, &source]),
                );
            }
            measure(&format!("{name}, {scale}×"), &path)?;
        }
    }
    Ok(())
}

fn measure(name: &str, path: &Path) -> io::Result<()> {
    let mut report = Running::spawn(heapline().arg("report").arg(path));
    while report.read_line().is_some() {}
    let (status, usage) = report.finish();
    assert!(status.success(), "{name}");
    let megabytes = path.metadata()?.len() as f64 / 1e6;
    println!(
        "| {name} | {megabytes:.1} | {:.2} | {} |",
        usage.cpu.as_secs_f64(),
        usage.peak_rss_bytes >> 20
    );
    Ok(())
}

/// 70,000 zones with arguments, as PyTorch writes them.
fn chrome(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"{{"traceEvents": ["#)?;
    for number in 0..70_000 * scale {
        let (start, duration) = if number % 10 == 9 {
            (number - 9, 9.9)
        } else {
            (number, 0.5)
        };
        let (name, thread, time) = (number % 200, number / 10 % 5, 1_712_195_495_000_000 + start);
        write!(
            out,
            r#"{{"ph": "X", "cat": "cpu_op", "name": "aten::op{name}", "pid": 1, "tid": {thread}, "ts": {time}.125, "#
        )?;
        writeln!(
            out,
            r#""dur": {duration}, "args": {{"External id": {number}, "Sequence number": 7, "Input Dims": [[64, 3, 224, 224]]}}}},"#
        )?;
    }
    write!(out, "{{}}]}}")
}

/// A million events from 1,000 stacks.
fn heaptrack(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "v 10400 3")?;
    for id in 1..=1000 {
        writeln!(
            out,
            "s 5 f{id:04}\ni {id:x} 0 {id:x}\nt {id:x} {:x}\na {id:x} {id:x}",
            id / 2
        )?;
    }
    let mut dice = Rng::with_seed(1);
    for tick in 0..100 * scale {
        for _ in 0..5_000 {
            writeln!(out, "+ {0:x}\n- {0:x}", dice.usize(..1000))?;
        }
        writeln!(out, "c {:x}", tick * 10)?;
    }
    writeln!(out, "# ips: 1000")
}

/// 1,000 frames, each of which allocates 100 objects and collects those of the frame before.
fn hxtelemetry(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    const END_OF_FRAME: &[u8] = b"\x01\0\0\0\x1foy4:namey6:.entery5:deltai9000g";
    out.write_all(b"\x0a\x0b\x01\x07hxt\x03\x01\x0a\0\0\0\x01\0\0\0\x05Enemy")?;
    for frame in 1..=1000 * scale as u32 {
        let operations =
            (frame * 100..(frame + 1) * 100).flat_map(|id| [0, id, 1, 24, 0, 1, id - 100]);
        out.write_all(&[13])?;
        std::iter::once(700)
            .chain(operations)
            .try_for_each(|integer| out.write_all(&integer.to_be_bytes()))?;
        out.write_all(END_OF_FRAME)?;
    }
    Ok(())
}

/// 20,000 stacks 20 deep, nearly all distinct, over 20,000 functions.
fn folded(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut dice = Rng::with_seed(1);
    for _ in 0..20_000 * scale {
        for depth in 0..19 {
            write!(
                out,
                "game::level_{depth}::branch_{};",
                dice.usize(..1 + depth / 10)
            )?;
        }
        writeln!(
            out,
            "game::leaf_{} {}",
            dice.usize(..20_000),
            1 + dice.usize(..9)
        )?;
    }
    Ok(())
}

/// 20,000 stacks 20 deep, innermost first, that differ as those of [`folded`] do. A frame is a number below 20,040.
fn stacks(scale: usize) -> impl Iterator<Item = Vec<usize>> {
    let mut dice = Rng::with_seed(1);
    (0..20_000 * scale).map(move |_| {
        let mut stack = vec![40 + dice.usize(..20_000)];
        stack.extend(
            (0..19)
                .rev()
                .map(|depth| 2 * depth + dice.usize(..1 + depth / 10)),
        );
        stack
    })
}

const MEMORY_MAP: &str =
    "\nMAPPED_LIBRARIES:\n00400000-00800000 r-xp 00000000 00:00 1 /no/such/game";

fn addresses(stack: &[usize]) -> String {
    let address = |frame| format!(" {:#x}", 0x40_1000 + 64 * frame);
    stack.iter().map(address).collect()
}

fn jemalloc(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    let blocks = stacks(scale).count();
    writeln!(
        out,
        "heap_v2/524288\n  t*: {blocks}: {} [0: 0]",
        64 * blocks
    )?;
    for stack in stacks(scale) {
        writeln!(
            out,
            "@{}\n  t*: 1: 64 [0: 0]\n  t0: 1: 64 [0: 0]",
            addresses(&stack)
        )?;
    }
    writeln!(out, "{MEMORY_MAP}")
}

fn gperftools(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    let blocks = stacks(scale).count();
    writeln!(
        out,
        "heap profile: {blocks}: {0} [{blocks}: {0}] @ heapprofile",
        64 * blocks
    )?;
    for stack in stacks(scale) {
        writeln!(out, "1: 64 [1: 64] @{}", addresses(&stack))?;
    }
    writeln!(out, "{MEMORY_MAP}")
}

fn valgrind_frame(frame: usize) -> String {
    format!(
        "{:#X}: function_{frame} (game.c:{frame})",
        0x40_1000 + 64 * frame
    )
}

/// The stacks are spread over ten snapshots.
fn massif(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "desc: (none)\ncmd: ./game\ntime_unit: ms")?;
    let (mut stacks, count) = (stacks(scale), 2_000 * scale);
    for snapshot in 0..10 {
        let bytes = 64 * count;
        writeln!(
            out,
            "snapshot={snapshot}\ntime={snapshot}\nmem_heap_B={bytes}"
        )?;
        writeln!(
            out,
            "heap_tree=detailed\nn{count}: {bytes} (heap allocation functions)"
        )?;
        for stack in stacks.by_ref().take(count) {
            for (depth, &frame) in (1..).zip(&stack) {
                let callers = usize::from(depth < stack.len());
                writeln!(out, "{:depth$}n{callers}: 64 {}", "", valgrind_frame(frame))?;
            }
        }
    }
    Ok(())
}

fn dhat(scale: usize, out: &mut dyn Write) -> io::Result<()> {
    let point = |stack| format!(r#"{{"tb":64,"tbk":1,"gb":64,"eb":64,"ebk":1,"fs":{stack:?}}}"#);
    let points = Vec::from_iter(stacks(scale).map(point)).join(",\n");
    let frames = Vec::from_iter((0..20_040).map(valgrind_frame));
    writeln!(
        out,
        r#"{{"dhatFileVersion":2,"mode":"heap","pps":[{points}],"ftbl":{frames:?}}}"#
    )
}
