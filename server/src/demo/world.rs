//! The asteroid field.

/// The field is a square of this side, whose edges wrap.
pub const SIDE: f32 = 1000.0;
const ASTEROIDS: usize = 400;

/// A seeded source of chance, so that every visitor sees the same game.
pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    fn up_to(&mut self, limit: f32) -> f32 {
        self.below(1 << 16) as f32 / 65_536.0 * limit
    }
}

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
    pub dice: Dice,
    pub asteroids: Vec<Asteroid>,
    pub stars: Vec<[f32; 3]>,
}

impl World {
    #[inline(never)]
    pub fn generate() -> Self {
        heapline::tag!("world");
        let mut dice = Dice(7);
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
        let hits = self.dice.below(3);
        heapline::counter!("hits", hits);
        let shoot = |_| {
            let target = self.dice.below(self.asteroids.len());
            std::mem::replace(&mut self.asteroids[target], spawn_asteroid(&mut self.dice))
        };
        (0..hits).map(shoot).collect()
    }
}

#[inline(never)]
fn scatter_stars(dice: &mut Dice) -> Vec<[f32; 3]> {
    (0..100_000)
        .map(|_| [dice.up_to(SIDE), dice.up_to(SIDE), dice.up_to(1.0)])
        .collect()
}

#[inline(never)]
fn spawn_asteroid(dice: &mut Dice) -> Asteroid {
    let body = Body {
        position: [dice.up_to(SIDE), dice.up_to(SIDE)],
        velocity: [dice.up_to(2.0) - 1.0, dice.up_to(2.0) - 1.0],
    };
    let outline = (0..64 + dice.below(192))
        .map(|_| [dice.up_to(8.0), dice.up_to(8.0)])
        .collect();
    Asteroid { body, outline }
}
