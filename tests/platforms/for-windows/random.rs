//! `bcryptprimitives.dll`, which Rust's library needs and Wine 8.0 lacks.
#![no_std]

#[link(name = "advapi32", kind = "raw-dylib")]
unsafe extern "system" {
    fn SystemFunction036(bytes: *mut u8, length: u32) -> u8;
}

#[unsafe(no_mangle)]
unsafe extern "system" fn ProcessPrng(bytes: *mut u8, length: usize) -> i32 {
    // SAFETY: the caller vouches for the bytes.
    unsafe { SystemFunction036(bytes, length as u32) }.into()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
