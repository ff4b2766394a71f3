//! Jetson boards, as trees built from NVIDIA's documentation and driver sources.

use serde_json::{Value, json};

use crate::*;

const ORIN: &str = "/sys/devices/platform/bus@0/17000000.gpu";
const THOR_ADDRESS: &str = "0000:01:00.0";
const ORIN_UUID: &str = "9f16fab1-0000-4000-8000-000000000001";
const THOR_UUID: &str = "GPU-a7c66ad2-0000-4000-8000-000000000001";
const GPU_TEMPERATURE: &str = "/sys/class/thermal/thermal_zone1/temp";
const NVMAP: &str = "/sys/kernel/debug/nvmap/iovmm/clients";
const NVMAP_HEADER: &str = "CLIENT                        PROCESS      PID        SIZE\n";
const GIB: u64 = 1 << 30;

fn write_all(machine: &Machine, folder: &str, files: &[(&str, &str)]) {
    for (file, text) in files {
        machine.write(&format!("{folder}/{file}"), format!("{text}\n"));
    }
}

/// A board whose GPU driver has not started yet.
fn board(model: &str) -> Machine {
    let board = machine();
    board.write("/sys/firmware/devicetree/base/model", format!("{model}\0"));
    board.write("/sys/firmware/devicetree/base/compatible", "nvidia,p3768\0nvidia,tegra234\0");
    write_all(
        &board,
        "/sys/class/thermal/thermal_zone0",
        &[("type", "cpu-thermal"), ("temp", "61000")],
    );
    let zone = [
        ("type", "gpu-thermal"),
        ("temp", "48500"),
        ("trip_point_0_type", "passive"),
        ("trip_point_0_temp", "70000"),
        ("trip_point_1_type", "critical"),
        ("trip_point_1_temp", "104500"),
    ];
    write_all(&board, "/sys/class/thermal/thermal_zone1", &zone);
    board.add_process(4100, "python3", "python3\0detect.py\0");
    board
}

fn add_devfreq(board: &Machine, device: &str, name: &str) {
    let folder = format!("{device}/devfreq/{name}");
    write_all(board, &folder, &[("cur_freq", "612000000"), ("max_freq", "918000000")]);
    board.link(&format!("{folder}/device"), board.path(device));
    board.link(&format!("/sys/class/devfreq/{name}"), board.path(&folder));
}

/// Each rail is a label and its current in milliamperes, at 5 V.
fn add_ina3221(board: &Machine, rails: [(&str, u32); 3]) {
    let hwmon = "/sys/class/hwmon/hwmon1";
    board.write(&format!("{hwmon}/name"), "ina3221\n");
    for (channel, (label, milliamperes)) in (1..).zip(rails) {
        board.write(&format!("{hwmon}/in{channel}_label"), label);
        board.write(&format!("{hwmon}/in{channel}_input"), "5000\n");
        board.write(&format!("{hwmon}/curr{channel}_input"), milliamperes.to_string());
    }
}

fn start_orin_gpu(board: &Machine) {
    write_all(board, ORIN, &[("load", "735"), ("power/runtime_status", "active")]);
    board.link(&format!("{ORIN}/driver"), "../../../../bus/platform/drivers/gk20a");
    add_devfreq(board, ORIN, "17000000.gpu");
}

fn add_orin_nano_rails(board: &Machine) {
    add_ina3221(board, [("VDD_IN", 2400), ("VDD_CPU_GPU_CV", 1100), ("VDD_SOC", 500)]);
}

fn orin() -> Machine {
    let board = board("NVIDIA Jetson Orin Nano Developer Kit");
    start_orin_gpu(&board);
    add_orin_nano_rails(&board);
    let rows = "user  my secret title  4100  1048576K\nuser  python3  4100  1048576K\n\
        user  idle  77  0K\ntotal  2097152K\n";
    board.write(NVMAP, format!("{NVMAP_HEADER}{rows}"));
    board
}

fn thor() -> Machine {
    let board = board("NVIDIA Jetson AGX Thor Developer Kit");
    let card = board.add_card(THOR_ADDRESS, (0x10de, 0x2b00), "nvidia");
    add_devfreq(&board, &format!("{card}/gpu-gpc-0"), "gpu-gpc-0");
    add_ina3221(&board, [("VDD_GPU", 4400), ("VDD_CPU_SOC_MSS", 1500), ("VIN_SYS_5V0", 900)]);
    write_all(
        &board,
        "/sys/class/hwmon/hwmon2",
        &[("name", "ina238"), ("power1_input", "41500000")],
    );
    board
}

/// Installs an NVML that lists one GPU, and supports only the calls in `answers`.
fn with_nvml(board: Machine, answers: &str) -> Machine {
    let mut board = board.with_nvml("jetson").with_driver("jetson");
    board.script(&format!("[gpu]\n{answers}"));
    board
}

fn orin_with_nvml() -> Machine {
    let mut board = with_nvml(orin(), &format!("UUID = '{ORIN_UUID}'\nName = 'Orin (nvgpu)'"));
    board.script("faults = [{ call = 'RunningProcesses', error = 3 }]");
    board
}

fn thor_with_nvml() -> Machine {
    let answers = format!(
        "UUID = '{THOR_UUID}'\nName = 'NVIDIA Thor'\nUtilizationRates = [90, 0]\n\
        PciInfo = {{ address = '00000000:01:00.0', id = 0x2B0010DE }}\n\
        processes = [{{ pid = 4100, memory = '3072 MiB' }}]"
    );
    with_nvml(thor(), &answers)
}

#[track_caller]
fn only_device(snapshot: &Value) -> &Value {
    assert_eq!(each(&snapshot["accelerators"], "device.index"), json!([0]));
    at(snapshot, "accelerators.0")
}

#[track_caller]
fn assert_is_busy_orin(snapshot: &Value, id: &str) {
    let device = only_device(snapshot);
    let expected = json!({
        "state": "ok",
        "device": {
            "id": id, "vendor": "nvidia", "memory_shared": true, "kernel_driver": "gk20a",
            "clock_core_max_mhz": 918, "temp_shutdown_c": 104.5, "temp_slowdown_c": null
        },
        "sample": {
            "util_percent": 73.5, "clock_core_mhz": 612, "temp_c": 48.5,
            "shared_rail_power_w": 5.5, "system_power_w": 12,
            "memory_used_bytes": 2 * GIB, "memory_free_bytes": 96 * GIB
        }
    });
    assert_includes(device, &expected);
    assert_absent(device, "sample.power_w", "unsupported");
    assert_eq!(each(&snapshot["processes"], "device_id"), json!([id]));
    let process = json!({ "pid": 4100, "name": "python3", "memory_used_bytes": 2 * GIB });
    assert_includes(at(snapshot, "processes.0"), &process);
}

#[track_caller]
fn assert_has_thor_sensors(device: &Value) {
    let expected = json!({
        "state": "ok",
        "device": { "memory_shared": true, "pci": { "bus_id": THOR_ADDRESS, "device_id": "10de:2b00" } },
        "sample": { "clock_core_mhz": 612, "temp_c": 48.5, "power_w": 22, "system_power_w": 41.5 }
    });
    assert_includes(device, &expected);
    assert_absent(device, "sample.shared_rail_power_w", "unsupported");
}

#[track_caller]
fn assert_none_is_free(board: &Machine) {
    let output = board.run("free");
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["0 idle among 1 device"]);
}

#[test]
fn orin_is_read_without_nvml() {
    let snapshot = orin().snapshot();
    assert_is_busy_orin(&snapshot, "jetson-0");
    assert_eq!(
        at(&snapshot, "accelerators.0.device.name"),
        "NVIDIA Jetson Orin Nano Developer Kit"
    );
}

#[test]
fn orin_is_one_device_with_nvml() {
    let board = orin_with_nvml();
    assert_is_busy_orin(&board.snapshot(), ORIN_UUID);
    assert_is_busy_orin(&board.json(&format!("snapshot --timeout 60 -d {ORIN_UUID}")), ORIN_UUID);
}

#[test]
fn agx_orin_has_a_shared_rail_and_no_total() {
    let board = orin();
    add_ina3221(&board, [("VDD_GPU_SOC", 3000), ("VDD_CPU_CV", 400), ("VIN_SYS_5V0", 800)]);
    let snapshot = board.snapshot();
    let sample = json!({ "shared_rail_power_w": 15, "power_w": null, "system_power_w": null });
    assert_includes(&only_device(&snapshot)["sample"], &sample);
}

#[test]
fn thor_has_its_sensors_but_no_load_without_nvml() {
    let snapshot = thor().snapshot();
    let device = only_device(&snapshot);
    assert_has_thor_sensors(device);
    assert_includes(
        device,
        &json!({ "device": { "id": THOR_ADDRESS }, "sample": { "util_percent": null } }),
    );
}

#[test]
fn a_broken_nvidia_driver_is_not_hidden_by_the_sensors() {
    let mut board = thor_with_nvml();
    board.script("faults = [{ call = 'Init', error = 18 }]");
    assert_eq!(states(&board.snapshot()), json!(["inaccessible"]));
    assert_ne!(board.run("check --timeout 60").status.code(), Some(0));
}

#[test]
fn thor_has_the_readings_of_both_drivers() {
    let snapshot = thor_with_nvml().snapshot();
    let device = only_device(&snapshot);
    assert_has_thor_sensors(device);
    let expected = json!({
        "device": { "id": THOR_UUID, "name": "NVIDIA Thor" },
        "sample": { "util_percent": 90, "memory_used_bytes": 3 * GIB }
    });
    assert_includes(device, &expected);
    assert_eq!(device["sources"]["sample.util_percent"], "nvml");
    assert_eq!(device["sources"]["sample.clock_core_mhz"], "sysfs");
    assert_eq!(each(&snapshot["processes"], "device_id"), json!([THOR_UUID]));
}

#[test]
fn the_device_keeps_its_row_when_nvml_answers_second() {
    for (mut board, id) in [(orin_with_nvml(), ORIN_UUID), (thor_with_nvml(), THOR_UUID)] {
        board.script("faults = [{ call = 'Init', hang = true }]");
        let mut stream = board.stream();
        let first =
            stream.until("a temperature", |it| it["accelerators"][0]["sample"]["temp_c"] == 48.5);
        assert_ne!(only_device(&first)["device"]["id"], id);
        board.script("faults = []");
        let later = stream.until("NVML's id", |it| it["accelerators"][0]["device"]["id"] == id);
        assert_eq!(only_device(&later)["sample"]["temp_c"], 48.5);
        assert!(stream.seen.iter().all(|it| it["accelerators"][1].is_null()));
        let events: Vec<_> =
            stream.seen.iter().flat_map(|it| it["events"].as_array().unwrap()).collect();
        assert!(events.iter().all(|it| it["severity"] == "info"), "{events:?}");
    }
}

#[test]
fn a_gpu_and_sensors_that_appear_late_join_the_row_of_nvml() {
    let answers = format!("UUID = '{ORIN_UUID}'\nName = 'Orin (nvgpu)'");
    let board = with_nvml(board("NVIDIA Jetson Orin Nano Developer Kit"), &answers);
    let mut stream = board.stream();
    stream.until("NVML's row alone", |it| {
        collector(it, "jetson")["status"] == "absent" && it["accelerators"][0]["state"] == "ok"
    });
    start_orin_gpu(&board);
    stream.until("the load", |it| it["accelerators"][0]["sample"]["util_percent"] == 73.5);
    add_orin_nano_rails(&board);
    let snapshot =
        stream.until("the rails", |it| it["accelerators"][0]["sample"]["system_power_w"] == 12);
    assert_eq!(only_device(&snapshot)["device"]["id"], ORIN_UUID);
    assert_eq!(collector(&snapshot, "jetson")["status"], "ok");
}

#[test]
fn a_fault_that_either_driver_sees_is_shown() {
    let board = orin_with_nvml();
    let mut stream = board.stream();
    stream.until("both drivers", |it| {
        let device = &it["accelerators"][0];
        device["device"]["id"] == ORIN_UUID && device["sample"]["temp_c"] == 48.5
    });
    board.remove("/sys/class/devfreq");
    stream.until("the lost Orin", |it| states(it) == json!(["lost"]));

    let mut board = thor_with_nvml();
    let mut stream = board.stream();
    stream.until("the load", |it| it["accelerators"][0]["sample"]["util_percent"] == 90);
    board.script("faults = [{ gpu = 0, error = 15 }]");
    let snapshot = stream.until("the lost Thor", |it| states(it) == json!(["lost"]));
    assert_absent(only_device(&snapshot), "sample.temp_c", "lost");
}

#[test]
fn a_gpu_that_is_powered_off_has_no_clock_or_temperature() {
    let board = orin();
    board.write(GPU_TEMPERATURE, "-256000\n");
    assert_absent(only_device(&board.snapshot()), "sample.temp_c", "asleep");

    board.write(GPU_TEMPERATURE, "48500\n");
    write_all(&board, ORIN, &[("load", "0"), ("power/runtime_status", "suspended")]);
    let snapshot = board.snapshot();
    let device = only_device(&snapshot);
    assert_includes(
        device,
        &json!({ "state": "ok", "sample": { "util_percent": 0, "system_power_w": 12 } }),
    );
    assert_absent(device, "sample.temp_c", "asleep");
    assert_absent(device, "sample.clock_core_mhz", "asleep");
    assert_eq!(board.run("check --timeout 60").status.code(), Some(0));
}

#[test]
fn an_idle_gpu_is_left_alone_until_it_can_have_powered_off() {
    let board = orin();
    let idle = [("load", "0"), ("power/control", "auto"), ("power/autosuspend_delay_ms", "600000")];
    write_all(&board, ORIN, &idle);
    let mut stream = board.stream();
    stream.until("the idle GPU", |it| it["accelerators"][0]["sample"]["util_percent"] == 0);
    board.write(&format!("{ORIN}/load"), "500\n");
    board.write(GPU_TEMPERATURE, "40000\n");
    stream.until("the next samples", |it| it["accelerators"][0]["sample"]["temp_c"] == 40);
    assert_ne!(only_device(&stream.skip(2))["sample"]["util_percent"], 50);
}

#[test]
fn check_passes_on_healthy_boards() {
    for board in [orin(), orin_with_nvml(), thor(), thor_with_nvml()] {
        let output = board.run("check --timeout 60");
        assert_eq!(output.status.code(), Some(0), "{output:?}");
    }
}

#[test]
fn free_names_a_gpu_only_if_it_is_known_to_be_unused() {
    for board in [orin(), orin_with_nvml()] {
        board.write(&format!("{ORIN}/load"), "0\n");
        assert_none_is_free(&board);
        board.write(NVMAP, format!("{NVMAP_HEADER}total 0K\n"));
        assert_eq!(board.text("free"), "0\n");
        board.remove(NVMAP);
        assert_none_is_free(&board);
    }
    assert_none_is_free(&thor());
    let mut board = thor_with_nvml();
    board.script("gpu = { UtilizationRates = [0, 0], processes = [] }");
    assert_eq!(board.text("free"), format!("{THOR_UUID}\n"));
}

#[test]
fn a_table_of_clients_in_another_format_gives_no_number() {
    let board = orin();
    board.write(NVMAP, format!("{NVMAP_HEADER}user python3 4100 2G\n"));
    let snapshot = board.snapshot();
    assert_absent(only_device(&snapshot), "sample.memory_used_bytes", "invalid");
    assert_eq!(snapshot["processes"], json!([]));
}

#[test]
fn a_capture_reads_like_the_board() {
    let copy = orin().captured_again();
    assert_is_busy_orin(&copy.snapshot(), "jetson-0");
    assert!(!std::fs::read_to_string(copy.path(NVMAP)).unwrap().contains("secret"));
    assert_has_thor_sensors(only_device(&thor().captured_again().snapshot()));
}

#[test]
fn the_display_and_video_nodes_are_not_accelerators() {
    let board = orin();
    for (minor, driver) in [(128, "drm"), (129, "nv_platform")] {
        let folder = format!("/sys/devices/platform/{driver}");
        board.write(&format!("{folder}/uevent"), format!("DRIVER={driver}\n"));
        board.link(&format!("/sys/class/drm/renderD{minor}/device"), board.path(&folder));
    }
    assert_is_busy_orin(&board.snapshot(), "jetson-0");
}

#[test]
fn another_machine_starts_no_worker_unless_it_is_named() {
    let other = machine();
    let mali = "/sys/devices/platform/fb000000.gpu";
    other.link(&format!("{mali}/driver"), "../../../bus/platform/drivers/mali");
    add_devfreq(&other, mali, "fb000000.gpu");
    let names = each(&other.snapshot()["collectors"], "name");
    assert!(!names.as_array().unwrap().contains(&json!("jetson")), "{names}");
    assert_eq!(collector(&other.json("snapshot --drivers jetson"), "jetson")["status"], "absent");
    assert_contains(&orin().text("doctor"), &["jetson", "integrated GPU is read from sysfs"]);
}
