//! The kill cam. This is the held leak: it shows the last few explosions, but keeps them all.

use super::world::Asteroid;
use std::sync::Mutex;

const PARTICLES: usize = 96;

pub static KILL_CAM: Mutex<Replay> = Mutex::new(Replay {
    explosions: Vec::new(),
});

pub struct Replay {
    explosions: Vec<Box<[[f32; 4]]>>,
}

impl Replay {
    #[inline(never)]
    pub fn record_explosion(&mut self, wreck: &Asteroid) {
        heapline::tag!("replay");
        let [x, y] = wreck.body.position;
        let mut particles = vec![[0.0; 4]; PARTICLES].into_boxed_slice();
        for (particle, [dx, dy]) in particles.iter_mut().zip(&wreck.outline) {
            *particle = [x, y, *dx, *dy];
        }
        self.explosions.push(particles);
    }
}
