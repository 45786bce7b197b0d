//! A pseudo-terminal, with a test at its keyboard.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr::null_mut;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::termios::{InputModes, LocalModes, OutputModes, Winsize, tcgetattr, tcsetwinsize};

use super::eventually;

pub(crate) struct Terminal {
    keyboard: File,
    device: File,
    screen: Receiver<u8>,
    program: Option<Child>,
}

#[expect(unsafe_code, reason = "the standard library has no terminals")]
impl Terminal {
    pub(crate) fn open(columns: u16, rows: u16) -> Self {
        let (mut near, mut far) = (0, 0);
        // SAFETY: the two pointers are valid, and the others may be null.
        let code = unsafe {
            libc::openpty(&raw mut near, &raw mut far, null_mut(), null_mut(), null_mut())
        };
        assert_eq!(code, 0, "{}", io::Error::last_os_error());
        // SAFETY: both are open, and nothing else owns them.
        let [keyboard, device] = [near, far].map(|number| unsafe { File::from_raw_fd(number) });
        [&keyboard, &device].iter().for_each(|file| fcntl_setfd(file, FdFlags::CLOEXEC).unwrap());
        let ((show, screen), output) = (channel(), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            io::BufReader::new(output)
                .bytes()
                .map_while(Result::ok)
                .try_for_each(|it| show.send(it))
        });
        let terminal = Self { keyboard, device, screen, program: None };
        terminal.resize(columns, rows);
        terminal
    }

    /// Starts a program in the foreground, where Ctrl-C and a resize would signal it.
    pub(crate) fn run(&mut self, mut command: Command) {
        let device = || self.device.try_clone().unwrap();
        command.stdin(device()).stdout(device()).stderr(device());
        let own = device();
        let take_control = move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&own))?);
        // SAFETY: it makes two system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(take_control) };
        self.program = Some(command.spawn().unwrap());
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, ws_col: u16, ws_row: u16) {
        tcsetwinsize(&self.keyboard, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
    }

    /// Reads the screen as far as `text`.
    #[track_caller]
    pub(crate) fn expect(&self, text: &str) {
        let mut seen = Vec::new();
        while !seen.ends_with(text.as_bytes()) {
            match self.screen.recv_timeout(Duration::from_secs(120)) {
                Ok(byte) => seen.push(byte),
                Err(_) => panic!("{text:?} never followed {:?}", String::from_utf8_lossy(&seen)),
            }
        }
    }

    /// All of its settings.
    pub(crate) fn modes(&self) -> String {
        format!("{:?}", tcgetattr(&self.keyboard).unwrap())
    }

    /// Whether it passes every byte on as it is, both ways.
    pub(crate) fn is_raw(&self) -> bool {
        let modes = tcgetattr(&self.keyboard).unwrap();
        !modes.local_modes.intersects(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
            && !modes.input_modes.intersects(InputModes::ICRNL | InputModes::IXON)
            && !modes.output_modes.contains(OutputModes::OPOST)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.program.as_ref().unwrap()), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        let program = self.program.as_mut().unwrap();
        eventually("the program exits", || program.try_wait().unwrap()).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.program.as_mut().map(|program| program.kill().and_then(|()| program.wait()));
    }
}
