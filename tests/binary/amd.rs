//! AMD GPUs, on built trees.

use serde_json::{Value, json};

use crate::*;

const ADDRESS: &str = "0000:03:00.0";

fn radeon() -> (Machine, String) {
    let machine = machine();
    let folder = machine.add_radeon(ADDRESS, 0);
    (machine, folder)
}

fn device(machine: &Machine) -> Value {
    machine.json("snapshot --window 0")["accelerators"][0].take()
}

/// Each field is its offset, its bytes and its value.
fn table(version: (u8, u8), size: usize, fields: &[(usize, usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0xff; size];
    bytes[..4].copy_from_slice(&[size as u8, (size >> 8) as u8, version.0, version.1]);
    for &(offset, width, value) in fields {
        bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

/// What a card with no file but `gpu_metrics` shows.
fn read_table(bytes: &[u8]) -> Value {
    let machine = machine();
    let folder = machine.add_drm(ADDRESS, (0x1002, 0x74a1), "amdgpu", 0);
    machine.write(&format!("{folder}/gpu_metrics"), bytes);
    device(&machine)
}

#[test]
fn every_version_of_gpu_metrics_is_read() {
    for (content, size) in [(1, 96), (2, 104), (3, 120)] {
        let fields = [
            (4, 50),
            (6, 70),
            (8, 60),
            (16, 88),
            (18, 33),
            (20, 5),
            (22, 250),
            (40, 2100),
            (58, 1000),
            (74, 8),
            (76, 160),
        ];
        assert_includes(
            &read_table(&table((1, content), size, &fields.map(|(at, value)| (at, 2, value))))["sample"],
            &json!({
                "temp_c": 50, "hotspot_temp_c": 70, "memory_temp_c": 60, "util_percent": 88, "memory_bandwidth_util_percent": 33,
                "video_util_percent": 5, "power_w": 250, "clock_core_mhz": 2100, "clock_mem_mhz": 1000, "pcie_width": 8, "pcie_gen": 4
            }),
        );
    }

    let instinct = json!({
        "sample": {
            "temp_c": 70, "memory_temp_c": 60, "power_w": 700, "util_percent": 88, "memory_bandwidth_util_percent": 33,
            "energy_j": 1000, "clock_core_mhz": 2100, "clock_mem_mhz": 1300, "pcie_width": 16, "pcie_gen": 5
        },
        "health_counters": { "pcie_replay_counter": 7 },
        "links": [{ "index": 0, "rx_bytes": 2048, "tx_bytes": 3072 }]
    });
    for (content, size, [energy, core, memory, lanes, replays, read, written]) in [
        (4, 288, [24, 240, 280, 48, 88, 104, 168]),
        (5, 360, [88, 312, 352, 112, 152, 176, 240]),
        (6, 1664, [16, 264, 304, 60, 104, 128, 192]),
        (7, 2208, [24, 296, 336, 68, 112, 136, 200]),
        (8, 3872, [24, 296, 336, 68, 112, 136, 200]),
    ] {
        let words = [
            (4, 70),
            (6, 60),
            (10, 700),
            (12, 88),
            (14, 33),
            (core, 2100),
            (memory, 1300),
            (lanes, 16),
            (lanes + 2, 320),
        ];
        let wide = [(energy, 8, 1000 << 16), (replays, 8, 7), (read, 8, 2), (written, 8, 3)];
        let fields = [&words.map(|(at, value)| (at, 2, value))[..], &wide].concat();
        assert_includes(&read_table(&table((1, content), size, &fields)), &instinct);
    }

    // An id, a width and a value, out of order and with one record that xpulse does not know.
    let records: [(u64, usize, u64); 15] = [
        (99, 1, 1),
        (3, 2, 700),
        (0, 2, 70),
        (1, 2, 60),
        (4, 2, 88),
        (5, 2, 33),
        (7, 8, 1000 << 16),
        (16, 2, 16),
        (17, 2, 320),
        (25, 8, 7),
        (29, 8, 2),
        (30, 8, 3),
        (31, 2, 1),
        (33, 2, 2100),
        (37, 2, 1300),
    ];
    let (mut fields, mut size) = (vec![(4, 4, 15)], 8);
    for (id, width, value) in records {
        fields.extend([
            (size, 8, 1 | id << 10 | u64::from(width.ilog2()) << 21),
            (size + 8, width, value),
        ]);
        size += 8 + width;
    }
    let described = read_table(&table((1, 9), size, &fields));
    assert_includes(&described, &instinct);
    assert_eq!(at(&described, "links.0.state"), "up");

    let apu = json!({ "device": { "memory_shared": true }, "sample": { "temp_c": 38.5, "clock_core_mhz": 800, "clock_mem_mhz": 400 } });
    for (content, size) in [(1, 120), (2, 128), (3, 152), (4, 168)] {
        assert_includes(
            &read_table(&table((2, content), size, &[(4, 2, 3850), (64, 2, 800), (68, 2, 400)])),
            &apu,
        );
    }
    let strix = read_table(&table(
        (3, 0),
        264,
        &[(4, 2, 3850), (174, 2, 800), (186, 2, 400), (112, 4, 9500)],
    ));
    assert_includes(&strix, &apu);
    assert_eq!(at(&strix, "sample.power_w"), 9.5);
}

#[test]
fn throttle_reasons_come_in_three_forms_and_a_cool_hotspot_is_none() {
    let reasons = |bytes: Vec<u8>| read_table(&bytes)["sample"]["throttle_reasons"].take();
    let common = |hotspot, word| reasons(table((1, 3), 120, &[(6, 2, hotspot), (112, 8, word)]));
    assert_eq!(common(41, 1 << 36), json!([]));
    assert_eq!(common(104, 1 << 36), json!(["sw_thermal"]));
    assert_eq!(
        common(41, 1 | 1 << 16 | 1 << 46),
        json!(["sw_power_cap", "hw_slowdown", "current_limit"])
    );
    assert_eq!(
        reasons(table((1, 5), 360, &[(104, 4, 0b10010)])),
        json!(["sw_power_cap", "sw_thermal"])
    );

    let (machine, folder) = radeon();
    let residencies = |power| table((1, 6), 1664, &[(36, 4, 0), (40, 4, power), (44, 4, 900)]);
    machine.write(&format!("{folder}/gpu_metrics"), residencies(5));
    let (mut stream, path) = (machine.stream(), "accelerators.0.sample.throttle_reasons");
    stream
        .until("old throttling to count for nothing", |snapshot| *at(snapshot, path) == json!([]));
    machine.write(&format!("{folder}/gpu_metrics"), residencies(6));
    stream.until("the power limit", |snapshot| *at(snapshot, path) == json!(["sw_power_cap"]));
}

#[test]
fn a_bad_file_costs_its_own_reading_and_gives_its_reason() {
    let (power, metrics) = ("hwmon/hwmon3/power1_average", "gpu_metrics");
    for (file, content, name, reason) in [
        ("gpu_busy_percent", &b""[..], "util_percent", "invalid"),
        ("gpu_busy_percent", b"101\n", "util_percent", "invalid"),
        ("gpu_busy_percent", b"\xff\xfe", "util_percent", "invalid"),
        (power, b"65535\n", "power_w", "invalid"),
        (power, b"4294967295\n", "power_w", "invalid"),
        (power, b"2147483632\n", "power_w", "invalid"),
        ("hwmon/hwmon3/temp2_input", b"511000\n", "hotspot_temp_c", "invalid"),
        ("mem_info_vram_used", b"18446744073709551615\n", "memory_used_bytes", "invalid"),
        ("mem_info_vram_used", b"17179869185\n", "memory_used_bytes", "invalid"),
        (metrics, &table((1, 3), 120, &[(112, 8, 0)])[..119], "throttle_reasons", "invalid"),
        (metrics, &table((9, 9), 120, &[(112, 8, 0)]), "throttle_reasons", "unsupported"),
    ] {
        let (machine, folder) = radeon();
        machine.write(&format!("{folder}/{file}"), content);
        machine.write(&format!("{folder}/hwmon/hwmon3/temp1_input"), "57000\r\n\0\0\0\0");
        let device = device(&machine);
        assert_absent(&device, &format!("sample.{name}"), reason);
        assert_includes(
            &device,
            &json!({ "state": "ok", "sample": { "temp_c": 57, "clock_core_mhz": 2100 } }),
        );
    }

    let (machine, folder) = radeon();
    machine.remove(&format!("{folder}/gpu_busy_percent"));
    machine.write(&format!("{folder}/gpu_busy_percent/in-the-way"), "");
    assert_absent(&device(&machine), "sample.util_percent", "error");
    assert_absent(&device(&machine), "derived.effective_util_percent", "error");
}

#[test]
fn the_link_is_the_slots_and_not_the_one_inside_the_card() {
    let machine = machine();
    let mut folder = "/sys/devices/pci0000:00".to_owned();
    for (address, vendor, speed, width) in [
        ("0000:00:01.0", "0x1022", 8, 8),
        ("0000:01:00.0", "0x1002", 8, 4),
        ("0000:02:00.0", "0x1002", 16, 16),
        (ADDRESS, "0x1002", 16, 16),
    ] {
        folder = format!("{folder}/{address}");
        machine.fill(&folder, &format!("vendor {vendor}\ncurrent_link_speed {speed}.0 GT/s PCIe\ncurrent_link_width {width}"));
    }
    machine.add_nodes(&folder, "amdgpu", &["card1"]);
    assert_includes(&device(&machine)["sample"], &json!({ "pcie_gen": 3, "pcie_width": 4 }));
}

#[test]
fn ras_counts_are_summed_unless_a_block_will_not_answer() {
    let (machine, folder) = radeon();
    machine.fill(
        &folder,
        "
        ras/umc_err_count ue: 1|ce: 54731746511|de: 2
        ras/gfx_err_count ue: 2|ce: 4
        ras/gpu_vram_bad_pages 0x00000001 : 0x00001000 : R|0x00000002 : 0x00001000 : P
    ",
    );
    assert_includes(
        &device(&machine)["health_counters"],
        &json!({
            "ecc_corrected_volatile": 54_731_746_511u64, "ecc_uncorrected_volatile": 1, "ecc_deferred_volatile": 2,
            "ras_corrected": 54_731_746_515u64, "ras_uncorrected": 3, "retired_pages": 1, "retired_pages_pending": true, "remap_failure": false
        }),
    );
    machine.fill(&folder, "ras/gfx_err_count Query currently inaccessible");
    assert_includes(
        &device(&machine)["health_counters"],
        &json!({ "ras_uncorrected": null, "ecc_uncorrected_volatile": 1 }),
    );
}

#[test]
fn an_apu_shows_both_pools_and_what_the_host_has_left() {
    let (machine, folder) = radeon();
    machine.fill(
        &folder,
        "
        hwmon/hwmon3/in1_input 900
        mem_info_vram_total 536870912
        mem_info_vram_used 536870912
        mem_info_gtt_total 17179869184
        mem_info_gtt_used 3758096384
    ",
    );
    machine.write("/proc/meminfo", "MemTotal: 33554432 kB\nMemAvailable: 6291456 kB\n");
    machine.add_client(
        500,
        7,
        "dri/renderD128",
        "drm-client-id: 1|drm-memory-vram: 1 MiB|drm-memory-gtt: 2 MiB|drm-memory-cpu: 9 MiB",
    );
    assert_eq!(at(&machine.snapshot(), "processes.0.memory_used_bytes"), 3 << 20);
    assert_contains(&machine.text("snapshot"), &["4.0 GiB shared, 6.0 GiB free"]);
}

#[test]
fn an_mi300_is_one_gpu_with_partitions_and_rocm_load_is_unknown_rather_than_zero() {
    let (machine, folder) = radeon();
    machine.fill(&folder, "current_compute_partition DPX\ncurrent_memory_partition NPS1");
    machine.write(
        &format!("{folder}/gpu_metrics"),
        table((1, 6), 1664, &[(306, 2, 2), (312, 4, 10), (480, 4, 80), (484, 4, 100)]),
    );
    for (card, render) in [("card1", "renderD129"), ("card2", "renderD130")] {
        machine.add_nodes(
            &format!("/sys/devices/platform/amdgpu_xcp_{card}"),
            "amdgpu_xcp",
            &[card, render],
        );
    }
    machine.fill(
        "/sys/class/kfd/kfd",
        "
        topology/nodes/0/gpu_id 0
        topology/nodes/1/gpu_id 11
        topology/nodes/1/properties location_id 768|domain 0|drm_render_minor 128|hive_id 77
        topology/nodes/2/gpu_id 12
        topology/nodes/2/properties location_id 769|domain 0|drm_render_minor 129|hive_id 77
        proc/500/vram_11 0
        proc/500/vram_12 8589934592
        proc/501/vram_11 0
        proc/501/queues/0/gpuid 11
        proc/502/vram_11 0
    ",
    );
    machine.add_client(
        500,
        7,
        "dri/renderD129",
        "drm-driver: amdgpu|drm-client-id: 1|drm-pdev: 0000:03:00.0|drm-memory-vram: 8000 MiB",
    );
    let snapshot = machine.snapshot();
    assert_includes(
        &snapshot,
        &json!({
            "accelerators": [{
                "device": { "compute_partition": "DPX", "memory_partition": "NPS1", "fabric_group": "77" },
                "partitions": [{ "id": "0000:03:00.0/0", "util_percent": 10 }, { "name": "renderD129", "util_percent": 90 }]
            }],
            "processes": [
                { "pid": 500, "kind": "compute", "partition_id": "0000:03:00.0/1", "memory_used_bytes": 8u64 << 30 },
                { "pid": 501, "partition_id": "0000:03:00.0/0", "memory_used_bytes": 0 }
            ]
        }),
    );
    assert_absent(at(&snapshot, "processes.0"), "sm_util_percent", "unsupported");
}
