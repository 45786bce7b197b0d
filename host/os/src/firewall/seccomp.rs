//! Has the kernel ask this process before a child's `connect`, or its `sendto` with an address.
//!
//! That is seccomp's user notification, which needs no privilege. Bytes on an open connection are
//! not looked at, so they cost nothing more.
#![expect(unsafe_code, reason = "seccomp has no safe binding that does without a C library")]

use std::fs::{self, File};
use std::mem::offset_of;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::{io, thread};

use libc::{
    SECCOMP_IOCTL_NOTIF_RECV, SECCOMP_IOCTL_NOTIF_SEND, seccomp_data, seccomp_notif,
    seccomp_notif_resp, sock_filter,
};

use crate::users::User;

/// The kernel's `AUDIT_ARCH_X86_64` and `AUDIT_ARCH_AARCH64`.
const NATIVE_ARCH: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };

/// Runs `work` on a thread of its own, which passes the filter on to its children. `allow` is
/// given the id of each thread that dials, and the address.
pub(super) fn run_filtered<T: Send>(
    allow: impl FnMut(u32, SocketAddr) -> bool + Send + 'static,
    work: impl FnOnce() -> T + Send,
) -> io::Result<T> {
    let (hand_over, receive) = std::sync::mpsc::channel();
    // Start the answering thread here, since it would inherit the filter from the filtered thread.
    thread::Builder::new().spawn(move || receive.recv().map(|kernel| answer(&kernel, allow)))?;
    let run = move || {
        hand_over.send(install()?).map_err(io::Error::other)?;
        Ok(work())
    };
    thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Tries the filter on a connection that goes nowhere.
pub(super) fn check() -> Result<(), String> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || (scope.trim() == "2" && !User::current().is_root()) {
        return Err("its kernel.yama.ptrace_scope keeps a process from reading its child".into());
    }
    let lacks = "it needs Linux 5.5 or later, outside any container that intercepts system calls";
    match run_filtered(|_, _| false, || UnixStream::connect("/dev/null/absent")) {
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotADirectory => Ok(()),
        Ok(_) => Err(lacks.into()),
        Err(error) => Err(format!("{lacks} (seccomp: {error})")),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "opcodes, offsets and call numbers are small")]
fn filter_program() -> [sock_filter; 12] {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    // Skips `equal` instructions if the loaded word equals `value`, and `other` if it does not.
    let compare = |value, equal, other| step(BPF_JMP | BPF_JEQ | BPF_K, value, equal, other);
    let end = |action| step(BPF_RET | BPF_K, action, 0, 0);
    let destination = offset_of!(seccomp_data, args) + 4 * size_of::<u64>();
    [
        load(offset_of!(seccomp_data, arch)),
        compare(NATIVE_ARCH, 0, 9),
        load(offset_of!(seccomp_data, nr)),
        compare(libc::SYS_connect as u32, 5, 0),
        compare(libc::SYS_sendto as u32, 0, 5),
        load(destination),
        compare(0, 0, 2),
        load(destination + size_of::<u32>()),
        compare(0, 1, 0),
        end(libc::SECCOMP_RET_USER_NOTIF),
        end(libc::SECCOMP_RET_ALLOW),
        // Another architecture numbers its calls otherwise, so none of them can be judged.
        end(libc::SECCOMP_RET_KILL_PROCESS),
    ]
}

/// Filters the calling thread, and returns the descriptor on which the kernel asks.
fn install() -> io::Result<OwnedFd> {
    let mut steps = filter_program();
    let len = steps.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: steps.as_mut_ptr() };
    // Without the second flag, older kernels slow the guest down with Spectre mitigations.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the first call takes only numbers, and the second copies `program`, which is live.
    let descriptor = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64);
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    match i32::try_from(descriptor) {
        // SAFETY: the kernel has just opened it, and nothing else owns it.
        Ok(descriptor @ 0..) => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Answers the kernel until no filtered thread is left. Whatever cannot be read is refused.
fn answer(kernel: &OwnedFd, mut allow: impl FnMut(u32, SocketAddr) -> bool) -> io::Result<()> {
    let descriptor = kernel.as_raw_fd();
    while has_callers(kernel)? {
        // SAFETY: it is only numbers, and the kernel insists that they are zero.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        if !retry_ioctl(|| unsafe {
            libc::ioctl(descriptor, SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
        })? {
            continue;
        }
        let is_allowed = read_destination(&call)
            .is_ok_and(|address| address.is_none_or(|address| allow(call.pid, address)));
        let proceed = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap_or_default();
        let (error, flags) = if is_allowed { (0, proceed) } else { (-libc::ECONNREFUSED, 0) };
        let verdict = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`.
        retry_ioctl(|| unsafe {
            libc::ioctl(descriptor, SECCOMP_IOCTL_NOTIF_SEND, &raw const verdict)
        })?;
    }
    Ok(())
}

/// Waits for a call, or for the last filtered thread to end.
fn has_callers(kernel: &OwnedFd) -> io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    let mut watched = [PollFd::new(kernel, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    Ok(watched[0].revents().contains(PollFlags::IN))
}

/// Runs `ioctl`, retrying if interrupted. Returns false if the filtered thread stopped waiting.
fn retry_ioctl(mut ioctl: impl FnMut() -> libc::c_int) -> io::Result<bool> {
    while ioctl() != 0 {
        let error = io::Error::last_os_error();
        match error.kind() {
            io::ErrorKind::Interrupted => {}
            io::ErrorKind::NotFound => return Ok(false),
            _ => return Err(error),
        }
    }
    Ok(true)
}

/// The address that the call names. None if it is not an Internet address.
fn read_destination(call: &seccomp_notif) -> io::Result<Option<SocketAddr>> {
    let is_connect = libc::c_long::from(call.data.nr) == libc::SYS_connect;
    let pointer = call.data.args[if is_connect { 1 } else { 4 }];
    let memory = File::open(format!("/proc/{}/mem", call.pid))?;
    let (mut head, mut v4, mut v6) = ([0; 4], [0; 4], [0; 16]);
    memory.read_exact_at(&mut head, pointer)?;
    let port = u16::from_be_bytes([head[2], head[3]]);
    Ok(match i32::from(u16::from_ne_bytes([head[0], head[1]])) {
        libc::AF_INET => {
            memory.read_exact_at(&mut v4, pointer + 4)?;
            Some((v4, port).into())
        }
        libc::AF_INET6 => {
            memory.read_exact_at(&mut v6, pointer + 8)?;
            Some((v6, port).into())
        }
        _ => None,
    })
}
