//! Plays the server to a real program, in such a way that it sends every kind of record.

use heapline_proto::{
    v1::{Command, NameRequest, ScanCommand, command, record::Kind},
    wire,
};
use heapline_tests::process::{Running, host};
use prost::Message;
use std::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::{self, WebSocket};

#[derive(Default)]
struct Capture {
    dump: Vec<u8>,
    locations: u32,
}

/// The messages of two connections, framed as in a dump. `heap` is a value of `HEAPLINE_HEAP`.
pub fn everything(heap: &str) -> Vec<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    let settings = [
        ("HEAPLINE_HEAP", heap),
        ("HEAPLINE_APP_VERSION", "1.2.3"),
        ("HEAPLINE_LABELS", "region=north"),
    ];
    let mut program = Running::spawn(host("everything").env("HEAPLINE_URL", url).envs(settings));
    let accept = || tungstenite::accept(listener.accept().unwrap().0).unwrap();
    let mut capture = Capture {
        dump: wire::DUMP_MAGIC.to_vec(),
        ..Capture::default()
    };

    let mut socket = accept();
    program.ask("");
    capture.read_until(
        &mut socket,
        |record| matches!(record, Kind::Snapshot(snapshot) if snapshot.frame == 10),
    );
    drop(socket);

    let mut socket = accept();
    capture.read_until(
        &mut socket,
        |record| matches!(record, Kind::LiveBlocks(share) if share.last),
    );
    program.ask("");
    send(&mut socket, command::Kind::Scan(ScanCommand::default()));
    capture.read_until(&mut socket, |record| matches!(record, Kind::Scan(_)));
    let ending = std::thread::spawn(|| program.finish());
    capture.read_until(&mut socket, |record| matches!(record, Kind::End(_)));
    let request = command::Kind::NameLocations(NameRequest {
        locations: (1..=capture.locations).collect(),
    });
    send(&mut socket, request);
    capture.read_until(&mut socket, |record| matches!(record, Kind::Symbols(_)));
    socket.close(None).unwrap();
    assert!(ending.join().unwrap().0.success());
    capture.dump
}

fn send(socket: &mut WebSocket<TcpStream>, kind: command::Kind) {
    let command = Command { kind: Some(kind) };
    socket.send(command.encode_to_vec().into()).unwrap();
}

impl Capture {
    fn read_until(&mut self, socket: &mut WebSocket<TcpStream>, is_last: impl Fn(&Kind) -> bool) {
        loop {
            let mut batch = wire::unpack(&socket.read().unwrap().into_data()).unwrap();
            let mut is_done = false;
            for record in batch
                .records
                .iter_mut()
                .filter_map(|record| record.kind.as_mut())
            {
                is_done |= is_last(record);
                forget_this_machine(record);
                if let Kind::Tables(tables) = record {
                    let added = tables
                        .locations
                        .as_ref()
                        .map_or(0, |locations| locations.address.len());
                    self.locations = self.locations.max(tables.first_location + added as u32 - 1);
                }
            }
            let message = wire::pack(&batch.encode_to_vec());
            self.dump.extend(
                (message.len() as u32)
                    .to_le_bytes()
                    .into_iter()
                    .chain(message),
            );
            if is_done {
                return;
            }
        }
    }
}

/// Keeps only the last part of each path, so that no machine has the files.
fn forget_this_machine(record: &mut Kind) {
    let shorten = |path: &mut String| {
        *path = format!("/fixture/{}", path.rsplit('/').next().unwrap_or_default())
    };
    match record {
        Kind::Run(run) => {
            run.host = "fixture".into();
            shorten(&mut run.command[0]);
        }
        Kind::Tables(tables) => {
            for module in &mut tables.modules {
                shorten(&mut module.path);
                // Or a debug file for the C library could be found by it.
                module.build_id.reverse();
            }
            let names = tables.names.iter_mut();
            names.filter(|name| name.starts_with('/')).for_each(shorten);
        }
        Kind::Scan(scan) => {
            let files = scan.roots.iter_mut().map(|root| &mut root.file);
            files.filter(|file| !file.is_empty()).for_each(shorten);
        }
        Kind::Symbols(symbols) => {
            let frames = symbols
                .symbols
                .iter_mut()
                .flat_map(|symbol| &mut symbol.frames);
            frames
                .filter(|frame| !frame.file.is_empty())
                .for_each(|frame| shorten(&mut frame.file));
        }
        _ => {}
    }
}
