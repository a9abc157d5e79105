//! A `bevy_ecs` game loop, profiled through `tracing`. Group the sites by zone to see which system holds what.
//!
//! ```sh
//! heapline run -- cargo run --release
//! ```

use bevy_ecs::prelude::*;
use std::time::{Duration, Instant};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

const FRAME: Duration = Duration::from_micros(16_667);

#[derive(Component)]
struct Spark {
    position: [f32; 2],
    velocity: [f32; 2],
}

#[derive(Component, Default)]
struct Trail(Vec<[f32; 2]>);

/// The bug to find: nobody ever empties this.
#[derive(Resource, Default)]
struct Scorches(Vec<Vec<[f32; 2]>>);

fn launch(mut commands: Commands, mut angle: Local<f32>) {
    for _ in 0..20 {
        *angle += 2.4;
        let velocity = [angle.cos(), 4.0 + angle.sin()];
        commands.spawn((
            Spark {
                position: [0.0; 2],
                velocity,
            },
            Trail::default(),
        ));
    }
}

fn fly(mut sparks: Query<(&mut Spark, &mut Trail)>) {
    sparks.par_iter_mut().for_each(|(mut spark, mut trail)| {
        spark.velocity[1] -= 0.1;
        spark.position = [0, 1].map(|axis| spark.position[axis] + spark.velocity[axis]);
        trail.0.push(spark.position);
    });
}

fn land(
    mut commands: Commands,
    sparks: Query<(Entity, &Spark, &Trail)>,
    mut scorches: ResMut<Scorches>,
) {
    for (entity, _, trail) in sparks
        .iter()
        .filter(|(_, spark, _)| spark.position[1] < 0.0)
    {
        scorches
            .0
            .push(trail.0.iter().rev().take(16).copied().collect());
        commands.entity(entity).despawn();
    }
}

fn count(sparks: Query<&Spark>) {
    heapline::gauge!("sparks", sparks.count());
}

fn main() {
    let _profiler = heapline::start();
    tracing_subscriber::registry()
        .with(heapline::TracingLayer::new())
        .init();
    let mut world = World::new();
    world.init_resource::<Scorches>();
    let mut schedule = Schedule::default();
    schedule.add_systems((launch, (fly, land).chain(), count));
    loop {
        let began = Instant::now();
        schedule.run(&mut world);
        world.clear_trackers();
        std::thread::sleep(FRAME.saturating_sub(began.elapsed()));
        // Bevy's renderer sends this event by itself.
        tracing::info!(tracy.frame_mark = true);
    }
}
