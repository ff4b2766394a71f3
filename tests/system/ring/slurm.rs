//! A real Slurm cluster of two nodes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use xpulse_testkit::eventually;

use super::job::*;
use super::network::Network;
use crate::*;

pub(crate) struct Slurm {
    _daemons: Vec<Running>,
    network: Network,
    pub(crate) machine: Machine,
}

impl Slurm {
    pub(crate) fn start() -> Self {
        Self::tracking_with("proctrack/linuxproc")
    }

    /// The plugin decides which of a job's processes get its signals.
    pub(crate) fn tracking_with(plugin: &str) -> Self {
        let machine = machine();
        let (network, folder) =
            (Network::new(&machine, 2), machine.scratch("").display().to_string());
        let settings = format!(
            "ClusterName=test SlurmctldHost=node0 SlurmUser=root AuthInfo=socket={folder}munge
             ProctrackType={plugin} TaskPlugin=task/none MpiDefault=none KillWait=300
             SlurmdParameters=config_overrides SelectType=select/cons_tres SelectTypeParameters=CR_CPU
             StateSaveLocation={folder}state SlurmdSpoolDir={folder}spool-%n ReturnToService=2
             SlurmctldPidFile={folder}slurmctld.pid SlurmdPidFile={folder}slurmd-%n.pid"
        );
        let settings = settings.split_whitespace().collect::<Vec<_>>().join("\n");
        let nodes = "NodeName=node[0-1] CPUs=4\nPartitionName=all Nodes=ALL Default=YES State=UP";
        fs::write(machine.scratch("slurm.conf"), format!("{settings}\n{nodes}\n")).unwrap();
        fs::write(machine.scratch("munge.key"), [7; 64]).unwrap();
        fs::set_permissions(machine.scratch("munge.key"), fs::Permissions::from_mode(0o600))
            .unwrap();

        let mut slurm = Self { _daemons: Vec::new(), network, machine };
        let files =
            ["socket=@munge", "key-file=@munge.key", "pid-file=@munge.pid", "seed-file=@seed"];
        let munged = format!("munged -F -f --{}", files.join(" --").replace('@', &folder));
        let mut daemons = vec![slurm.launch(0, "munged", &munged)];
        eventually("munged", || slurm.machine.scratch("munge").exists().then_some(()));
        daemons.push(slurm.launch(0, "slurmctld", "slurmctld -D"));
        daemons
            .extend([0, 1].map(|node| slurm.launch(node, &format!("slurmd{node}"), "slurmd -D")));
        slurm._daemons = daemons;
        eventually("two idle nodes", || {
            let output = slurm.command(0, "sinfo -h -o %D,%t").output().unwrap();
            (output.stdout == b"2,idle\n").then_some(())
        });
        slurm
    }

    pub(crate) fn command(&self, node: usize, line: &str) -> Command {
        let mut shell = self.machine.program("sh");
        shell.args(["-c", &format!("exec {line}")]).env("XPULSE", XPULSE);
        shell
            .env("SLURM_CONF", self.machine.scratch("slurm.conf"))
            .env("TMPDIR", self.machine.scratch(""));
        self.network.on(node, &shell)
    }

    pub(crate) fn launch(&self, node: usize, name: &str, line: &str) -> Running {
        Running::start(&mut self.command(node, line), self.machine.scratch(&format!("{name}.log")))
    }
}
