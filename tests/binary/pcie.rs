//! A card's PCIe link and its slot, on built trees.

use serde_json::{Value, json};

use crate::*;

/// A port's or a card's PCI id, its best link and its current link. A link is GT/s and lanes.
type Hop = ((u16, u16), (f32, u8), (f32, u8));

const GEN5_X16: (f32, u8) = (32.0, 16);
const GEN4_X16: (f32, u8) = (16.0, 16);
const INNER_HOP: (f32, u8) = (2.5, 1);
const EPYC_PORT: (u16, u16) = (0x1022, 0x14ab);
const MI300X: (u16, u16) = (0x1002, 0x74a1);
const B580: (u16, u16) = (0x8086, 0xe20b);

/// A machine whose GPU is the last of `hops`. Returns the GPU's folder too.
fn behind(hops: &[Hop], driver: &str) -> (Machine, String) {
    let (machine, mut folder) = (machine(), "/sys/devices/pci0000:00".to_owned());
    for (bus, ((vendor, device), best, current)) in hops.iter().enumerate() {
        folder = format!("{folder}/0000:{bus:02x}:01.0");
        machine.fill(&folder, &format!("vendor {vendor:#06x}\ndevice {device:#06x}"));
        for (which, (speed, lanes)) in [("max", best), ("current", current)] {
            let files =
                format!("{which}_link_speed {speed:.1} GT/s PCIe\n{which}_link_width {lanes}");
            machine.fill(&folder, &files);
        }
    }
    machine.add_nodes(&folder, driver, &["card0", "renderD128"]);
    (machine, folder)
}

/// The generation and lanes in use, the best of each, and the slot's lanes.
fn link(machine: &Machine) -> Value {
    let device = machine.json("snapshot --window 0")["accelerators"][0].take();
    let names = [
        "sample.pcie_gen",
        "sample.pcie_width",
        "device.pcie_max_gen",
        "device.pcie_max_width",
        "device.pcie_slot_width",
    ];
    names.iter().map(|name| at(&device, name).clone()).collect()
}

#[test]
fn an_instinct_card_has_the_limits_of_its_slot() {
    let direct = |slot, current| {
        link(&behind(&[(EPYC_PORT, slot, current), (MI300X, GEN5_X16, current)], "amdgpu").0)
    };
    assert_eq!(direct(GEN5_X16, (32.0, 4)), json!([5, 4, 5, 16, 16]));
    assert_eq!(direct((16.0, 8), (16.0, 8)), json!([4, 8, 4, 8, 8]));
}

#[test]
fn the_switch_on_an_amd_card_is_not_its_slot() {
    // The ports of an MI210, a Vega 10 and a Navi card.
    for (outer, inner) in [
        ((0x1022, 0x14c7), (0x1002, 0x14c8)),
        ((0x1022, 0x1470), (0x1022, 0x1471)),
        ((0x1002, 0x1478), (0x1002, 0x1479)),
    ] {
        let hops = [
            (EPYC_PORT, (8.0, 8), (8.0, 4)),
            (outer, GEN4_X16, (8.0, 4)),
            (inner, GEN4_X16, GEN4_X16),
            ((0x1002, 0x740f), GEN4_X16, GEN4_X16),
        ];
        assert_eq!(link(&behind(&hops, "amdgpu").0), json!([3, 4, 3, 8, 8]), "{outer:x?}");
    }

    // The switch in an AMD mainboard's chipset is a slot.
    let chipset = [
        (EPYC_PORT, (16.0, 4), (16.0, 4)),
        ((0x1022, 0x57ad), (16.0, 4), (16.0, 4)),
        ((0x1022, 0x57a3), (16.0, 2), (8.0, 2)),
        ((0x1002, 0x67df), (8.0, 16), (8.0, 2)),
    ];
    assert_eq!(link(&behind(&chipset, "amdgpu").0), json!([3, 2, 3, 2, 2]));
}

#[test]
fn the_levels_that_amdgpu_allows_lower_the_limits() {
    let hops = [(EPYC_PORT, GEN5_X16, (8.0, 8)), ((0x1002, 0x7340), GEN4_X16, (8.0, 8))];
    let (machine, folder) = behind(&hops, "amdgpu");
    machine.fill(&folder, "pp_dpm_pcie 0: 2.5GT/s, x1 81Mhz|1: 8.0GT/s, x8 619Mhz *");
    assert_eq!(link(&machine), json!([3, 8, 3, 8, 16]));
}

#[test]
fn a_virtual_machines_port_is_no_slot() {
    let (card, unknown) = ((MI300X, GEN5_X16, (32.0, 8)), json!([5, 8, null, 16, null]));
    let port = |id| (id, GEN5_X16, GEN5_X16);
    for driver in ["amdgpu", "xe", "nouveau"] {
        // QEMU's two root ports, VMware's and Amazon's.
        for id in [(0x1b36, 0x000c), (0x8086, 0x3420), (0x15ad, 0x07a0), (0x1d0f, 0x0200)] {
            assert_eq!(link(&behind(&[port(id), card], driver).0), unknown, "{id:x?}");
        }
        // Hyper-V has no port at all.
        let (machine, _) = behind(&[card], driver);
        assert_absent(
            at(&machine.snapshot(), "accelerators.0"),
            "device.pcie_slot_width",
            "unsupported",
        );
    }

    let switch = port((0x10b5, 0x8796));
    assert_eq!(link(&behind(&[port((0x1b36, 0x000c)), switch, switch, card], "amdgpu").0), unknown);
    let (machine, _) = behind(&[switch, card], "amdgpu");
    assert_eq!(link(&machine), json!([5, 8, 5, 16, 16]));
    machine.fill("/sys/devices/pci0000:00/0000:00:00.0", "vendor 0x8086\ndevice 0x1237");
    assert_eq!(link(&machine), unknown);
}

#[test]
fn an_arc_card_has_the_link_of_its_switch_and_so_does_a_capture_of_it() {
    let hops = [
        ((0x8086, 0xa70d), GEN5_X16, (16.0, 4)),
        ((0x8086, 0xe2ff), (16.0, 8), (16.0, 4)),
        ((0x8086, 0xe2f0), INNER_HOP, INNER_HOP),
        (B580, INNER_HOP, INNER_HOP),
    ];
    let (machine, _) = behind(&hops, "xe");
    assert_eq!(link(&machine), json!([4, 4, 4, 8, 16]));
    assert_eq!(link(&machine.captured_again()), json!([4, 4, 4, 8, 16]));

    let passed_through = [((0x1b36, 0x000c), GEN4_X16, GEN4_X16), (B580, INNER_HOP, INNER_HOP)];
    assert_eq!(link(&behind(&passed_through, "xe").0), json!([null, null, null, null, null]));
}
