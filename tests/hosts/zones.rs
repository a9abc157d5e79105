//! Zones, counters and spans with known counts.

use crate::{Scenario, argument, block, leak};
use std::{
    future::Future,
    pin::pin,
    sync::Barrier,
    task::{Context, Poll, Waker},
    thread,
    time::{Duration, Instant},
};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

pub const SCENARIOS: &[Scenario] = &[
    ("zones", zones),
    ("switched", switched),
    ("futures", futures),
    ("tracing", traced),
    ("open-zone", open_zone),
    ("logins", logins),
    ("named-spans", named_spans),
    ("carried", carried),
    ("batches", batches),
    ("backtrace", with_backtrace),
];

static GPU: heapline::Track = heapline::Track::new("GPU");

/// 20 frames, in each of which 4 threads run 50 jobs.
fn zones() {
    #[heapline::profile]
    fn job(number: usize) {
        heapline::counter!("jobs", 1);
        heapline::zone!(format_args!("kind {}", number % 2));
        block(10);
    }
    let barrier = Barrier::new(5);
    thread::scope(|scope| {
        for worker in 0..4 {
            let barrier = &barrier;
            scope.spawn(move || {
                heapline::set_thread_name(format_args!("worker {worker}"));
                for _ in 0..20 {
                    barrier.wait();
                    (0..50).for_each(job);
                    barrier.wait();
                }
            });
        }
        for frame in 0..20 {
            let began = Instant::now();
            {
                heapline::zone!("update", colour = 0x336699);
                barrier.wait();
                barrier.wait();
                heapline::zone!("sleep");
                thread::sleep(Duration::from_millis(5));
            }
            heapline::gauge!("frame number", frame);
            heapline::event!("frame {frame} is done, and this text is longer than one slot: é");
            GPU.span("draw", began, Instant::now());
            heapline::frame();
        }
    });
}

fn switched() {
    {
        heapline::zone!("outer");
        heapline::set_zones(false);
        heapline::zone!("unseen");
        heapline::set_zones(true);
        heapline::zone!("inner");
        leak(3);
        heapline::set_zones(false);
    }
    heapline::set_zones(true);
    heapline::zone!("after");
}

/// Two futures take turns on one thread, each holding a zone across its `await`.
fn futures() {
    let pause = || {
        let mut is_ready = false;
        std::future::poll_fn(move |_| {
            if std::mem::replace(&mut is_ready, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
    };
    let mut first = pin!(async {
        heapline::zone!("first");
        pause().await;
    });
    let mut second = pin!(async {
        heapline::zone!("second");
        pause().await;
    });
    for _ in 0..2 {
        let _ = first.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let _ = second
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()));
    }
    heapline::zone!("after");
}

/// One future is polled on three threads in turn, and leaks 1,000 bytes on each.
fn traced() {
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(heapline::TracingLayer::new()),
    )
    .unwrap();
    let request = std::future::poll_fn(|_| {
        leak(1000);
        Poll::<()>::Pending
    });
    let mut request = Box::pin(request.instrument(tracing::info_span!("request")));
    for _ in 0..3 {
        thread::scope(|scope| {
            drop(scope.spawn(|| {
                request
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()))
            }))
        });
        tracing::info_span!("system", name = "move_ships").in_scope(|| leak(7));
        tracing::info!(message = "finished frame", tracy.frame_mark = true);
    }
    std::mem::forget(request);
}

/// Stays inside a zone until its input is closed.
fn open_zone() {
    heapline::zone!("loading");
    leak(100);
    std::io::stdin().lines().for_each(drop);
}

/// Spans with a user's name, as `#[instrument]` makes them, beside one of Bevy's.
fn logins() {
    let _subscriber = tracing_subscriber::registry()
        .with(heapline::TracingLayer::new())
        .set_default();
    for user in (0..50).map(|number| format!("user{number}")) {
        tracing::info_span!("login", name = ?user).in_scope(|| ());
        tracing::info_span!("schedule", name = user).in_scope(|| ());
        tracing::info_span!("system", name = user, age = 7).in_scope(|| ());
        tracing::info_span!(target: "bevy_ecs::schedule", "schedule", name = "Update")
            .in_scope(|| ());
    }
}

/// Spans as the `profiling` crate, OpenTelemetry and Bevy make them, and three of Bevy's frames.
fn named_spans() {
    let layer = match argument().as_str() {
        "listed" => heapline::TracingLayer::new().with_fields(&["method", "path"]),
        _ => heapline::TracingLayer::new(),
    };
    let _subscriber = tracing_subscriber::registry().with(layer).set_default();
    for function in ["game::load", "game::save"] {
        tracing::info_span!("function_scope", "{function}").in_scope(|| ());
    }
    tracing::info_span!("tick").in_scope(|| ());
    tracing::info_span!("tick").in_scope(|| ());
    tracing::info_span!("http", otel.name = "GET /a", http.route = "/a").in_scope(|| ());
    tracing::info_span!("call", method = "PUT", path = "/b").in_scope(|| ());
    let late = tracing::info_span!("late", http.route = tracing::field::Empty);
    late.record("http.route", "/c").in_scope(|| ());
    for _ in 0..3 {
        let _update = tracing::info_span!(target: "bevy_app::sub_app", "update").entered();
        // A schedule's first run makes such a span, which keeps its parent open.
        std::mem::forget(tracing::info_span!("multithreaded executor"));
    }
}

/// Leaks 1, 20 and 300 bytes on other threads under its own tag and zone, and 4,000 without them.
fn carried() {
    let (once, each, future) = {
        heapline::tag!("import");
        heapline::zone!("batch");
        let future = heapline::carry_async(async { leak(300) });
        (
            heapline::carry(|| leak(1)),
            heapline::carry_each(leak),
            future,
        )
    };
    thread::scope(|scope| {
        scope.spawn(once);
        scope.spawn(|| each(10));
        scope.spawn(|| each(10));
        scope.spawn(|| {
            let _ = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
            leak(4000);
        });
    });
}

/// `CALLSxBLOCKS`: so many calls of one zone with so many blocks of 10 bytes each, beside much other work.
fn batches() {
    let numbers = argument();
    let (calls, blocks) = numbers.split_once('x').unwrap();
    for _ in 0..calls.parse().unwrap() {
        (0..1000).for_each(|_| drop(block(10)));
        heapline::zone!("parse");
        (0..blocks.parse().unwrap()).for_each(|_| drop(block(10)));
    }
}

fn with_backtrace() {
    drop(std::backtrace::Backtrace::force_capture().to_string());
    leak(1000);
}
