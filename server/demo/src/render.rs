//! Prepares what a GPU would draw. This is the churn: nothing is kept from one frame to the next.

use super::world::{Asteroid, SIDE, World};
use std::hint::black_box;

const STARS_DRAWN: usize = if cfg!(debug_assertions) {
    2000
} else {
    100_000
};

#[inline(never)]
pub fn draw(world: &World) {
    heapline::zone!("render", colour = 0x8b5cf6);
    heapline::tag!("render");
    let visible: Vec<&Asteroid> = world
        .asteroids
        .iter()
        .filter(|asteroid| asteroid.body.position[0] < SIDE / 3.0)
        .collect();
    black_box(twinkle_stars(&world.stars[..STARS_DRAWN]));
    black_box(build_draw_list(&visible));
    black_box(format_labels(&visible));
    heapline::counter!("draw calls", visible.len());
}

#[heapline::profile]
#[inline(never)]
fn twinkle_stars(stars: &[[f32; 3]]) -> f32 {
    stars
        .iter()
        .map(|[x, y, brightness]| (x + y).sin() * brightness)
        .sum()
}

#[inline(never)]
fn build_draw_list(visible: &[&Asteroid]) -> Vec<[f32; 2]> {
    heapline::zone!("build draw list", colour = 0xa78bfa);
    let mut vertices = Vec::new();
    for asteroid in visible {
        vertices.extend_from_slice(&asteroid.outline);
    }
    vertices
}

#[inline(never)]
fn format_labels(visible: &[&Asteroid]) -> usize {
    heapline::zone!("format labels", colour = 0xc4b5fd);
    let label = |asteroid: &&Asteroid| {
        format!(
            "asteroid at {:.0}, {:.0}",
            asteroid.body.position[0], asteroid.body.position[1]
        )
    };
    visible
        .iter()
        .map(|asteroid| black_box(label(asteroid)).len())
        .sum()
}
