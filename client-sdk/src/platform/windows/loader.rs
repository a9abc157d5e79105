//! Learns from the loader which modules there are, and when one comes or goes.
#![allow(unsafe_code)]

use super::image::Image;
use crate::own_code;
use std::{ffi::c_void, ptr, slice};
use windows_sys::Win32::{
    Foundation::{FreeLibrary, HMODULE, UNICODE_STRING},
    System::{
        LibraryLoader::{
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN,
            GetModuleFileNameW, GetModuleHandleExW, GetModuleHandleW, GetProcAddress,
        },
        ProcessStatus::K32EnumProcessModules,
        Threading::GetCurrentProcess,
    },
};

const LOADED: u32 = 1;
const MAX_PATH_UNITS: usize = 1 << 15;

/// Its methods may be called with the loader's lock held, so no lock of theirs is ever held while calling the loader.
pub(super) trait Follower: Sync + 'static {
    /// The module stays loaded during the call, which may come twice.
    fn loaded(&self, image: Image, path: &str);

    fn unloading(&self, _base: u64) {}
}

#[repr(C)]
struct Notice {
    flags: u32,
    path: *const UNICODE_STRING,
    name: *const UNICODE_STRING,
    base: usize,
}

type Listener = unsafe extern "system" fn(reason: u32, &Notice, follower: *const c_void);
type Register = unsafe extern "system" fn(u32, Listener, *const c_void, cookie: *mut usize) -> i32;

/// Tells `follower` of each module, from now on. False if it may miss some. The caller must be running our code.
pub(super) fn follow<F: Follower>(follower: &'static F) -> bool {
    // The loader is about to have the address of our code.
    hold(own_address(), GET_MODULE_HANDLE_EX_FLAG_PIN);
    // SAFETY: this is the function's documented type, and `listen` gets the type of follower that it expects.
    let is_listening = unsafe {
        let system = GetModuleHandleW(windows_sys::w!("ntdll.dll"));
        GetProcAddress(system, windows_sys::s!("LdrRegisterDllNotification")).is_some_and(|found| {
            let register: Register = std::mem::transmute::<*const (), _>(found as *const ());
            register(0, listen::<F>, ptr::from_ref(follower).cast(), &mut 0) == 0
        })
    };
    let (mut path, listed) = (vec![0; MAX_PATH_UNITS], listed_modules());
    for module in listed
        .iter()
        .flatten()
        .filter_map(|base| hold(base.addr(), 0))
    {
        // SAFETY: the length is that of the buffer, and the module is held until it is freed here.
        unsafe {
            let length = GetModuleFileNameW(module, path.as_mut_ptr(), MAX_PATH_UNITS as u32);
            if let Some(image) = Image::at(module.expose_provenance()) {
                follower.loaded(image, &String::from_utf16_lossy(&path[..length as usize]));
            }
            FreeLibrary(module);
        }
    }
    is_listening && listed.is_some()
}

unsafe extern "system" fn listen<F: Follower>(
    reason: u32,
    notice: &Notice,
    follower: *const c_void,
) {
    let _own = own_code::scope();
    // SAFETY: `follow` gave this pointer. The loader keeps the module and its path for the call.
    unsafe {
        let (follower, path) = (&*follower.cast::<F>(), &*notice.path);
        if reason != LOADED {
            follower.unloading(notice.base as u64);
        } else if let Some(image) = Image::at(notice.base) {
            let path = slice::from_raw_parts(path.Buffer, usize::from(path.Length) / 2);
            follower.loaded(image, &String::from_utf16_lossy(path));
        }
    }
}

fn listed_modules() -> Option<Vec<HMODULE>> {
    let mut modules = vec![ptr::null_mut(); 1024];
    // Listing fails if a module goes meanwhile.
    (0..16).find_map(|_| {
        let (room, mut needed) = (size_of_val(&*modules) as u32, 0);
        // SAFETY: `room` is the length of the buffer.
        let is_listed = unsafe {
            K32EnumProcessModules(
                GetCurrentProcess(),
                modules.as_mut_ptr(),
                room,
                &raw mut needed,
            ) != 0
        };
        let count = needed as usize / size_of::<HMODULE>();
        if needed > room {
            modules.resize(2 * count, ptr::null_mut());
        }
        (is_listed && needed <= room).then(|| modules[..count].to_vec())
    })
}

/// Keeps the module at `address` loaded, if there is one.
fn hold(address: usize, flags: u32) -> Option<HMODULE> {
    let (mut module, flags) = (
        ptr::null_mut(),
        flags | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
    );
    // SAFETY: the address is only looked up.
    (unsafe { GetModuleHandleExW(flags, ptr::without_provenance(address), &raw mut module) } != 0)
        .then_some(module)
}

/// An address in the module that has the SDK.
pub(super) fn own_address() -> usize {
    (own_address as *const ()).addr()
}

pub(super) fn program() -> Option<Image> {
    // SAFETY: the program is never unloaded. Asking for it takes no lock.
    unsafe { Image::at(GetModuleHandleW(ptr::null()).expose_provenance()) }
}
