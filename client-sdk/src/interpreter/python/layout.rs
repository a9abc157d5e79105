//! Where each version of CPython keeps what leads to a thread's functions and lines, on x86-64.
//!
//! The offsets are in bytes, and are those of the structures in its headers. They hold for all releases of a version.

pub(super) struct Layout {
    pub thread: ThreadState,
    pub calls: Calls,
    pub frame: Frame,
    pub code: CodeObject,
    pub text: Text,
    #[cfg_attr(not(feature = "__c-library"), allow(dead_code))]
    pub threads: Threads,
}

/// `PyThreadState`.
pub(super) struct ThreadState {
    /// `frame` or `current_frame`.
    pub frame: Option<u64>,
    /// `cframe`.
    pub call: Option<u64>,
    /// `thread_id`.
    pub owner: u64,
}

/// How the calls of the interpreter's loop are recorded on the native stack. `outer` and `frame` are in such a record.
#[derive(Clone, Copy)]
pub(super) enum Calls {
    /// Each frame has a call of its own.
    OneEach { outer: u64 },
    /// Each record has its call's innermost frame.
    Listed { outer: u64, frame: u64 },
    /// A frame that lies on the native stack comes between those of two calls, and is known by its `owner`.
    Marked { owner: u64, frame: Option<u64> },
}

/// `PyFrameObject`, and from 3.11 `_PyInterpreterFrame`.
pub(super) struct Frame {
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    pub instruction_mask: u64,
}

/// `PyCodeObject`.
pub(super) struct CodeObject {
    pub name: u64,
    pub file: u64,
    pub lines: u64,
    pub first_line: u64,
    /// `co_code_adaptive` and `_co_firsttraceable`.
    pub body: Option<(u64, u64)>,
}

/// Where the letters of a compact `str` begin.
pub(super) struct Text {
    pub ascii: u64,
    pub other: u64,
}

/// The runtime's `interpreters.head`, and an interpreter's `next` and `threads.head`.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "__c-library"), allow(dead_code))]
pub(super) enum Threads {
    At([u64; 3]),
    /// Where `_Py_DebugOffsets` has these offsets.
    Published([u64; 3]),
}

const PYTHON_3_10: Layout = Layout {
    thread: ThreadState {
        frame: Some(24),
        call: Some(48),
        owner: 176,
    },
    calls: Calls::OneEach { outer: 8 },
    frame: Frame {
        caller: 24,
        code: 32,
        instruction: 96,
        instruction_mask: u32::MAX as u64,
    },
    code: CodeObject {
        name: 112,
        file: 104,
        lines: 120,
        first_line: 40,
        body: None,
    },
    text: Text {
        ascii: 48,
        other: 72,
    },
    threads: Threads::At([32, 0, 8]),
};

const PYTHON_3_11: Layout = Layout {
    thread: ThreadState {
        frame: None,
        call: Some(56),
        owner: 152,
    },
    calls: Calls::Listed {
        outer: 16,
        frame: 8,
    },
    frame: Frame {
        caller: 48,
        code: 32,
        instruction: 56,
        instruction_mask: u64::MAX,
    },
    code: CodeObject {
        name: 128,
        file: 112,
        lines: 136,
        first_line: 72,
        body: Some((184, 168)),
    },
    threads: Threads::At([40, 0, 16]),
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    thread: ThreadState {
        owner: 136,
        ..PYTHON_3_11.thread
    },
    calls: Calls::Marked {
        owner: 70,
        frame: Some(0),
    },
    frame: Frame {
        caller: 8,
        code: 0,
        ..PYTHON_3_11.frame
    },
    code: CodeObject {
        first_line: 68,
        body: Some((192, 176)),
        ..PYTHON_3_11.code
    },
    text: Text {
        ascii: 40,
        other: 56,
    },
    threads: Threads::At([40, 0, 72]),
};

const PYTHON_3_13: Layout = Layout {
    thread: ThreadState {
        frame: Some(72),
        call: None,
        owner: 152,
    },
    calls: Calls::Marked {
        owner: 70,
        frame: None,
    },
    code: CodeObject {
        body: Some((200, 184)),
        ..PYTHON_3_12.code
    },
    threads: Threads::Published([40, 64, 72]),
    ..PYTHON_3_12
};

const PYTHON_3_14: Layout = Layout {
    calls: Calls::Marked {
        owner: 74,
        frame: None,
    },
    code: CodeObject {
        body: Some((208, 192)),
        ..PYTHON_3_13.code
    },
    ..PYTHON_3_13
};

const PYTHON_3_15: Layout = Layout {
    thread: ThreadState {
        owner: 176,
        ..PYTHON_3_14.thread
    },
    ..PYTHON_3_14
};

const FIRST_MINOR: u64 = 10;
static LAYOUTS: [Layout; 6] = [
    PYTHON_3_10,
    PYTHON_3_11,
    PYTHON_3_12,
    PYTHON_3_13,
    PYTHON_3_14,
    PYTHON_3_15,
];

impl Layout {
    pub fn of((major, minor): (u64, u64)) -> Option<&'static Self> {
        LAYOUTS
            .get(minor.checked_sub(FIRST_MINOR)? as usize)
            .filter(|_| major == 3)
    }

    /// The minor versions.
    #[cfg(feature = "__c-library")]
    pub fn known() -> std::ops::RangeInclusive<u64> {
        FIRST_MINOR..=FIRST_MINOR + LAYOUTS.len() as u64 - 1
    }
}
