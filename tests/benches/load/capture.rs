//! Records what the demo's game sends, and when.

use heapline_proto::{
    HEAP_POOL,
    v1::{Batch, PoolTotals, record::Kind},
    wire,
};
use heapline_tests::process::{Running, heapline};
use prost::Message as _;
use std::{
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};
use tokio_tungstenite::tungstenite::{self, Bytes};

#[derive(Default)]
pub struct Capture {
    /// The first message, which introduces the run.
    opening: Batch,
    /// The others, each with its time since the first.
    pub messages: Vec<(Duration, Bytes)>,
    /// Each snapshot's end on the run's own clock, and the time of its message.
    pub snapshots: Vec<(u64, Duration)>,
    pub totals: PoolTotals,
}

impl Capture {
    pub fn of_demo(length: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("ws://{}", listener.local_addr().unwrap());
        let game = Running::spawn(heapline().arg("demo-game").env("HEAPLINE_URL", url));
        let ending = thread::spawn(move || {
            thread::sleep(length);
            game.finish()
        });
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        let opening = wire::unpack(&socket.read().unwrap().into_data()).unwrap();
        let (mut capture, start) = (
            Self {
                opening,
                ..Self::default()
            },
            Instant::now(),
        );
        while !capture.add(socket.read().unwrap().into_data(), start.elapsed()) {}
        socket.close(None).unwrap();
        ending.join().unwrap();
        capture
    }

    /// Returns whether it was the last.
    fn add(&mut self, message: Bytes, time: Duration) -> bool {
        let records = wire::unpack(&message).unwrap().records;
        self.messages.push((time, message));
        for record in &records {
            let Some(Kind::Snapshot(snapshot)) = &record.kind else {
                continue;
            };
            self.snapshots.push((snapshot.end_ns, time));
            let mut totals = snapshot.pools.iter().filter_map(|pool| pool.totals);
            self.totals = totals
                .find(|totals| totals.pool == HEAP_POOL)
                .unwrap_or(self.totals);
        }
        records
            .iter()
            .any(|record| matches!(record.kind, Some(Kind::End(_))))
    }

    /// The first message of a copy, whose id is its number.
    pub fn opening(&self, copy: usize) -> Vec<u8> {
        let mut batch = self.opening.clone();
        let Some(Kind::Run(run)) = &mut batch.records[0].kind else {
            panic!("the stream opens with no run")
        };
        run.id = (copy as u128).to_be_bytes().into();
        wire::pack(&batch.encode_to_vec())
    }
}
