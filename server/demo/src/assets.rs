//! Streams textures on a thread of its own, into a cache that fills up and then stays level.

use fastrand::Rng;
use heapline::{Pool, Track};
use std::{
    collections::VecDeque,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::Instant,
};

static VRAM: Pool = Pool::new("VRAM");
/// From asking for a texture until the game has it, which spans threads and frames.
static REQUESTS: Track = Track::new("texture requests");

const CACHED_TEXTURES: usize = 12;
const TEXTURE_BYTES: usize = 256 << 10;

struct Texture {
    number: usize,
    asked: Instant,
    pixels: Vec<u8>,
}

pub struct Streamer {
    requests: SyncSender<(usize, Instant)>,
    loaded: Receiver<Texture>,
    cache: VecDeque<Texture>,
}

impl Streamer {
    pub fn spawn() -> Self {
        let ((requests, inbox), (outbox, loaded)) = (sync_channel(4), sync_channel(4));
        let work = move || {
            inbox.iter().try_for_each(|(number, asked)| {
                outbox.send(Texture {
                    number,
                    asked,
                    pixels: decode_texture(number),
                })
            })
        };
        // Without the thread, the game merely has no textures.
        let _ = thread::Builder::new()
            .name("asset loader".into())
            .spawn(work);
        Self {
            requests,
            loaded,
            cache: VecDeque::with_capacity(CACHED_TEXTURES + 1),
        }
    }

    #[inline(never)]
    pub fn stream(&mut self, dice: &mut Rng, frame: u64) {
        heapline::zone!("stream assets", colour = 0xec4899);
        if self.cache.len() < CACHED_TEXTURES || frame.is_multiple_of(45) {
            let _ = self.requests.try_send((dice.usize(..8), Instant::now()));
        }
        for texture in self.loaded.try_iter() {
            REQUESTS.span(
                format_args!("texture {}", texture.number),
                texture.asked,
                Instant::now(),
            );
            VRAM.alloc_typed(
                texture.vram_address(),
                texture.pixels.len() as u64 * 4 / 3,
                "Texture",
            );
            self.cache.push_back(texture);
            if self.cache.len() > CACHED_TEXTURES
                && let Some(evicted) = self.cache.pop_front()
            {
                VRAM.free(evicted.vram_address());
            }
        }
    }
}

impl Texture {
    fn vram_address(&self) -> u64 {
        self.pixels.as_ptr().addr() as u64
    }
}

#[inline(never)]
fn decode_texture(number: usize) -> Vec<u8> {
    heapline::zone!("decode texture", colour = 0xf472b6);
    heapline::tag!("textures");
    (0..TEXTURE_BYTES)
        .map(|texel| (((texel * (number + 1)) as f32).sin() * 127.0) as u8)
        .collect()
}
