//! A program on a pseudo-terminal, and the screen that it has drawn.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{SIGHUP, SIGINT, SIGQUIT, SigHandler, signal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

/// Output is read only while a method waits, so everything happens on the caller's thread.
pub struct Terminal {
    child: Child,
    ours: Option<File>,
    theirs: OwnedFd,
    parser: vt100::Parser,
    /// Everything that the program has written.
    pub output: Vec<u8>,
}

impl Terminal {
    /// Starts the program as a login would, in a session that the terminal controls.
    pub fn start(command: Command, size: (u16, u16)) -> Self {
        Self::spawn(&command, size, &["--ctty"])
    }

    /// Starts it so that it gets no SIGHUP when the terminal goes away.
    pub fn start_uncontrolled(command: Command, size: (u16, u16)) -> Self {
        Self::spawn(&command, size, &[])
    }

    fn spawn(command: &Command, size: (u16, u16), flags: &[&str]) -> Self {
        let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)
            .expect("a terminal");
        let name = grantpt(&ours).and(unlockpt(&ours)).and(ptsname(&ours, [])).expect("its name");
        let mode = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs = rustix::fs::open(name, mode, Mode::empty()).expect("its other end");
        set_size(&theirs, size);

        // setsid replaces itself with the program, so the program keeps the child's PID.
        let mut session = Command::new("setsid");
        session.args(flags).arg(command.get_program()).args(command.get_args()).env_clear();
        session.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        reset_terminal_signals(&mut session);
        let end = || theirs.try_clone().expect("another descriptor");
        let child =
            session.stdin(end()).stdout(end()).stderr(end()).spawn().expect("the program starts");
        let parser = vt100::Parser::new(at_least_one(size.1), at_least_one(size.0), 0);
        Self { child, ours: Some(ours.into()), theirs, parser, output: Vec::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    pub fn lines(&self) -> Vec<String> {
        self.screen().rows(0, u16::MAX).collect()
    }

    pub fn press(&mut self, keys: &str) {
        self.ours
            .as_ref()
            .map(|mut ours| ours.write_all(keys.as_bytes()))
            .expect("a terminal")
            .expect("it takes keys");
    }

    /// Clicks on the first place that shows this text.
    #[track_caller]
    pub fn click(&mut self, text: &str) {
        self.wait_for(text);
        let find = |(row, line): (usize, &String)| {
            Some((line[..line.find(text)?].chars().count() + 1, row + 1))
        };
        let (column, row) =
            self.lines().iter().enumerate().find_map(find).expect("the text is on one line");
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"));
    }

    pub fn resize(&mut self, size: (u16, u16)) {
        self.parser.screen_mut().set_size(at_least_one(size.1), at_least_one(size.0));
        set_size(&self.theirs, size);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the program is there");
    }

    pub fn hang_up(&mut self) {
        self.ours = None;
    }

    /// Waits this long for output, and returns whether any came.
    pub fn pump(&mut self, timeout: Duration) -> bool {
        let Some(mut ours) = self.ours.as_ref() else { return false };
        if poll(&mut [PollFd::new(&ours, PollFlags::IN)], timeout.try_into().ok().as_ref()) != Ok(1)
        {
            return false;
        }
        let mut bytes = [0; 1 << 16];
        let length = ours.read(&mut bytes).unwrap_or(0);
        self.parser.process(&bytes[..length]);
        self.output.extend(&bytes[..length]);
        length > 0
    }

    /// Reads output for a fixed time. This is for benchmarks. Tests wait on a condition instead.
    pub fn watch(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.pump(left);
        }
    }

    fn is_within_frame(&self) -> bool {
        let mark = memchr::memmem::rfind(&self.output, b"\x1b[?2026");
        mark.is_some_and(|at| self.output.get(at + 7) != Some(&b'l'))
    }

    /// Returns the screen's text once it satisfies the condition.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let text = self.lines().join("\n");
            if !self.is_within_frame() && condition(&text) {
                return text;
            }
            assert!(start.elapsed() < crate::DEADLINE, "gave up waiting for {what}:\n{text}");
            self.pump(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        self.wait_until(&format!("{text:?}"), |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = crate::eventually("the program to end", || {
            while self.pump(Duration::ZERO) {}
            self.child.try_wait().expect("the child can be waited for")
        });
        while self.pump(Duration::from_millis(20)) {}
        status
    }

    /// Whether the terminal is as a shell expects to find it.
    pub fn is_restored(&self) -> bool {
        let screen = self.screen();
        let modes =
            self.ours.as_ref().and_then(|ours| tcgetattr(ours).ok()).map(|modes| modes.local_modes);
        modes.is_some_and(|modes| modes.contains(LocalModes::ICANON | LocalModes::ECHO))
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
    }
}

fn at_least_one(cells: u16) -> NonZero<u16> {
    NonZero::new(cells).unwrap_or(NonZero::<u16>::MIN)
}

/// Restores the default handling of terminal signals. Under `nohup` or in a script's background
/// they are ignored, and the child would inherit that.
#[allow(unsafe_code)]
fn reset_terminal_signals(command: &mut Command) {
    for ignored in [SIGHUP, SIGINT, SIGQUIT] {
        // SAFETY: this is one system call, which is safe between fork and exec, and it sets no handler.
        unsafe { command.pre_exec(move || Ok(signal(ignored, SigHandler::SigDfl).map(drop)?)) };
    }
}

fn set_size(terminal: &OwnedFd, (ws_col, ws_row): (u16, u16)) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("it takes a size");
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
