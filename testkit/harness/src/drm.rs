//! Adds DRM devices and their clients to a machine.

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::Machine;

impl Machine {
    /// Each line of `files` is a name in the folder, a space and its text, with `|` between lines.
    pub fn fill(&self, folder: &str, files: &str) {
        for line in files.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (name, text) = line.split_once(' ').unwrap_or((line, ""));
            self.write(&format!("{folder}/{name}"), text.replace('|', "\n") + "\n");
        }
    }

    pub fn remove(&self, path: &str) {
        let path = self.path(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).expect("it can be removed");
    }

    /// Adds device nodes such as `card0`, `renderD128` and `accel0` to a device's folder.
    pub fn add_nodes(&self, folder: &str, driver: &str, nodes: &[&str]) {
        self.write(&format!("{folder}/uevent"), format!("DRIVER={driver}\n"));
        for node in nodes {
            let class = if node.starts_with("accel") { "accel" } else { "drm" };
            let own = format!("{folder}/{class}/{node}");
            self.link(&format!("{own}/device"), "../..");
            self.link(&format!("/sys/class/{class}/{node}"), self.path(&own));
        }
        self.write("/proc/1/comm", "init\n");
    }

    /// A PCI card with the nodes `card<number>` and `renderD<128 + number>`. Returns its folder.
    pub fn add_drm(&self, address: &str, id: (u16, u16), driver: &str, number: u32) -> String {
        let folder = self.add_card(address, id, driver);
        self.add_nodes(
            &folder,
            driver,
            &[&format!("card{number}"), &format!("renderD{}", 128 + number)],
        );
        folder
    }

    /// A Radeon at 40% load.
    pub fn add_radeon(&self, address: &str, number: u32) -> String {
        let folder = format!("/sys/devices/pci0000:00/{address}");
        self.fill(
            &folder,
            "
            gpu_busy_percent 40
            mem_info_vram_total 17179869184
            mem_info_vram_used 1073741824
            hwmon/hwmon3/temp1_label edge
            hwmon/hwmon3/temp1_input 56000
            hwmon/hwmon3/temp2_label junction
            hwmon/hwmon3/temp2_input 61000
            hwmon/hwmon3/power1_average 120000000
            hwmon/hwmon3/power1_cap 289000000
            hwmon/hwmon3/freq1_input 2100000000
        ",
        );
        self.add_drm(address, (0x1002, 0x73bf), "amdgpu", number)
    }

    /// A descriptor on a node such as `dri/renderD128`, with `|` between the lines of its fdinfo.
    pub fn add_client(&self, pid: u32, fd: u32, node: &str, fdinfo: &str) {
        self.add_process(pid, "client", "client\0");
        self.write(&format!("/proc/{pid}/fdinfo/{fd}"), fdinfo.replace('|', "\n"));
        self.link(&format!("/proc/{pid}/fd/{fd}"), format!("/dev/{node}"));
    }

    /// Keeps rewriting a file, with a text that is computed from the elapsed microseconds.
    pub fn advance(&self, path: &str, text: impl Fn(u64) -> String + Send + 'static) -> Ticker {
        self.write(path, text(0).replace('|', "\n"));
        let (new, path) = (self.scratch(&path.replace('/', "_")), self.path(path));
        let ((stop, stopped), start) = (channel(), Instant::now());
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                let text = text(start.elapsed().as_micros() as u64).replace('|', "\n");
                _ = fs::write(&new, text).and_then(|()| fs::rename(&new, &path));
            }
        });
        Ticker(stop, Some(thread))
    }
}

/// Dropping this stops the updates of the file.
pub struct Ticker(Sender<()>, Option<JoinHandle<()>>);

impl Drop for Ticker {
    fn drop(&mut self) {
        _ = self.0.send(());
        self.1.take().map(JoinHandle::join);
    }
}
