//! A Rust program that does not link the SDK.

#[inline(never)]
fn hold(blocks: usize) {
    std::hint::black_box((0..blocks).map(Box::new).collect::<Vec<_>>());
}

fn main() {
    hold(1000);
}
