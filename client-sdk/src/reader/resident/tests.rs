use super::{
    coverage::Block,
    division::{Divider, Mapped},
    presentable,
    rows::{Item, Rows},
};
use crate::platform::residence::{Area, Look, Residence, page};
use heapline_proto::v1::ResidentKind as Kind;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use std::ops::Range;

fn pages(numbers: Range<u64>) -> Range<u64> {
    numbers.start * page()..numbers.end * page()
}

fn resident(areas: impl IntoIterator<Item = (Range<u64>, Look)>) -> Residence {
    let area = |(numbers, look): (Range<u64>, _)| Area {
        addresses: pages(numbers.clone()),
        resident: vec![pages(numbers)],
        look,
        ..Area::default()
    };
    Residence {
        areas: areas.into_iter().map(area).collect(),
        ..Residence::default()
    }
}

fn block(address: u64, size: u64) -> Block {
    Block {
        address,
        size,
        site: 1,
        count: 1,
    }
}

fn bytes(rows: &Rows, kind: Kind) -> u64 {
    rows.bytes
        .iter()
        .filter(|(key, _)| key.0 == kind)
        .map(|(_, bytes)| bytes)
        .sum()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_arena_divides_as_it_does_byte_by_byte(
        present in vec(any::<bool>(), 12),
        layout in vec((prop_oneof![0..64u64, 0..6000u64], prop_oneof![4 => 1..300u64, 1 => 1..9000u64]), 0..30),
    ) {
        let mut residence = resident([(0..12, Look::Arena)]);
        residence.areas[0].resident = (0..12).filter(|&page| present[page as usize]).map(|page| pages(page..page + 1)).collect();
        let (mut blocks, mut end, mut sizes) = (Vec::new(), 0, vec![0; 12 * page() as usize]);
        for (gap, size) in layout {
            blocks.push(block(end + gap, size));
            sizes.iter_mut().skip((end + gap) as usize).take(size as usize).for_each(|byte| *byte = size);
            end += gap + size;
        }
        let mut expected = [0; 4];
        for (sizes, _) in sizes.chunks(page() as usize).zip(&present).filter(|(_, is_present)| **is_present) {
            let live = sizes.iter().filter(|&&size| size > 0).count() as u64;
            expected[0] += live;
            expected[if live > 0 { 1 } else { 2 }] += page() - live;
            expected[3] += page() * u64::from((1..=1024).contains(&live) && sizes.iter().all(|&size| size < page()));
        }
        let rows = Divider::new(0).divide(&residence, &[], blocks.into_iter(), true);
        let [live, overhead, free] = [Kind::LiveHeap, Kind::AllocatorOverhead, Kind::AllocatorFree].map(|kind| bytes(&rows, kind));
        prop_assert_eq!([live, overhead, free, rows.pins.values().map(|pin| pin.page_bytes).sum()], expected);
    }

    #[test]
    fn the_parts_add_up_whatever_the_ledger_says(
        mut blocks in vec((0..40 * page(), prop_oneof![0..5000u64, any::<u64>()], 1..3u64), 0..20),
        mut mappings in vec((0..40u64, 0..9u64), 0..6),
        older_bytes in 0..50 * page(),
        is_whole: bool,
    ) {
        let residence = resident([(1..9, Look::Plain), (9..20, Look::Arena), (25..30, Look::Stack)]);
        blocks.sort_unstable();
        mappings.sort_unstable();
        let blocks = blocks.iter().map(|&(address, size, count)| Block { count, ..block(address, size) });
        let mapped = |&(first, count): &(u64, u64)| Mapped { addresses: pages(first..first + count), site: 2, maker: 0 };
        let mappings = Vec::from_iter(mappings.iter().map(mapped));
        let rows = Divider::new(older_bytes).divide(&residence, &mappings, blocks, is_whole);
        prop_assert_eq!(rows.into_reading(|_| None).bytes.iter().sum::<u64>(), 24 * page());
    }
}

#[test]
fn memory_is_the_allocators_only_on_evidence() {
    let residence = resident([
        (0..100, Look::Plain),
        (200..210, Look::Plain),
        (300..330, Look::Plain),
    ]);
    let mappings = [(300, 7), (310, 7), (320, 8)].map(|(first, maker)| Mapped {
        addresses: pages(first..first + 10),
        site: maker,
        maker,
    });
    let blocks = [
        block(0, 40 * page()),
        block(200 * page(), page()),
        block(300 * page(), page()),
    ];
    let mut divider = Divider::new(0);
    let mut divide = |blocks: &[Block]| {
        let rows = divider.divide(&residence, &mappings, blocks.iter().copied(), true);
        assert_eq!(
            rows.bytes[&(Kind::AnonymousMappings, Item::Site(8))],
            10 * page()
        );
        [Kind::LiveHeap, Kind::AllocatorFree, Kind::Unexplained]
            .map(|kind| bytes(&rows, kind) / page())
    };
    assert_eq!(divide(&blocks), [42, 28, 60]);
    assert_eq!(divide(&[]), [0, 30, 100]);
}

#[test]
fn pages_from_before_the_run_are_not_called_free_and_never_come_back() {
    let mut divider = Divider::new(12 * page());
    let mut divide = |arena| {
        let residence = resident([(arena, Look::Arena), (50..52, Look::Stack)]);
        let rows = divider.divide(&residence, &[], [].into_iter(), true);
        [Kind::BeforeTheRun, Kind::AllocatorFree].map(|kind| bytes(&rows, kind) / page())
    };
    assert_eq!(
        [0..15, 0..4, 0..15].map(&mut divide),
        [[10, 5], [4, 0], [4, 11]]
    );
}

#[test]
fn a_title_keeps_no_secret() {
    let shown = |title, command: &str| {
        presentable(
            title,
            &Vec::from_iter(command.split(' ').map(str::to_owned)),
        )
    };
    assert_eq!(
        shown("db: ann --password x", "db -D data").unwrap(),
        "db: ann --password ***"
    );
    assert_eq!(shown("web: master web --key=abc", "web --key=***"), None);
    assert_eq!(
        shown("web: worker", "web --key=***").unwrap(),
        "web: worker"
    );
    assert_eq!(shown("./game", "./game"), None);
}
