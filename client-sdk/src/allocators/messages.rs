//! What the `heapline` command tells the library in a program, and hears back. The two are of one version.
#![allow(missing_docs)]

use heapline_proto::v1::RunInfo;
pub use prost::Message;

pub use super::code::JUMP_BYTES;

/// How to redirect the allocators of one file, whose code calls them directly.
#[derive(Clone, PartialEq, Message)]
pub struct Plan {
    #[prost(message, repeated, tag = "1")]
    pub patches: Vec<Patch>,
    /// Why an allocator that it has cannot be patched, in whole sentences.
    #[prost(string, optional, tag = "2")]
    pub obstacle: Option<String>,
    #[prost(bool, tag = "3")]
    pub is_glibc: bool,
    /// The allocator may have been compiled with its callers, which then know what registers it leaves alone.
    #[prost(bool, tag = "4")]
    pub is_home_made: bool,
    /// What the loader has added to the file's addresses, where the library cannot know.
    #[prost(uint64, tag = "5")]
    pub bias: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Patch {
    /// The entry's name, without its prefix.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The function's, as its file counts it.
    #[prost(uint64, tag = "2")]
    pub address: u64,
    /// What the jump replaces.
    #[prost(bytes = "vec", tag = "3")]
    pub first_bytes: Vec<u8>,
    /// Does what the replaced instructions did, and goes on in the function. It is written as if it lay at `address`.
    #[prost(bytes = "vec", tag = "4")]
    pub trampoline: Vec<u8>,
    /// Where the trampoline has distances to the file's addresses, which change when it is moved.
    #[prost(uint32, repeated, tag = "5")]
    pub distances: Vec<u32>,
}

impl Patch {
    /// The bytes that make the function jump to `target`, if that is within reach.
    pub fn jump(&self, bias: u64, target: u64) -> Option<[u8; JUMP_BYTES]> {
        super::code::jump(bias.wrapping_add(self.address), target)
    }
}

/// The function that the command has a thread of a running program call.
pub const ATTACH_FUNCTION: &str = "heapline_attach";

/// That function meets the command, which traces it, by calling `getpid` with one of these, and an address and a
/// length, where arguments would be. Without a command, such a call does nothing.
pub mod meeting {
    /// The command is to write the length of an [`Order`](super::Order) as eight bytes, and then the order.
    pub const ORDER: u64 = 0x6865_6170_6c69_6e01;
    /// The command is to read an [`Answer`](super::Answer).
    pub const ANSWER: u64 = ORDER + 1;
}

#[derive(Clone, PartialEq, Message)]
pub struct Order {
    /// The command's version. This field and [`Answer::refusal`] must keep their numbers.
    #[prost(string, tag = "1")]
    pub layout: String,
    #[prost(message, required, tag = "2")]
    pub run: RunInfo,
    /// `None` to end the run.
    #[prost(message, optional, tag = "3")]
    pub start: Option<Start>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Start {
    #[prost(message, repeated, tag = "1")]
    pub plans: Vec<Plan>,
    /// The address of the `malloc` that the program's calls end in.
    #[prost(uint64, tag = "2")]
    pub malloc: u64,
    /// Reasons why the heap is partial that only the command knows.
    #[prost(string, repeated, tag = "3")]
    pub unseen_allocators: Vec<String>,
    #[prost(uint32, tag = "4")]
    pub cpu_hz: u32,
    #[prost(uint32, tag = "5")]
    pub cpu_stride: u32,
    #[prost(bool, tag = "6")]
    pub sampler_on: bool,
    #[prost(bool, tag = "7")]
    pub waits: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    #[prost(string, optional, tag = "1")]
    pub refusal: Option<String>,
    /// The run that is on is another command's, which is still reading it, or has taken over.
    #[prost(bool, tag = "2")]
    pub is_taken: bool,
    /// The program's descriptor of the ledger, which is open until the meeting ends.
    #[prost(int32, tag = "3")]
    pub ledger: i32,
    /// Where each patch of each plan is to jump.
    #[prost(uint64, repeated, tag = "4")]
    pub targets: Vec<u64>,
}
