//! The machine around the devices.

use serde_json::json;

use crate::*;

#[test]
fn the_host_is_read_from_its_files() {
    let machine = machine();
    machine.write("/sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "3000000\n");
    machine.write("/sys/devices/system/cpu/cpu1/cpufreq/scaling_cur_freq", "2000000\n");
    machine.write("/proc/diskstats", "259 0 nvme0n1 10 0 2048 0 20 0 4096 0 0 500 0\n259 1 nvme0n1p1 1 0 1 0 1 0 1 0 0 1 0\n7 0 loop0 1 0 1 0 1 0 1 0 0 1 0\n");
    machine.write("/sys/block/nvme0n1/size", "1");
    machine.write("/sys/block/loop0/size", "1");
    machine.write("/proc/net/dev", "Inter-|\n face |\n lo: 1 1 0 0 0 0 0 0 1 1 0 0 0 0 0 0\n eth0: 100 1 2 3 0 0 0 0 200 1 4 5 0 0 0 0\n");
    machine.write("/sys/class/net/eth0/operstate", "up\n");
    machine.write("/sys/class/net/eth0/speed", "100000\n");
    machine.write(
        "/proc/self/mounts",
        "proc /proc proc rw 0 0\n/dev/sda1 /my\\040data xfs rw 0 0\n/dev/sda1 /bind xfs rw 0 0\n",
    );
    machine.write("/my data/file", "");
    for (file, text) in [
        ("state", "1: DOWN"),
        ("phys_state", "2: Polling"),
        ("rate", "400 Gb/sec (4X NDR)"),
        ("counters/port_rcv_data", "25"),
        ("counters/link_downed", "255"),
        ("counters/symbol_error", "N/A (no PMA)"),
    ] {
        machine.write(&format!("/sys/class/infiniband/mlx5_0/ports/1/{file}"), text);
    }

    let snapshot = machine.snapshot();
    let host = &snapshot["host"];
    assert_includes(
        host,
        &json!({
            "cpu": { "core_count": 2, "load1": 1.5, "load5": 1.25, "load15": 1, "freq_mhz": 2500 },
            "memory": { "total_bytes": 128u64 << 30, "used_bytes": 32u64 << 30, "cached_bytes": 1 << 30 },
            "block_devices": [{ "name": "nvme0n1", "read_bytes": 1 << 20, "written_bytes": 2 << 20 }],
            "network": [{ "name": "eth0", "speed_bps": 12_500_000_000u64, "rx_bytes": 100, "tx_bytes": 200, "rx_errors": 2, "tx_dropped": 5 }],
            "filesystems": [{ "mount_point": "/my data", "type": "xfs" }],
            "infiniband": [{ "device": "mlx5_0", "state": "down", "physical_state": "polling", "speed_bps": 50_000_000_000u64, "rx_bytes": 100, "link_downed": 255 }]
        }),
    );
    assert_absent(at(host, "infiniband.0"), "symbol_errors", "unsupported");
    assert_absent(host, "memory.swap_used_bytes", "unsupported");
    assert_absent(host, "cpu.util_percent", "warming_up");
}

#[test]
fn an_adapters_own_counters_fill_in_for_the_standard_ones() {
    let machine = machine();
    machine.fill(
        "/sys/class/infiniband",
        "
        efa_0/ports/1/counters/port_rcv_data N/A (no PMA)
        efa_0/ports/1/hw_counters/rx_bytes 1001
        efa_0/ports/1/hw_counters/tx_bytes 2001
        efa_0/ports/1/hw_counters/rx_pkts 11
        efa_0/ports/1/hw_counters/tx_pkts 21
        efa_0/ports/1/hw_counters/rx_drops 3
        mlx5_0/ports/1/counters/port_rcv_data 25
        mlx5_0/ports/1/counters/symbol_error many
        mlx5_0/ports/1/hw_counters/rx_bytes 1
        mlx5_0/ports/1/hw_counters/out_of_buffer 4
        mlx5_0/ports/1/hw_counters/out_of_sequence 5
        mlx5_0/ports/1/hw_counters/packet_seq_err 6
        mlx5_0/ports/1/hw_counters/local_ack_timeout_err 7
        mlx5_0/ports/1/hw_counters/rx_icrc_encapsulated 8
        bnxt_re0/ports/1/hw_counters/rx_out_of_buffer 14
        bnxt_re0/ports/1/hw_counters/oos_drop_count 15
        bnxt_re0/ports/1/hw_counters/seq_err_naks_rcvd 16
        bnxt_re0/ports/1/hw_counters/to_retransmits 17
        bnxt_re0/ports/1/hw_counters/tx_roce_discards 18
    ",
    );
    let ports = machine.snapshot()["host"]["infiniband"].take();
    assert_includes(
        &ports,
        &json!([
            { "rx_bytes": 1001, "tx_bytes": 2001, "rx_packets": 11, "tx_packets": 21, "rx_drops": 3 },
            { "rx_bytes": 100, "rx_drops": 4, "out_of_sequence": 5, "sequence_errors": 6, "ack_timeouts": 7, "checksum_errors": 8 },
            { "rx_drops": 14, "out_of_sequence": 15, "sequence_errors": 16, "ack_timeouts": 17, "tx_discards": 18 }
        ]),
    );
    assert_absent(&ports[0], "ack_timeouts", "unsupported");
    assert_absent(&ports[1], "symbol_errors", "invalid");
}

#[test]
fn cpu_use_follows_the_counters() {
    let machine = machine();
    let mut stream = machine.stream();
    stream.until("the first reading", |snapshot| at(snapshot, "host.cpu.core_count") == 2);
    machine.write("/proc/stat", "cpu0 101 0 1 10 0 0 0 0\ncpu1 11 0 1 70 20 0 0 10\n");
    let snapshot =
        stream.until("a rate", |snapshot| at(snapshot, "host.cpu.util_percent").is_number());
    let expected = json!({ "util_percent": 60, "iowait_percent": 10, "steal_percent": 5, "per_core_percent": [100, 20] });
    assert_includes(at(&snapshot, "host.cpu"), &expected);
}

#[test]
fn the_real_host_can_be_read() {
    let snapshot = machine().without_root().json("snapshot --window 0.5");
    assert!(at(&snapshot, "host.cpu.util_percent").is_number());
    assert!(at(&snapshot, "host.memory.total_bytes").as_u64().unwrap() > 1 << 26);
}
