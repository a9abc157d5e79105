//! The asteroid field.

use fastrand::Rng;

/// The field is a square of this side, whose edges wrap.
pub const SIDE: f32 = 1000.0;
const ASTEROIDS: usize = 400;

#[derive(Clone, Copy)]
pub struct Body {
    pub position: [f32; 2],
    pub velocity: [f32; 2],
}

pub struct Asteroid {
    pub body: Body,
    pub outline: Vec<[f32; 2]>,
}

pub struct World {
    pub dice: Rng,
    pub asteroids: Vec<Asteroid>,
    pub stars: Vec<[f32; 3]>,
}

impl World {
    #[inline(never)]
    pub fn generate() -> Self {
        heapline::tag!("world");
        // Every visitor sees the same game.
        let mut dice = Rng::with_seed(7);
        let stars = scatter_stars(&mut dice);
        let asteroids = (0..ASTEROIDS).map(|_| spawn_asteroid(&mut dice)).collect();
        Self {
            dice,
            asteroids,
            stars,
        }
    }

    /// Replaces the asteroids that were shot, and returns them.
    #[inline(never)]
    pub fn resolve_hits(&mut self) -> Vec<Asteroid> {
        heapline::zone!("resolve hits");
        heapline::tag!("world");
        let hits = self.dice.usize(..3);
        heapline::counter!("hits", hits);
        let shoot = |_| {
            let target = self.dice.usize(..self.asteroids.len());
            std::mem::replace(&mut self.asteroids[target], spawn_asteroid(&mut self.dice))
        };
        (0..hits).map(shoot).collect()
    }
}

#[inline(never)]
fn scatter_stars(dice: &mut Rng) -> Vec<[f32; 3]> {
    (0..100_000)
        .map(|_| [dice.f32() * SIDE, dice.f32() * SIDE, dice.f32()])
        .collect()
}

#[inline(never)]
fn spawn_asteroid(dice: &mut Rng) -> Asteroid {
    let body = Body {
        position: [dice.f32() * SIDE, dice.f32() * SIDE],
        velocity: [dice.f32() * 2.0 - 1.0, dice.f32() * 2.0 - 1.0],
    };
    let outline = (0..dice.usize(64..256))
        .map(|_| [dice.f32() * 8.0, dice.f32() * 8.0])
        .collect();
    Asteroid { body, outline }
}
