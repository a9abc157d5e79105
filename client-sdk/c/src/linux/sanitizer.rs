//! Lets a program that is built with AddressSanitizer start with this library preloaded.
//!
//! The sanitizer refuses to run unless its library comes first, for fear of missing calls. The hooks pass on every one.

#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
