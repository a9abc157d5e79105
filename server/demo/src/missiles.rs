//! Homing missiles. This is the lost cycle: a missile and its seeker each count the other as a reference.

use fastrand::Rng;
use std::cell::RefCell;
use std::rc::Rc;

const FRAMES_BETWEEN_LAUNCHES: u64 = 20;
const TRAIL_POINTS: usize = 64;

struct Missile {
    trail: Vec<[f32; 2]>,
    seeker: RefCell<Option<Rc<Seeker>>>,
}

struct Seeker {
    /// A `Weak` here would end the leak.
    missile: Rc<Missile>,
}

#[derive(Default)]
pub struct Launcher {
    flying: Option<Rc<Seeker>>,
}

impl Launcher {
    /// Launches now and then, and lets go of the missile before.
    #[inline(never)]
    pub fn update(&mut self, frame: u64) {
        if frame.is_multiple_of(FRAMES_BETWEEN_LAUNCHES) {
            self.flying = Some(Seeker::mount(Missile::launch(frame)));
        }
        let trail = self.flying.as_ref().map(|seeker| &seeker.missile.trail);
        std::hint::black_box(trail);
    }
}

impl Missile {
    #[inline(never)]
    fn launch(seed: u64) -> Rc<Self> {
        let mut dice = Rng::with_seed(seed);
        Rc::new(Self {
            trail: (0..TRAIL_POINTS).map(|_| [dice.f32(); 2]).collect(),
            seeker: RefCell::new(None),
        })
    }
}

impl Seeker {
    #[inline(never)]
    fn mount(missile: Rc<Missile>) -> Rc<Self> {
        let seeker = Rc::new(Self { missile });
        seeker.missile.seeker.replace(Some(Rc::clone(&seeker)));
        seeker
    }
}
