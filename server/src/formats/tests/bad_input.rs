use super::heaps::HEAPTRACK;
use super::{Replay, error, fixture, read, seed, try_read};
use std::io::{Read, Write, repeat};

const TRACE: &str = "{\"traceEvents\": [\n{\"ph\": \"X\", \"name\": \"größe\", \"ts\": 1, \"dur\": 20},\n\
                     {\"ph\": \"X\", \"name\": \"更新\", \"ts\": 2, \"dur\": 10}\n]}\n";
const FOLDED: &str = "main;größe 12\nmain;更新 30\n";
/// Two samples of `f`, counted as "samples".
const PPROF: &[u8] =
    b"\x0a\x04\x08\x01\x10\x02\x12\x04\x08\x01\x10\x02\x22\x06\x08\x01\x22\x02\x08\x01\
                       \x2a\x04\x08\x01\x10\x03\x32\x00\x32\x07samples\x32\x05count\x32\x01f";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn content(file: &Replay) -> String {
    let stacks: Vec<_> = file
        .samples
        .keys()
        .chain(file.sites.iter().map(|site| &site.0))
        .map(|&id| file.stack(id))
        .collect();
    format!(
        "{:?}",
        (
            stacks,
            &file.samples,
            &file.sites,
            &file.zones,
            &file.warnings,
            file.complete
        )
    )
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let dumps = super::dumps::SEEDS.map(seed);
    for text in [TRACE, FOLDED, HEAPTRACK]
        .into_iter()
        .chain(dumps.iter().map(String::as_str))
    {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let zstd = zstd::encode_all(text.as_bytes(), 1).unwrap();
        let (returns, padded) = (
            text.replace('\n', "\r").into(),
            text.replace('\n', " \n \n").into(),
        );
        for saved in [
            returns,
            padded,
            gzip(windows.as_bytes()),
            windows.into_bytes(),
            utf16,
            zstd,
            text.trim_end().into(),
        ] {
            assert_eq!(content(&read(saved)), content(&read(text)));
        }
    }
    assert_eq!(
        read(b"main;gr\xf6\xdfe 1\n").noted("Names that are not UTF-8"),
        1
    );
}

#[test]
fn a_file_cut_at_any_byte_gives_what_is_whole() {
    let files = [
        TRACE.trim_end().into(),
        HEAPTRACK.strip_suffix(" 2\n").unwrap().into(),
        fixture("easy-v2.1.0-resaved-bookmarks.prof"),
        gzip(FOLDED.as_bytes()),
        gzip(PPROF),
    ];
    for file in files {
        let whole = read(&file);
        let mut accepted = 0;
        // Any shorter, and heaptrack's first line is a folded stack.
        for length in 8..file.len() {
            let Ok(cut) = try_read(&file[..length], None) else {
                continue;
            };
            accepted += 1;
            assert!(
                !cut.complete && cut.warnings[0].contains("unfinished"),
                "{length} of {}",
                whole.run.producer
            );
            let is_known = |zone: &super::replay::Zone| {
                whole
                    .zones
                    .iter()
                    .any(|known| (&known.name, known.duration) == (&zone.name, zone.duration))
            };
            assert!(
                cut.zones.iter().all(is_known)
                    && cut.totals.allocations <= whole.totals.allocations
            );
            assert!(
                cut.samples
                    .values()
                    .all(|count| whole.samples.values().any(|known| known == count))
            );
        }
        assert!(whole.complete && accepted > 5, "{}", whole.run.producer);
    }
    let stream = zstd::decode_all(&fixture("hxcpp-shooter.hxt.zst")[..]).unwrap();
    let cut = read(&stream[..stream.len() - 3]);
    assert_eq!(
        (cut.frames, cut.totals.live_bytes, cut.complete),
        (59, 20_712, false)
    );
}

#[test]
fn errors_name_the_file_the_place_and_the_cause() {
    let mut easy = fixture("easy-v2.1.0.prof");
    easy[86] = 9;
    let mut checksum = gzip(FOLDED.as_bytes());
    *checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    let cases: [(&[u8], &str); 14] = [
        (b"", "byte 0: the file is empty"),
        (
            b"\x89PNG\r\n\x1a\n\0\0",
            "byte 0: this is not a profile that Heapline reads",
        ),
        (
            b"Dear reader,\nsee page 4\nand\nthen\nstop.\n",
            "line 1 (byte 39): this is not a profile that Heapline reads",
        ),
        (
            b"{\"name\": \"package\"}",
            "line 1 (byte 19): this JSON holds no Chrome trace events",
        ),
        (
            b"[{\"ph\": \"X\"},\n{\"ph\": \"X\" \"ts\": 1}]",
            "line 2 (byte 33): bad JSON in the event that ends here: expected `,`",
        ),
        (
            b"[{\"ph\": \"X\"}]\n[",
            "line 2 (byte 14): more follows the end of the trace",
        ),
        (
            b"v 10400 3\n+ 5\n",
            "line 2 (byte 14): allocation class 5 is used before it is defined",
        ),
        (
            b"v 10400 3\nx 4 /bin\n",
            "line 2 (byte 19): this is a raw recording",
        ),
        (
            b"ysaE\0\0\0\x03",
            "byte 8: this file is from easy_profiler 3.0.0, and versions 1.3 to 2.1",
        ),
        (&easy, "a descriptor has the unknown kind 9"),
        (b"\x0a\x0b\x01\x01", "byte 4: this is Flash's own telemetry"),
        (
            &PPROF[..PPROF.len() - 3],
            "the profile uses string 3 but ends without defining it",
        ),
        (
            b"heap profile: 1: 8 [1: 8] @ heap/1048576\n",
            "byte 0: this is pprof's old text format",
        ),
        (&checksum, "the compressed data is damaged"),
    ];
    for (file, expected) in cases {
        let error = error(file);
        assert!(
            error.starts_with("dir/input, ") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn text_that_only_ends_in_numbers_is_no_profile() {
    for text in [
        "2026-03-01 12:00:01 INFO served a page in 35\n2026-03-01 12:00:02 INFO a;b 41\n",
        "[INFO] retries 5\n[WARN] queue is long; length 700\n",
        "MemTotal: 16384\nMemFree: 512\n",
        "1 2 3\n4 5 6\n",
        "version: 1\ncmd: ./a\nevents: Ir\nfn=(1) main\n16 20\n",
    ] {
        assert!(
            error(text).contains("not a profile that Heapline reads"),
            "{text}"
        );
    }
    for text in [
        "main 3\n",
        "Web Content;run it 3\n",
        "<module> (a.py:2) 3\n",
        "void a::b(int) const 3\n",
    ] {
        assert_eq!(read(text).sample_total(), 3, "{text}");
    }
}

#[test]
fn a_cut_inside_the_first_compressed_block_is_no_empty_file() {
    let file = zstd::encode_all(HEAPTRACK.as_bytes(), 1).unwrap();
    assert!(error(&file[..40]).contains("cut short"));
}

#[test]
fn a_v8_profile_opens_without_a_trace_around_it() {
    let file = read(seed("chrome/cpuprofile"));
    assert_eq!(file.samples_by_leaf(), [("spin".into(), 3)].into());
}

#[test]
fn a_profile_hides_the_frames_that_it_asks_to() {
    // One sample of main, tc_new(int) and sbrk, each a location of its own.
    let stack = |patterns: &[u8]| {
        let mut file = b"\x0a\x04\x08\x01\x10\x02\x12\x07\x0a\x03\x03\x02\x01\x10\x01".to_vec();
        for id in 1..=3 {
            file.extend([0x22, 6, 8, id, 0x22, 2, 8, id, 0x2a, 4, 8, id, 0x10, id + 2]);
        }
        for text in [
            "",
            "samples",
            "count",
            "main",
            "tc_new(int)",
            "sbrk",
            "mai|tc_...|sbrk",
            "tc_new",
            "(",
        ] {
            file.extend([0x32, text.len() as u8].into_iter().chain(text.bytes()));
        }
        let file = read([&file, patterns].concat());
        (
            file.stack(*file.samples.keys().next().unwrap()),
            file.warnings.len(),
        )
    };
    assert_eq!(stack(b"\x38\x06"), ("main".into(), 0));
    assert_eq!(stack(b"\x38\x06\x40\x07"), ("main;tc_new(int)".into(), 0));
    assert_eq!(stack(b"\x38\x08"), ("main;tc_new(int);sbrk".into(), 1));
}

/// These inputs never end, so a limit that did not hold would hang the test.
#[test]
fn input_past_a_limit_is_refused() {
    let neko = fixture("hxtelemetry-neko.hxt");
    let greeting = &neko[..neko
        .windows(5)
        .position(|bytes| bytes == b"Demo\x01")
        .unwrap()
        + 5];
    let cases: [(&[u8], u8, &str); 6] = [
        (b"[{\"args\":", b'[', "nested more than 120 deep"),
        (b"[{},", b' ', "a run of blanks is over the limit"),
        (b"main 1\n", b'a', "the line is over the limit"),
        (
            b"\x0a\x02\x08\x01\x32\xff\xff\xff\xff\x0f",
            0,
            "claims 4294967295 bytes",
        ),
        (
            &[greeting, b"\x01\x7f\xff\xff\xff"].concat(),
            0,
            "claims 2147483647 bytes",
        ),
        (
            &[greeting, b"\x01\0\0\x10\0"].concat(),
            b'a',
            "nested more than 120 deep",
        ),
    ];
    for (start, filler, expected) in cases {
        let error = try_read(start.chain(repeat(filler)), None).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(read(format!("{} 1", "a".repeat(100_000))).sample_total(), 1);
    assert!(
        error(format!("{} 1", "a".repeat(2 << 20))).contains("a name is over the limit of 1.0 MiB")
    );
}
