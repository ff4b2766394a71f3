//! How devices reach the host and each other: PCIe, the fabric and the topology.

use crossterm::event::KeyCode;
use ratatui_core::layout::HorizontalAlignment::{Left, Right};
use ratatui_core::layout::Rect;
use ratatui_core::text::{Line, Span};
use xpulse_model::catalog::Unit;
use xpulse_model::{
    Accelerator, DeviceMetric, Link, LinkMetric, Missing, PciePath, State, TopologyEdge, human,
};

use super::{KeyResult, UnhandledKey, View, device};
use crate::action::Action;
use crate::canvas::{Canvas, styled, take_top};
use crate::context::RenderContext;
use crate::hint::Hint;
use crate::palette::Palette;
use crate::widgets::page::{Page, Row, Section, value};
use crate::widgets::scroll_to;

const ERRORS: [LinkMetric; 4] = [
    LinkMetric::ErrReplay,
    LinkMetric::ErrRecovery,
    LinkMetric::ErrCrcFlit,
    LinkMetric::ErrCrcData,
];

/// The widest cell of the matrix and the gap after it.
const MATRIX_CELL: usize = 6;

#[derive(Default)]
pub(super) struct Links {
    page: Page,
}

impl View for Links {
    fn draw(&mut self, canvas: &mut Canvas, mut area: Rect, context: &RenderContext) {
        device::draw_picker(canvas, take_top(&mut area, 1), context);
        let sections = [Some(pcie(context)), fabric(context), each_link(context)];
        let sections: Vec<_> =
            sections.into_iter().flatten().chain(topology(context, area.width)).collect();
        self.page.draw(canvas, area, &sections, context.palette);
    }

    fn press(&mut self, key: KeyCode, _: &RenderContext) -> KeyResult {
        if self.page.press(key) { Ok(None) } else { Err(UnhandledKey) }
    }

    fn hints(&self, _: &RenderContext) -> Vec<Hint> {
        vec![Hint::pair("←→", "device"), Hint::pair("↑↓", "scroll")]
    }
}

/// Builds a row for each device. A device that is not ok shows only its state.
fn device_rows(
    context: &RenderContext,
    cells: impl Fn(&Accelerator) -> Vec<Line<'static>>,
) -> Vec<Row> {
    let row = |(position, device): (usize, &Accelerator)| {
        let cells = if device.state == State::Ok {
            cells(device)
        } else {
            vec![device.state.name().into()]
        };
        let row = Row::new([context.device_label(device)].into_iter().chain(cells));
        Row {
            is_selected: position == context.device,
            ..row.with_action(Action::SelectDevice(position))
        }
    };
    context.snapshot.accelerators.iter().enumerate().map(row).collect()
}

fn pcie(context: &RenderContext) -> Section {
    use DeviceMetric::*;
    let palette = context.palette;
    let cells = |device: &Accelerator| {
        let link = |generation, lanes| match (
            device.readings.integer(generation),
            device.readings.integer(lanes),
        ) {
            (Ok(generation), Ok(lanes)) => format!("Gen{generation} x{lanes}").into(),
            _ => styled(human::ABSENT, palette.dim),
        };
        let figures =
            [PcieTx, PcieRx, PcieReplays].map(|metric| value(&device.readings, metric, palette));
        [link(PcieGen, PcieWidth), link(PcieMaxGen, PcieMaxWidth)]
            .into_iter()
            .chain(figures)
            .collect()
    };
    let titles = [
        ("#", Right),
        ("Link", Left),
        ("Best", Left),
        ("Sending", Right),
        ("Receiving", Right),
        ("Replays", Right),
    ];
    Section::table("PCIe", &titles, device_rows(context, cells), palette)
}

/// The sum over the links that are not down. It is absent if any term is absent.
fn sum(links: &[Link], metrics: &[LinkMetric], unit: Unit, palette: &Palette) -> Line<'static> {
    let parts = links
        .iter()
        .filter(|link| link.text(LinkMetric::State) != Ok("down"))
        .flat_map(|link| metrics.iter().map(|&metric| link.number(metric)));
    match parts.reduce(|a, b| Ok(a? + b?)).unwrap_or(Err(Missing::Unsupported)) {
        Ok(sum) => human::quantity(sum, unit).into(),
        Err(_) => styled(human::ABSENT, palette.dim),
    }
}

fn state_mark(link: &Link, palette: &Palette) -> Span<'static> {
    match link.text(LinkMetric::State) {
        Ok("up") => Span::styled("●", palette.ramp(crate::history::Series::Util, 0.6)),
        Ok(_) => "○".into(),
        Err(_) => Span::styled("?", palette.dim),
    }
}

fn fabric(context: &RenderContext) -> Option<Section> {
    let palette = context.palette;
    context.snapshot.accelerators.iter().find(|device| !device.links.is_empty())?;
    let cells = |device: &Accelerator| {
        let links = &device.links;
        let up = links.iter().filter(|link| link.is_up()).count().to_string();
        let is_known = links.iter().all(|link| link[LinkMetric::State].is_ok());
        vec![
            format!("{}/{}", if is_known { &up } else { "?" }, links.len()).into(),
            links.iter().map(|link| state_mark(link, palette)).collect(),
            sum(links, &[LinkMetric::TxRate], Unit::BytesPerSecond, palette),
            sum(links, &[LinkMetric::RxRate], Unit::BytesPerSecond, palette),
            sum(links, &ERRORS, Unit::Count, palette),
        ]
    };
    let titles = [
        ("#", Right),
        ("Up", Left),
        ("Links", Left),
        ("Sending", Right),
        ("Receiving", Right),
        ("Errors", Right),
    ];
    Some(Section::table("Fabric", &titles, device_rows(context, cells), palette))
}

fn each_link(context: &RenderContext) -> Option<Section> {
    use LinkMetric::*;
    let device = context.selected().filter(|device| !device.links.is_empty())?;
    let palette = context.palette;
    let row = |link: &Link| {
        let cell = |metric| value(link, metric, palette);
        let state = Line::from(vec![
            state_mark(link, palette),
            format!(" {}", human::metric(link, State)).into(),
        ]);
        let peer = link.text(RemoteId).ok().and_then(|id| context.snapshot.accelerator(id));
        let remote = peer.map_or_else(|| cell(RemoteType), |peer| peer.title().into());
        let figures = [TxRate, RxRate].into_iter().chain(ERRORS).chain([
            Version,
            RemotePciBusId,
            TxBytes,
            RxBytes,
        ]);
        Row::new([cell(Index), state, remote].into_iter().chain(figures.map(cell)))
    };
    let titles = [
        ("#", Right),
        ("State", Left),
        ("To", Left),
        ("Sending", Right),
        ("Receiving", Right),
        ("Replay", Right),
        ("Recover", Right),
        ("CRC ctl", Right),
        ("CRC data", Right),
        ("Version", Left),
        ("Address", Left),
        ("Sent", Right),
        ("Received", Right),
    ];
    let title = format!("Links of {}", device.title());
    Some(Section::table(title, &titles, device.links.iter().map(row).collect(), palette))
}

/// The abbreviations of `nvidia-smi topo`, which operators know.
fn abbreviation(path: PciePath) -> &'static str {
    match path {
        PciePath::SameBoard => "BRD",
        PciePath::SingleSwitch => "PIX",
        PciePath::MultipleSwitches => "PXB",
        PciePath::HostBridge => "PHB",
        PciePath::NumaNode => "NODE",
        PciePath::System => "SYS",
    }
}

/// The matrix and its legend. It shows as many columns as fit, around the selected device's.
fn topology(context: &RenderContext, page_width: u16) -> Vec<Section> {
    let RenderContext { snapshot, palette, .. } = context;
    let devices = &snapshot.accelerators;
    if snapshot
        .topology
        .iter()
        .all(|edge| edge.pcie.is_none() && edge.fabric_links.unwrap_or(0) == 0)
    {
        return Vec::new();
    }
    let shown = (usize::from(page_width).saturating_sub(8) / MATRIX_CELL).clamp(1, devices.len());
    let first =
        scroll_to(context.device.saturating_sub(shown / 2), context.device, devices.len(), shown);
    let columns = &devices[first..first + shown];

    let row = |(position, device): (usize, &Accelerator)| {
        let own: Vec<_> = snapshot
            .topology
            .iter()
            .filter(|edge| [&*edge.a, &*edge.b].contains(&device.id()))
            .collect();
        let cell = |other: &Accelerator| match own
            .iter()
            .find(|edge| [&*edge.a, &*edge.b].contains(&other.id()))
        {
            _ if other.index() == device.index() => styled("·", palette.dim),
            Some(TopologyEdge { fabric_links: Some(links @ 1..), .. }) => {
                styled(format!("NV{links}"), palette.accent)
            }
            Some(TopologyEdge { pcie: Some(path), .. }) => abbreviation(*path).into(),
            _ => styled(human::ABSENT, palette.dim),
        };
        let row =
            Row::new([context.device_label(device)].into_iter().chain(columns.iter().map(cell)));
        Row {
            is_selected: position == context.device,
            ..row.with_action(Action::SelectDevice(position))
        }
    };
    let indices: Vec<_> = columns.iter().map(|device| device.index().to_string()).collect();
    let titles: Vec<_> = ["#"]
        .into_iter()
        .chain(indices.iter().map(String::as_str))
        .map(|title| (title, Right))
        .collect();
    let matrix =
        Section::table("Topology", &titles, devices.iter().enumerate().map(row).collect(), palette);

    let paths = PciePath::ALL
        .iter()
        .map(|&path| (abbreviation(path), format!("PCIe, across {}", path.crossing())));
    let legend =
        [("NVn", "n fabric links, direct or through switches".to_owned())].into_iter().chain(paths);
    let legend = legend.map(|(short, long)| {
        Row::new([vec![format!("{short:<6}").into(), Span::styled(long, palette.dim)]])
    });
    vec![matrix, Section::lines("Topology legend", legend.collect())]
}
