//! Borrows a thread to load the library and call it.
//!
//! The thread is sent off with one change of its registers, and takes along all that it needs to come back, so it does
//! that even if we are killed. If we live, we stop it just before, and put it back as the kernel had it, so that a
//! signal that has come meanwhile ends its wait as it would have.
#![allow(unsafe_code)]

use super::program::{LIBRARY_NAME, Memory, Program};
use super::{filters, safe_point};
use anyhow::{Context, Result, anyhow, bail, ensure};
use heapline::__launcher::allocators::messages::{
    ATTACH_FUNCTION, Answer, Message, Order, meeting,
};
use heapline::__launcher::tracee::{Registers, Stop, Tracee};
use std::ffi::CStr;

/// The thread's own stack may be nearly full.
const STACK_BYTES: usize = 1 << 20;
/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;
/// All of the processor's state that our code may change, as `xsave` counts it. That takes less than a page.
const VECTOR_STATE: u32 = 0x8_00ff;
/// The kernel answers a fault whose signal is blocked by killing.
const FAULTS: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// Where the thread's luggage has what, after 15 registers and the five words that `iretq` takes.
const MASK: usize = 20 * 8;
const FUNCTIONS: usize = MASK + 8;
const NAME: usize = FUNCTIONS + 4 * 8;
const PATH: usize = NAME + ATTACH_FUNCTION.len() + 1;

// It starts with the stack pointer at the luggage.
std::arch::global_asm!(
    ".pushsection .rodata.heapline_errand, \"a\", @progbits",
    ".globl heapline_errand, heapline_errand_end",
    ".hidden heapline_errand, heapline_errand_end",
    "heapline_errand:",
    "mov rbx, rsp",
    "xor ebp, ebp",
    "mov eax, {mmap}",
    "xor edi, edi",
    "mov esi, {stack_bytes}",
    "mov edx, {read_write}",
    "mov r10d, {anonymous}",
    "or r8, -1",
    "xor r9d, r9d",
    "syscall",
    "test rax, rax",
    "js 4f",
    "mov r12, rax",
    "lea rsp, [rax + {stack_bytes} - 4096]",
    "mov eax, {vector_state}",
    "xor edx, edx",
    "xsave64 [rsp]",
    "emms",
    "cld",
    "call [rbx + {functions}]",
    "mov r14, rax",
    "mov r15d, [rax]",
    "lea rdi, [rbx + {path}]",
    "mov esi, {now}",
    "call [rbx + {functions} + 8]",
    "test rax, rax",
    "jz 2f",
    "mov rdi, rax",
    "lea rsi, [rbx + {name}]",
    "call [rbx + {functions} + 16]",
    "test rax, rax",
    "jz 2f",
    "call rax",
    "jmp 3f",
    "2:",
    "call [rbx + {functions} + 24]",
    "mov rbp, rax",
    "3:",
    "mov [r14], r15d",
    "mov eax, {vector_state}",
    "xor edx, edx",
    "xrstor64 [rsp]",
    "mov rsp, rbx",
    "mov eax, {munmap}",
    "mov rdi, r12",
    "mov esi, {stack_bytes}",
    "syscall",
    // We stop it at this call, and find the loader's error in `rbp`.
    "4:",
    "mov eax, {getpid}",
    "syscall",
    "mov eax, {sigprocmask}",
    "mov edi, {set_mask}",
    "lea rsi, [rbx + {mask}]",
    "xor edx, edx",
    "mov r10d, 8",
    "syscall",
    ".irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15",
    "pop \\register",
    ".endr",
    "iretq",
    "heapline_errand_end:",
    ".popsection",
    mmap = const libc::SYS_mmap,
    munmap = const libc::SYS_munmap,
    getpid = const libc::SYS_getpid,
    sigprocmask = const libc::SYS_rt_sigprocmask,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    anonymous = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    set_mask = const libc::SIG_SETMASK,
    now = const libc::RTLD_NOW,
    stack_bytes = const STACK_BYTES,
    vector_state = const VECTOR_STATE,
    mask = const MASK,
    functions = const FUNCTIONS,
    name = const NAME,
    path = const PATH,
);

fn instructions() -> &'static [u8] {
    unsafe extern "C" {
        static heapline_errand: u8;
        static heapline_errand_end: u8;
    }
    let (start, end) = (&raw const heapline_errand, &raw const heapline_errand_end);
    // SAFETY: the constant bytes above lie between these two.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// Gives the library an order, after loading it from `path` unless it is there. `hear` gets the answer and the thread's
/// id while the thread waits.
pub(super) fn run<T>(
    program: &mut Program,
    path: Option<&str>,
    order: &Order,
    hear: impl FnOnce(Answer, u32) -> Result<T>,
) -> Result<T> {
    ensure!(
        is_x86_feature_detected!("xsave"),
        "this processor cannot save a thread's vector registers"
    );
    // Before 2.34, a program without `libdl` has only what glibc uses itself, and the version stands for a reason.
    let names = match program.c_function("dlopen") {
        Ok(_) => ["__errno_location", "dlopen", "dlsym", "dlerror"],
        Err(_) => [
            "__errno_location",
            "__libc_dlopen_mode",
            "__libc_dlsym",
            "gnu_get_libc_version",
        ],
    };
    let functions = names.map(|name| program.c_function(name));
    let functions = functions.into_iter().collect::<Result<Vec<u64>>>()?;
    let entry = program
        .spare_code(instructions().len())
        .context("its code has no room for ours")?;
    let (thread, registers) = safe_point::find(program)?;
    filters::check(&thread)?;
    let (memory, mask) = (&*program.memory, thread.blocked_signals()?);
    let luggage = luggage(registers, mask, &functions, path.unwrap_or(LIBRARY_NAME));
    let mut departure = registers;
    departure.0.rsp = registers
        .0
        .rsp
        .wrapping_sub(RED_ZONE + luggage.len() as u64)
        & !15;
    (departure.0.rip, departure.0.orig_rax) = (entry, u64::MAX);
    memory
        .write(entry, instructions())
        .context("cannot write to its code")?;
    memory
        .write(departure.0.rsp, &luggage)
        .context("cannot write to a thread's stack")?;
    thread.set_registers(&departure)?;
    thread.block_signals(
        FAULTS
            .iter()
            .fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1))),
    )?;
    let outcome = accompany(&thread, memory, departure.0.rsp, order, hear);
    thread.interrupt();
    thread.resume(0);
    ensure!(
        thread.wait_for_halt(None) != Some(Stop::Ended),
        "it has ended"
    );
    thread.block_signals(mask)?;
    thread.set_registers(&registers)?;
    outcome
}

fn luggage(registers: Registers, mask: u64, functions: &[u64], path: &str) -> Vec<u8> {
    let Registers(it) = registers.restarted();
    let words = [
        it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp, it.r8, it.r9, it.r10, it.r11,
        it.r12, it.r13, it.r14, it.r15, it.rip, it.cs, it.eflags, it.rsp, it.ss, mask,
    ];
    let words = words
        .iter()
        .chain(functions)
        .flat_map(|word| word.to_le_bytes());
    let texts = [ATTACH_FUNCTION, path]
        .into_iter()
        .flat_map(|text| text.bytes().chain([0]));
    words.chain(texts).collect()
}

/// Returns when the thread is about to come back from its errand, or has ended.
fn accompany<T>(
    thread: &Tracee,
    memory: &Memory,
    luggage: u64,
    order: &Order,
    hear: impl FnOnce(Answer, u32) -> Result<T>,
) -> Result<T> {
    let (mut hear, mut outcome, mut signal) = (Some(hear), None, 0);
    loop {
        thread.resume_until_system_call(std::mem::take(&mut signal));
        let call = match thread.wait(None) {
            Some(Stop::SystemCall) => thread.registers().ok(),
            Some(Stop::Signal(number)) => {
                signal = number;
                None
            }
            Some(Stop::Interrupted | Stop::Suspended | Stop::Cloned) => None,
            Some(Stop::Ended) | None => bail!("it has ended"),
        };
        // On the way into a call, the kernel has put this error where the result will be.
        let is_meeting = |call: &Registers| {
            call.system_call() == Some(libc::SYS_getpid)
                && call.0.rax.cast_signed() == -i64::from(libc::ENOSYS)
        };
        let Some(Registers(call)) = call.filter(is_meeting) else {
            continue;
        };
        if call.rsp == luggage {
            return outcome.unwrap_or_else(|| Err(failure(memory, call.rbp)));
        } else if call.rdi == meeting::ORDER {
            let bytes = order.encode_to_vec();
            // The length comes last, so that half an order is none.
            if bytes.len() as u64 + 8 <= call.rdx
                && memory.write(call.rsi.wrapping_add(8), &bytes).is_ok()
            {
                drop(memory.write(call.rsi, &bytes.len().to_le_bytes()));
            }
        } else if call.rdi == meeting::ANSWER
            && let Some(hear) = hear.take()
        {
            let bytes = memory.read(call.rsi, call.rdx.min(MAX_ANSWER_BYTES) as usize);
            let answer = bytes.and_then(|bytes| Answer::decode(&*bytes).ok());
            outcome = Some(
                (answer.context("its answer is damaged")).and_then(|it| hear(it, thread.id())),
            );
        }
    }
}

/// `error` is the address of the loader's text, or 0.
fn failure(memory: &Memory, error: u64) -> anyhow::Error {
    let text = memory.read(error, 512).unwrap_or_default();
    match CStr::from_bytes_until_nul(&text) {
        Ok(text) => anyhow!(
            "it cannot load the profiler: {}",
            text.to_bytes().escape_ascii()
        ),
        Err(_) => {
            anyhow!("it can get no more memory, or has another version of the profiler in it")
        }
    }
}
