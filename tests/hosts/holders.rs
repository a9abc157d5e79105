//! Rust's ways to keep a block, and to lose one. All that a function `lose_…` leaves is lost, and nothing else is.

use crate::{Scenario, block};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    hint::black_box,
    io::stdin,
    pin::Pin,
    rc::Rc,
    sync::{Arc, Mutex},
    task::{Context, Waker},
};

pub const UNSTARTED: &[Scenario] = &[("holders", holders)];

static TEXTURES: Mutex<Option<HashMap<u32, Arc<Vec<u8>>>>> = Mutex::new(None);

thread_local! {
    static GLYPHS: RefCell<BTreeMap<u32, Vec<u8>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Says that it is ready, and ends with its input.
fn holders() {
    let mut older = Vec::with_capacity(10);
    let profiler = heapline::start();
    let mut task = None;
    std::thread::scope(|scope| {
        let work = || {
            keep_behind_older(&mut older);
            fill_textures();
            task = Some(suspend());
            lose_cycle();
            lose_forgotten();
        };
        scope.spawn(work).join().unwrap();
    });
    fill_glyphs();
    println!("ready");
    stdin().lines().for_each(drop);
    drop(profiler);
    black_box((older, task));
}

#[inline(never)]
fn keep_behind_older(older: &mut Vec<Vec<u8>>) {
    older.extend([block(300), block(300), block(300)]);
}

#[inline(never)]
fn fill_textures() {
    let mut textures = TEXTURES.lock().unwrap();
    for key in 0..100 {
        textures.get_or_insert_default().insert(key, decode_png());
    }
}

#[inline(never)]
fn decode_png() -> Arc<Vec<u8>> {
    Arc::new(block(5000))
}

#[inline(never)]
fn fill_glyphs() {
    GLYPHS.with_borrow_mut(|glyphs| glyphs.extend((0..100).map(|key| (key, block(70)))));
}

#[inline(never)]
fn suspend() -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let mut task = Box::pin(async {
        let kept = block(4321);
        std::future::pending::<()>().await;
        drop(kept);
    });
    assert!(
        task.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    task
}

#[inline(never)]
fn lose_cycle() {
    struct Widget(RefCell<Option<Rc<Widget>>>, #[allow(dead_code)] Vec<u8>);
    let child = Rc::new(Widget(RefCell::new(None), block(1000)));
    let parent = Rc::new(Widget(RefCell::new(Some(child.clone())), block(1000)));
    child.0.replace(Some(black_box(parent)));
}

#[inline(never)]
fn lose_forgotten() {
    std::mem::forget(black_box(Vec::from_iter((0..50).map(|_| block(200)))));
}
