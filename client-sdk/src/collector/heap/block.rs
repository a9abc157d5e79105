//! A live block, in 24 bytes.

/// Sizes have 48 bits, sites 24, and times 56, which is over two years. The default is no block.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C, packed(4))]
pub(super) struct Block {
    address: u64,
    site_and_low_size: u64,
    born_and_high_size: u64,
}

impl Block {
    const MAX_SIZE: u64 = (1 << 48) - 1;

    #[inline(always)]
    pub fn new(address: u64, size: u64, site: u32, born_ns: u64) -> Self {
        let size = size.min(Self::MAX_SIZE);
        Self {
            address,
            site_and_low_size: size << 24 | u64::from(site),
            born_and_high_size: born_ns << 8 | size >> 40,
        }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        self.site_and_low_size >> 24 | (self.born_and_high_size & 0xff) << 40
    }

    #[inline(always)]
    pub fn site(self) -> u32 {
        self.site_and_low_size as u32 & 0xff_ffff
    }

    #[inline(always)]
    pub fn born_ns(self) -> u64 {
        self.born_and_high_size >> 8
    }

    /// Whether this is a block at all. Every block has a site, whereas a pool may well use address 0.
    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.site_and_low_size != 0
    }

    /// Marks the block as gone, but keeps its time of birth.
    #[inline(always)]
    pub fn end(&mut self) {
        self.site_and_low_size = 0;
    }
}

/// Tells a block from others by its address and time of birth. The default is no block's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Identity(u64);

impl From<Block> for Identity {
    #[inline(always)]
    fn from(block: Block) -> Self {
        Self(
            block
                .address
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .wrapping_add(block.born_ns()),
        )
    }
}
