//! The functions through which allocators hand out blocks and take them back.

use Call::{Duplicate, Obtain, ObtainInto, Release, ReleaseAll, Resize, ResizeInPlace};

/// The two arguments whose product is a block's size. They count from 0, and [`Size::ONE`] stands for the number 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u8, pub u8);

impl Size {
    /// No entry has more than five arguments.
    pub const ONE: u8 = 5;
}

const fn size(argument: u8) -> Size {
    Size(argument, Size::ONE)
}

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// Returns a new block.
    Obtain(Size),
    /// Stores a new block where its first argument points, and returns 0.
    ObtainInto(Size),
    /// Returns a new block with a C string in it.
    Duplicate,
    /// Resizes the block in this argument, as `realloc` does.
    Resize(u8, Size),
    /// Tries to give its first argument the size in its second, and returns the size that it then has.
    ResizeInPlace,
    /// Frees its first argument.
    Release,
    /// Frees blocks without naming them.
    ReleaseAll,
}

/// Names, apart by spaces, of functions that do the same.
type Entries = &'static [(&'static str, Call)];

/// The entries of one allocator, after a prefix.
pub struct Family {
    pub name: &'static str,
    /// The prefixes that it is known under.
    pub prefixes: &'static [&'static str],
    /// Two of these after a prefix show that it is there, whatever else the linker has dropped.
    pub markers: &'static [&'static str],
    /// Text of its own, which stripping leaves.
    pub signature: &'static str,
    own: Entries,
}

/// Those of glibc that all its others are built on.
pub const STANDARD: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "posix_memalign",
    "aligned_alloc",
    "memalign",
    "valloc",
    "pvalloc",
];

/// What any allocator may define in place of the C and C++ libraries.
pub const REPLACEABLE: Family = Family {
    name: "malloc",
    prefixes: &[""],
    markers: &["malloc"],
    signature: "",
    own: &[
        (
            "_Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t",
            Obtain(size(0)),
        ),
        (
            "_Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t",
            Obtain(size(0)),
        ),
        (
            "_ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t",
            Release,
        ),
        (
            "_ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t",
            Release,
        ),
        (
            "_ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t",
            Release,
        ),
    ],
};

/// What every family has, or may have.
const COMMON: Entries = &[
    ("malloc valloc pvalloc", Obtain(size(0))),
    ("calloc", Obtain(Size(0, 1))),
    ("aligned_alloc memalign", Obtain(size(1))),
    ("posix_memalign", ObtainInto(size(2))),
    ("strdup strndup", Duplicate),
    ("realloc reallocf", Resize(0, size(1))),
    ("reallocarray", Resize(0, Size(1, 2))),
    ("free cfree free_sized free_aligned_sized", Release),
];

pub const FAMILIES: [Family; 3] = [
    Family {
        name: "jemalloc",
        prefixes: &["", "je_", "_rjem_"],
        markers: &["mallocx", "rallocx", "dallocx", "sdallocx", "mallctl"],
        signature: "<jemalloc>: ",
        own: &[
            ("mallocx", Obtain(size(0))),
            ("rallocx", Resize(0, size(1))),
            ("xallocx", ResizeInPlace),
            ("dallocx sdallocx", Release),
        ],
    },
    Family {
        name: "tcmalloc",
        prefixes: &["tc_"],
        markers: &["malloc", "new", "malloc_size", "version"],
        signature: "tcmalloc: large alloc",
        own: &[
            (
                "malloc_skip_new_handler new new_nothrow new_aligned new_aligned_nothrow",
                Obtain(size(0)),
            ),
            (
                "newarray newarray_nothrow newarray_aligned newarray_aligned_nothrow",
                Obtain(size(0)),
            ),
            (
                "delete delete_sized delete_nothrow delete_aligned delete_sized_aligned delete_aligned_nothrow",
                Release,
            ),
            (
                "deletearray deletearray_sized deletearray_nothrow deletearray_aligned",
                Release,
            ),
            (
                "deletearray_sized_aligned deletearray_aligned_nothrow",
                Release,
            ),
        ],
    },
    Family {
        name: "mimalloc",
        prefixes: &["mi_"],
        markers: &[
            "malloc",
            "malloc_aligned",
            "zalloc_aligned",
            "heap_malloc",
            "free",
        ],
        signature: "mimalloc: ",
        own: &[
            (
                "malloc_small malloc_aligned malloc_aligned_at",
                Obtain(size(0)),
            ),
            (
                "zalloc zalloc_small zalloc_aligned zalloc_aligned_at",
                Obtain(size(0)),
            ),
            (
                "new new_nothrow new_aligned new_aligned_nothrow",
                Obtain(size(0)),
            ),
            (
                "mallocn calloc_aligned calloc_aligned_at new_n",
                Obtain(Size(0, 1)),
            ),
            (
                "heap_malloc heap_malloc_small heap_malloc_aligned heap_malloc_aligned_at",
                Obtain(size(1)),
            ),
            (
                "heap_zalloc heap_zalloc_aligned heap_zalloc_aligned_at heap_alloc_new",
                Obtain(size(1)),
            ),
            (
                "heap_calloc heap_mallocn heap_calloc_aligned heap_calloc_aligned_at heap_alloc_new_n",
                Obtain(Size(1, 2)),
            ),
            ("heap_strdup heap_strndup mbsdup", Duplicate),
            (
                "expand realloc_aligned realloc_aligned_at new_realloc",
                Resize(0, size(1)),
            ),
            (
                "rezalloc rezalloc_aligned rezalloc_aligned_at",
                Resize(0, size(1)),
            ),
            (
                "reallocn new_reallocn recalloc recalloc_aligned recalloc_aligned_at",
                Resize(0, Size(1, 2)),
            ),
            (
                "aligned_recalloc aligned_offset_recalloc",
                Resize(0, Size(1, 2)),
            ),
            (
                "heap_realloc heap_reallocf heap_realloc_aligned heap_realloc_aligned_at",
                Resize(1, size(2)),
            ),
            (
                "heap_rezalloc heap_rezalloc_aligned heap_rezalloc_aligned_at",
                Resize(1, size(2)),
            ),
            (
                "heap_reallocn heap_recalloc heap_recalloc_aligned",
                Resize(1, Size(2, 3)),
            ),
            ("free_size free_aligned free_size_aligned", Release),
            ("heap_destroy", ReleaseAll),
        ],
    },
];

impl Family {
    /// Each entry's name, without the prefix.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, Call)> {
        let groups = COMMON.iter().chain(self.own);
        groups.flat_map(|&(names, call)| names.split(' ').map(move |name| (name, call)))
    }

    /// `defines` tells whether there is a function of a name.
    pub fn is_behind(&self, prefix: &str, mut defines: impl FnMut(&str) -> bool) -> bool {
        let markers = self.markers.iter();
        let mut present = markers.filter(|marker| defines(&[prefix, marker].concat()));
        present.nth(usize::from(self.markers.len() > 1)).is_some()
    }
}

/// What the entry of this name, without its prefix, does.
pub fn call_of(name: &str) -> Option<Call> {
    let families = [&REPLACEABLE].into_iter().chain(&FAMILIES);
    let (_, call) = families
        .flat_map(Family::entries)
        .find(|&(other, _)| other == name)?;
    Some(call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_the_same_in_every_family() {
        for (name, call) in FAMILIES.iter().flat_map(Family::entries) {
            assert_eq!(call_of(name), Some(call), "{name}");
        }
    }
}
