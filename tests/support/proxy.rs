//! A loopback proxy between a program and a server, which can refuse, stall and cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Without one, connections are closed at once.
    upstream: Option<String>,
    is_stalled: bool,
    /// Cut the connection in the middle of the next read of at least this many bytes.
    cut_read_of: Option<usize>,
    connections: usize,
}

impl Proxy {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("ws://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = proxy.state.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| accept(client, &state))
        });
        proxy
    }

    pub fn lead_to(&self, address: &str) {
        self.state.lock().unwrap().upstream = Some(address.into());
    }

    /// Stops reading from the program, or goes on.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.state.lock().unwrap().is_stalled = is_stalled;
    }

    pub fn cut_next_message_of(&self, bytes: usize) {
        self.state.lock().unwrap().cut_read_of = Some(bytes);
    }

    /// How many have reached the server.
    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }
}

fn accept(client: TcpStream, state: &Arc<Mutex<State>>) {
    let upstream = state.lock().unwrap().upstream.clone();
    let Some(server) = upstream.and_then(|address| TcpStream::connect(address).ok()) else {
        return;
    };
    state.lock().unwrap().connections += 1;
    let (mut from_server, mut to_client, state) = (
        server.try_clone().unwrap(),
        client.try_clone().unwrap(),
        state.clone(),
    );
    thread::spawn(move || {
        let _ = std::io::copy(&mut from_server, &mut to_client);
        let _ = to_client.shutdown(Shutdown::Both);
    });
    thread::spawn(move || {
        let _ = forward(&client, &server, &state);
        let _ = (
            client.shutdown(Shutdown::Both),
            server.shutdown(Shutdown::Both),
        );
    });
}

fn forward(
    mut client: &TcpStream,
    mut server: &TcpStream,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    let mut buffer = [0; 16 << 10];
    loop {
        let length = client.read(&mut buffer)?;
        while state.lock().unwrap().is_stalled {
            thread::sleep(Duration::from_millis(5));
        }
        if length == 0
            || state
                .lock()
                .unwrap()
                .cut_read_of
                .take_if(|least| length >= *least)
                .is_some()
        {
            return server.write_all(&buffer[..length / 2]);
        }
        server.write_all(&buffer[..length])?;
    }
}
