//! Saves the game in the background. This is the hitch that is spent waiting: the saver keeps the assets locked while it
//! writes, and every frame looks one up.

use std::{
    io::{self, PipeWriter, Read, Write},
    sync::{
        Mutex,
        mpsc::{SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

const FRAMES_PER_SAVE: u64 = 360;
const FIRST_SAVE: u64 = 270;
const SECTOR_BYTES: usize = 16 << 10;
const SECTORS: usize = 24;
const SECTOR_TIME: Duration = Duration::from_millis(4);

static ASSETS: Mutex<[u8; SECTOR_BYTES]> = Mutex::new([0; _]);

pub struct Autosave(SyncSender<()>);

impl Autosave {
    pub fn spawn() -> Self {
        let (requests, inbox) = sync_channel(1);
        let work = move || {
            let mut file = open_memory_card()?;
            inbox.iter().try_for_each(|()| flush_save_file(&mut file))
        };
        // Without the thread, the game is merely never saved.
        let _ = thread::Builder::new().name("autosave".into()).spawn(work);
        Self(requests)
    }

    #[inline(never)]
    pub fn update(&self, frame: u64) {
        heapline::zone!("look up assets", colour = 0x8b5cf6);
        lookup_asset(frame as usize);
        if frame % FRAMES_PER_SAVE == FIRST_SAVE {
            let _ = self.0.try_send(());
        }
    }
}

#[inline(never)]
fn lookup_asset(number: usize) {
    if let Ok(mut uses) = ASSETS.lock() {
        uses[number % SECTOR_BYTES] = uses[number % SECTOR_BYTES].wrapping_add(1);
    }
}

#[inline(never)]
fn flush_save_file(file: &mut PipeWriter) -> io::Result<()> {
    let Ok(assets) = ASSETS.lock() else {
        return Ok(());
    };
    (0..SECTORS).try_for_each(|_| file.write_all(&*assets))
}

/// A slow device that forgets everything, so that the game leaves the visitor's disk alone.
fn open_memory_card() -> io::Result<PipeWriter> {
    let (mut card, file) = io::pipe()?;
    thread::Builder::new()
        .name("memory card".into())
        .spawn(move || {
            while card.read_exact(&mut [0; SECTOR_BYTES]).is_ok() {
                thread::sleep(SECTOR_TIME);
            }
        })?;
    Ok(file)
}
