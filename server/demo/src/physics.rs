//! Gravity between the asteroids, shared out among worker threads.

use super::world::{Body, SIDE, World};
use std::{
    ops::Range,
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
};

/// An unoptimised build cannot afford the pull of every other body.
const ATTRACTOR_STRIDE: usize = if cfg!(debug_assertions) { 40 } else { 1 };

type Job = (Arc<[Body]>, Range<usize>);

pub struct Workers(Vec<(SyncSender<Job>, Receiver<Vec<Body>>)>);

impl Workers {
    pub fn spawn(count: usize) -> Self {
        let spawn = |number| {
            let ((jobs, inbox), (outbox, results)) = (sync_channel::<Job>(1), sync_channel(1));
            let work = move || {
                inbox
                    .iter()
                    .try_for_each(|(bodies, share)| outbox.send(integrate(&bodies, share)))
            };
            thread::Builder::new()
                .name(format!("physics {number}"))
                .spawn(work)
                .ok()
                .map(|_| (jobs, results))
        };
        Self((1..=count).filter_map(spawn).collect())
    }

    #[inline(never)]
    pub fn step(&self, world: &mut World) {
        heapline::zone!("physics", colour = 0x0ea5e9);
        let bodies: Arc<[Body]> = world
            .asteroids
            .iter()
            .map(|asteroid| asteroid.body)
            .collect();
        for (worker, (jobs, _)) in self.0.iter().enumerate() {
            let edge = |worker: usize| bodies.len() * worker / self.0.len();
            let _ = jobs.send((bodies.clone(), edge(worker)..edge(worker + 1)));
        }
        let moved = self
            .0
            .iter()
            .flat_map(|(_, results)| results.recv().unwrap_or_default());
        for (asteroid, body) in world.asteroids.iter_mut().zip(moved) {
            asteroid.body = body;
        }
    }
}

#[inline(never)]
fn integrate(bodies: &[Body], share: Range<usize>) -> Vec<Body> {
    heapline::zone!("integrate", colour = 0x38bdf8);
    heapline::counter!("bodies moved", share.len());
    let advance = |body: &Body| {
        let pull = gravity(body, bodies);
        let velocity = [0, 1].map(|axis| (body.velocity[axis] + pull[axis]).clamp(-2.0, 2.0));
        Body {
            position: [0, 1].map(|axis| (body.position[axis] + velocity[axis]).rem_euclid(SIDE)),
            velocity,
        }
    };
    bodies[share].iter().map(advance).collect()
}

#[inline(never)]
fn gravity(body: &Body, bodies: &[Body]) -> [f32; 2] {
    bodies
        .iter()
        .step_by(ATTRACTOR_STRIDE)
        .fold([0.0; 2], |[x, y], other| {
            let (dx, dy) = (
                other.position[0] - body.position[0],
                other.position[1] - body.position[1],
            );
            let strength = (dx * dx + dy * dy + 25.0).powf(-1.5);
            [x + dx * strength, y + dy * strength]
        })
}
