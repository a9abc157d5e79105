//! A small game without a screen, really profiled through the SDK.
//!
//! It has faults for the visitor to find: a leak that a static holds, a lost cycle, churn on every frame, a list that
//! keeps growing by realloc, a hitch that computes and one that waits for a lock. Its
//! texture cache and script heap only look like leaks.
//!
//! It is a package of its own so that it alone is built with debug info.

mod assets;
mod missiles;
mod navigation;
mod physics;
mod render;
mod replay;
mod saves;
mod scripts;
mod sources;
mod world;

pub use sources::source_of;

use std::{
    cell::Cell,
    mem::ManuallyDrop,
    thread,
    time::{Duration, Instant},
};

const FRAME_TIME: Duration = Duration::from_micros(16_667);

thread_local! {
    static ENDED_GAME: Cell<Option<ManuallyDrop<Game>>> = const { Cell::new(None) };
}

struct Game {
    world: world::World,
    physics: physics::Workers,
    navigation: navigation::Navigation,
    scripts: scripts::Scripts,
    assets: assets::Streamer,
    autosave: saves::Autosave,
    launcher: missiles::Launcher,
    frame: u64,
}

/// Plays for as long as `keep_playing` says so. A generic function would be compiled by its caller, without debug info.
#[inline(never)]
pub fn play(keep_playing: &dyn Fn() -> bool) {
    let _profiler = heapline::Profiler::builder().app("asteroids").start();
    let mut game = Game::load();
    while keep_playing() {
        let began = Instant::now();
        game.update();
        render::draw(&game.world);
        wait_for_vsync(began + FRAME_TIME);
        heapline::frame();
    }
    // Like most games, it quits without tidying up, so the run ends with the heap that it was playing with.
    ENDED_GAME.set(Some(ManuallyDrop::new(game)));
}

impl Game {
    #[inline(never)]
    fn load() -> Self {
        heapline::zone!("load");
        Self {
            world: world::World::generate(),
            physics: physics::Workers::spawn(2),
            navigation: navigation::Navigation::new(),
            scripts: scripts::Scripts::new(),
            assets: assets::Streamer::spawn(),
            autosave: saves::Autosave::spawn(),
            launcher: missiles::Launcher::default(),
            frame: 0,
        }
    }

    #[inline(never)]
    fn update(&mut self) {
        heapline::zone!("update");
        self.frame += 1;
        self.physics.step(&mut self.world);
        for wreck in self.world.resolve_hits() {
            if let Ok(mut replay) = replay::KILL_CAM.lock() {
                replay.record_explosion(&wreck);
            }
        }
        self.launcher.update(self.frame);
        self.navigation.steer(&mut self.world, self.frame);
        self.scripts.run(&mut self.world.dice);
        self.assets.stream(&mut self.world.dice, self.frame);
        self.autosave.update(self.frame);
        heapline::gauge!("asteroids", self.world.asteroids.len());
    }
}

fn wait_for_vsync(deadline: Instant) {
    heapline::zone!("wait for vsync", colour = 0x94a3b8);
    thread::sleep(deadline.saturating_duration_since(Instant::now()));
}
