//! Viewers that ask what the dashboard's first page asks.

use crate::capture::Capture;
use heapline_proto::v1::{
    FlameQuery, OverviewQuery, RunsQuery, SitesQuery, TimelineQuery, View, ViewUpdate,
    ViewerMessage, answer, view::Query, viewer_message::Kind,
};
use heapline_tests::deployment::Socket;
use prost::Message as _;
use std::{
    thread,
    time::{Duration, Instant},
};
use tokio_tungstenite::tungstenite::Message;

const VIEWS: u32 = 5;

/// The dashboard asks for a view's next update no sooner than this.
const SCREEN_INTERVAL: Duration = Duration::from_millis(100);

fn send(socket: &mut Socket, id: u32, kind: Kind) -> bool {
    socket
        .send(Message::binary(
            ViewerMessage {
                id,
                kind: Some(kind),
            }
            .encode_to_vec(),
        ))
        .is_ok()
}

fn subscribe(socket: &mut Socket, copy: usize) {
    let queries: [Query; VIEWS as usize] = [
        Query::Overview(OverviewQuery::default()),
        Query::Runs(RunsQuery::default()),
        Query::Timeline(TimelineQuery { points: 1000 }),
        Query::Sites(SitesQuery::default()),
        Query::Flame(FlameQuery::default()),
    ];
    for (id, query) in (0..).zip(queries) {
        assert!(send(
            socket,
            id,
            Kind::Subscribe(View {
                run: format!("{copy:032x}"),
                scope: None,
                query: Some(query)
            })
        ));
    }
}

/// Returns, for each snapshot of the copy, the time from when it was due to be sent until an update showed it.
pub fn watch(mut socket: Socket, capture: &Capture, copy: usize, start: Instant) -> Vec<Duration> {
    subscribe(&mut socket, copy);
    let (mut lags, mut answered, mut asked) = (Vec::new(), Vec::new(), Instant::now());
    socket
        .get_ref()
        .set_read_timeout(Some(SCREEN_INTERVAL / 4))
        .unwrap();
    let give_up = start + capture.messages.last().unwrap().0 + Duration::from_secs(60);
    while lags.len() < capture.snapshots.len() {
        assert!(
            Instant::now() < give_up,
            "a viewer never saw the end of its run"
        );
        if let Ok(Message::Binary(bytes)) = socket.read() {
            let update = ViewUpdate::decode(bytes).unwrap();
            answered.push(update.id);
            if let Some(answer::Kind::Overview(overview)) =
                update.answer.and_then(|answer| answer.kind)
            {
                let shown_ns = overview.run.unwrap().duration_ns;
                let shown = capture.snapshots[lags.len()..]
                    .iter()
                    .take_while(|&&(end_ns, _)| end_ns <= shown_ns);
                lags.extend(shown.map(|&(_, due)| (start + due).elapsed()));
            }
        }
        if asked.elapsed() >= SCREEN_INTERVAL {
            answered
                .drain(..)
                .for_each(|id| assert!(send(&mut socket, id, Kind::Next(true))));
            asked = Instant::now();
        }
    }
    lags
}

/// Keeps asking for more and reads none of it.
pub fn stall(mut socket: Socket, copy: usize, until: Instant) {
    subscribe(&mut socket, copy);
    socket
        .get_ref()
        .set_write_timeout(Some(SCREEN_INTERVAL))
        .unwrap();
    while Instant::now() < until {
        (0..VIEWS).for_each(|id| _ = send(&mut socket, id, Kind::Next(true)));
        thread::sleep(SCREEN_INTERVAL / 10);
    }
}
