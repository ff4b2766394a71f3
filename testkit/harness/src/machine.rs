//! A folder that stands in for a machine's files and libraries.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Daemon, Stream, Terminal};

pub struct Machine {
    binary: PathBuf,
    folder: TempDir,
    /// The flags that precede the arguments of every run.
    pub(crate) flags: Vec<OsString>,
    pub(crate) scenario: toml::Table,
    pub(crate) library: PathBuf,
}

impl Machine {
    /// A machine with two cores and no accelerator, for the xpulse at `binary` to read.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let flags = vec!["--root".into(), folder.path().join("root").into()];
        let machine = Self {
            binary: binary.into(),
            folder,
            flags,
            scenario: toml::Table::new(),
            library: PathBuf::new(),
        };
        machine.write("/proc/sys/kernel/hostname", "gpu-17\n");
        machine.write("/proc/stat", "cpu  2 0 2 20 0 0 0 0\ncpu0 1 0 1 10 0 0 0 0\ncpu1 1 0 1 10 0 0 0 0\nbtime 1790000000\n");
        machine.write("/proc/loadavg", "1.50 1.25 1.00 2/300 4200\n");
        machine.write(
            "/proc/meminfo",
            "MemTotal: 134217728 kB\nMemAvailable: 100663296 kB\nCached: 1048576 kB\n",
        );
        machine
            .write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nml:x:1000:1000::/home/ml:/bin/sh\n");
        machine.link("/proc/self/ns/pid", "pid:[4026531836]");
        machine
    }

    /// Reads the real /proc and /sys, beside any stand-in library.
    pub fn without_root(mut self) -> Self {
        self.flags.drain(..2);
        self
    }

    /// Also enables the kernel drivers, which `--drivers` with only a library's name would exclude.
    pub fn with_every_driver(mut self) -> Self {
        self.flags.extend(["--drivers".into(), "amdgpu,intel,drm".into()]);
        self
    }

    /// Adds a driver to those that `--drivers` names.
    pub fn with_driver(mut self, name: &str) -> Self {
        self.flags.extend(["--drivers".into(), name.into()]);
        self
    }

    /// Runs `xpulse capture`, and returns a machine whose root is the unpacked archive.
    pub fn captured_again(&self) -> Self {
        let (copy, archive) = (Self::new(&self.binary), self.scratch("capture.tar.gz"));
        self.text(&format!("capture {}", archive.display()));
        copy.remove("/");
        fs::create_dir(copy.path("/")).expect("the folder can be made");
        let unpacked =
            Command::new("tar").arg("-xf").arg(archive).arg("-C").arg(copy.path("/")).status();
        assert!(unpacked.is_ok_and(|status| status.success()));
        copy
    }

    /// A path in the machine's own folder, outside its root.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.scratch("root").join(path.trim_start_matches('/'))
    }

    /// Replaces a file in one step, so that a running xpulse never sees half of it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        self.replace(&self.path(path), |new| fs::write(new, content));
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        self.replace(&self.path(path), |new| symlink(target, new));
    }

    pub(crate) fn replace(&self, path: &Path, make: impl FnOnce(&Path) -> std::io::Result<()>) {
        let new = self.scratch("new");
        fs::create_dir_all(path.parent().expect("a folder")).expect("the folder can be made");
        make(&new).and_then(|()| fs::rename(new, path)).expect("the file can be written");
    }

    /// A process of the user `ml`, with NUL between the arguments of `command`.
    pub fn add_process(&self, pid: u32, name: impl AsRef<[u8]>, command: impl AsRef<[u8]>) {
        let fields = b") S 1 1 1 0 -1 0 0 0 0 0 900 100 0 0 20 0 1 0 50000 0 2560 0\n";
        self.write(
            &format!("/proc/{pid}/stat"),
            [format!("{pid} (").as_bytes(), name.as_ref(), fields].concat(),
        );
        self.write(&format!("/proc/{pid}/status"), "Name:\tx\nUid:\t1000\t1000\t1000\t1000\n");
        self.write(&format!("/proc/{pid}/cmdline"), command);
    }

    /// A display controller on the PCI bus, awake. Returns its folder.
    pub fn add_card(&self, address: &str, (vendor, device): (u16, u16), driver: &str) -> String {
        let folder = format!("/sys/devices/pci0000:00/{address}");
        self.write(&format!("{folder}/vendor"), format!("{vendor:#06x}\n"));
        self.write(&format!("{folder}/device"), format!("{device:#06x}\n"));
        self.write(&format!("{folder}/class"), "0x030200\n");
        self.write(&format!("{folder}/power/runtime_status"), "active\n");
        self.link(&format!("{folder}/driver"), format!("../../../bus/pci/drivers/{driver}"));
        self.link(&format!("/sys/bus/pci/devices/{address}"), self.path(&folder));
        folder
    }

    /// A command that sees the stand-in libraries and none of the user's environment.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env(
            "PATH",
            format!(
                "{}:{}",
                self.scratch("bin").display(),
                std::env::var("PATH").unwrap_or_default()
            ),
        );
        command
            .env("HOME", self.scratch("home"))
            .env("TERM", "xterm-256color")
            .env("LANG", "C.UTF-8");
        command.env(
            "DBUS_SYSTEM_BUS_ADDRESS",
            format!("unix:path={}", self.scratch("no-bus").display()),
        );
        command.env("LD_LIBRARY_PATH", self.scratch("lib"));
        command.env(xpulse_standin_vendors::SCENARIO_VARIABLE, self.scratch("scenario.toml"));
        command
    }

    /// A program that runs as a worker with this machine's stand-in libraries.
    pub fn worker_program(&self) -> PathBuf {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../worker");
        self.replace(&self.scratch("xpulse"), |new| symlink(&self.binary, new));
        self.replace(&self.scratch("worker"), |new| symlink(script, new));
        self.scratch("worker")
    }

    /// xpulse, with arguments that are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(&self.binary);
        command.args(&self.flags).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().expect("xpulse starts")
    }

    pub fn daemon(&self, arguments: &str) -> Daemon {
        Daemon::start(self.command(arguments), self.scratch(&format!("{arguments}.log")))
    }

    /// The output of a run that must succeed.
    #[track_caller]
    pub fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "xpulse {arguments}: {output:?}");
        String::from_utf8(output.stdout).expect("the output is UTF-8")
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --json")))
            .expect("the output is JSON")
    }

    #[track_caller]
    pub fn snapshot(&self) -> Value {
        self.json("snapshot --timeout 60")
    }

    /// Starts a JSON stream, with short polling intervals.
    pub fn stream(&self) -> Stream {
        self.shorten_intervals();
        Stream::start(self.command("stream --json"))
    }

    /// Opens the live screen, with short polling intervals.
    pub fn screen(&self, arguments: &str, size: (u16, u16)) -> Terminal {
        self.shorten_intervals();
        Terminal::start(self.command(arguments), size)
    }

    pub(crate) fn shorten_intervals(&self) {
        let quick =
            "interval = '200ms'\n[tiers]\nnormal = '400ms'\nslow = '2s'\ninventory = '5s'\n";
        self.replace(&self.scratch("home/.config/xpulse/config.toml"), |new| fs::write(new, quick));
    }
}
