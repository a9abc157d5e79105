//! Steers the ship between the asteroids. This is the hitch: each new wave rebuilds the whole flow field at once.

use super::world::{SIDE, World};
use std::time::{Duration, Instant};

const CELLS: usize = 96;
const FRAMES_PER_WAVE: u64 = 360;
const FIRST_WAVE: u64 = 150;
/// Far more than a frame can spare.
const REBUILD_BUDGET: Duration = Duration::from_millis(70);

pub struct Navigation {
    danger: Vec<Vec<f32>>,
}

impl Navigation {
    #[inline(never)]
    pub fn new() -> Self {
        heapline::tag!("navigation");
        Self {
            danger: vec![vec![0.0; CELLS]; CELLS],
        }
    }

    #[inline(never)]
    pub fn steer(&mut self, world: &mut World, frame: u64) {
        heapline::zone!("navigation", colour = 0xf59e0b);
        if frame % FRAMES_PER_WAVE == FIRST_WAVE {
            heapline::event!("wave {} begins", frame / FRAMES_PER_WAVE + 1);
            self.rebuild_flow_field(world);
        }
        let [x, y] = cell_of(world.asteroids[0].body.position);
        world.asteroids[0].body.velocity[0] -= self.danger[y][x] * 0.01;
    }

    #[inline(never)]
    fn rebuild_flow_field(&mut self, world: &World) {
        heapline::zone!("rebuild flow field", colour = 0xef4444);
        heapline::tag!("navigation");
        let began = Instant::now();
        let mut passes = Vec::new();
        for [x, y] in world
            .asteroids
            .iter()
            .map(|asteroid| cell_of(asteroid.body.position))
        {
            self.danger[y][x] = 1.0;
        }
        while began.elapsed() < REBUILD_BUDGET {
            let smoothed = diffuse(&self.danger);
            passes.push(std::mem::replace(&mut self.danger, smoothed));
            passes.truncate(100);
        }
        heapline::counter!("flow field passes kept", passes.len());
    }
}

fn cell_of(position: [f32; 2]) -> [usize; 2] {
    position.map(|along| (along / SIDE * CELLS as f32) as usize % CELLS)
}

#[inline(never)]
fn diffuse(field: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let around = |x: usize, y: usize| {
        [(1, 0), (0, 1), (CELLS - 1, 0), (0, CELLS - 1)]
            .map(|(dx, dy)| field[(y + dy) % CELLS][(x + dx) % CELLS])
    };
    (0..CELLS)
        .map(|y| {
            (0..CELLS)
                .map(|x| around(x, y).iter().sum::<f32>() / 4.0)
                .collect()
        })
        .collect()
}
