//! What a process has given the kernel to keep with its epoll sets, which may be its only pointer to a connection.

use crate::platform::linux::{Process, threads};
use std::{
    fs::{self, File},
    path::Path,
};

pub(crate) fn user_data(process: Process) -> Vec<u64> {
    // Our own threads may have other descriptors than the program's.
    let Some((folder, _)) = process.living_folder() else {
        return Vec::new();
    };
    let mut words = Vec::new();
    let read_set = |descriptor| {
        let target = fs::read_link(format!("{folder}/fd/{descriptor}"));
        if target.is_ok_and(|target| target == Path::new("anon_inode:[eventpoll]"))
            && let Ok(entries) = fs::read_to_string(format!("{folder}/fdinfo/{descriptor}"))
        {
            let fields = entries
                .split("data:")
                .skip(1)
                .filter_map(|rest| rest.split_whitespace().next());
            words.extend(fields.filter_map(|hex| u64::from_str_radix(hex, 16).ok()));
        }
    };
    drop(File::open(format!("{folder}/fd")).and_then(|list| threads::each_number(&list, read_set)));
    words
}
