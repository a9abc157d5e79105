//! Files and folders that let in their owner and the system, whatever their folder passes on.

use super::{SYSTEM, check, own_user};
use std::{
    fs::File,
    io,
    os::windows::{ffi::OsStrExt, io::FromRawHandle},
    path::Path,
    ptr,
};
use windows_sys::Win32::{
    Foundation::{GENERIC_READ, GENERIC_WRITE, INVALID_HANDLE_VALUE, LocalFree},
    Security::{
        Authorization::{ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1},
        PSECURITY_DESCRIPTOR, SECURITY_ATTRIBUTES,
    },
    Storage::FileSystem::{
        CREATE_NEW, CreateFileW, FILE_FLAG_OPEN_REPARSE_POINT, FILE_SHARE_DELETE, FILE_SHARE_READ,
        FILE_SHARE_WRITE,
    },
};

struct Rights(PSECURITY_DESCRIPTOR);

impl Rights {
    fn new(is_folder: bool) -> io::Result<Self> {
        let (user, passed_on) = (own_user()?, if is_folder { "OICI" } else { "" });
        let text = format!("D:P(A;{passed_on};FA;;;{user})(A;{passed_on};FA;;;{SYSTEM})\0");
        let (text, mut rights) = (Vec::from_iter(text.encode_utf16()), ptr::null_mut());
        // SAFETY: the text ends in a zero.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &raw mut rights,
                ptr::null_mut(),
            )
        })?;
        Ok(Self(rights))
    }
}

impl Drop for Rights {
    fn drop(&mut self) {
        // SAFETY: the system allocated it so.
        unsafe { LocalFree(self.0) };
    }
}

/// In the form that has no limit on its length, and with a zero at its end.
fn for_the_system(path: &Path) -> io::Result<Vec<u16>> {
    let path = std::path::absolute(path)?;
    let path = match path.parent().zip(path.file_name()) {
        Some((folder, name)) => folder.canonicalize()?.join(name),
        None => path,
    };
    Ok(path.as_os_str().encode_wide().chain([0]).collect())
}

/// A new file, for reading and writing, that is private from its first moment.
pub fn create_private_file(path: &Path) -> io::Result<File> {
    let (path, rights) = (for_the_system(path)?, Rights::new(false)?);
    let attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: rights.0,
        bInheritHandle: 0,
    };
    // SAFETY: the path ends in a zero, and a valid handle is ours alone.
    unsafe {
        let file = CreateFileW(
            path.as_ptr(),
            GENERIC_READ | GENERIC_WRITE,
            FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
            &raw const attributes,
            CREATE_NEW,
            FILE_FLAG_OPEN_REPARSE_POINT,
            ptr::null_mut(),
        );
        check((file != INVALID_HANDLE_VALUE).into()).map(|()| File::from_raw_handle(file))
    }
}

/// Takes away the rights of everyone else, also to what is made in a folder later.
#[cfg(feature = "__launcher")]
pub fn restrict(path: &Path) -> io::Result<()> {
    use windows_sys::Win32::Security::{
        DACL_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, SetFileSecurityW,
    };
    let (rights, path) = (Rights::new(path.is_dir())?, for_the_system(path)?);
    let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
    // SAFETY: the path ends in a zero.
    check(unsafe { SetFileSecurityW(path.as_ptr(), parts, rights.0) })
}
