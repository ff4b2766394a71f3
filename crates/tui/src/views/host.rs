//! The Host view: CPU, memory, disks, network and xpulse's own collectors.

use crossterm::event::KeyCode;
use ratatui_core::layout::HorizontalAlignment::{Left, Right};
use ratatui_core::layout::Rect;
use ratatui_core::text::Span;
use xpulse_model::HostMetric::*;
use xpulse_model::catalog::Unit;
use xpulse_model::{
    Collector, CollectorMetric, DiskMetric, FilesystemMetric, InterfaceMetric, Metric, Missing,
    PortMetric, Record, Severity, human,
};

use super::{KeyResult, UnhandledKey, View};
use crate::canvas::{Canvas, styled};
use crate::context::RenderContext;
use crate::hint::Hint;
use crate::history::Series;
use crate::palette::Palette;
use crate::widgets::meter::{meter, sparkline};
use crate::widgets::page::{self, Page, Row, Section, value};

const CORE_WIDTH: usize = 19;
const MAX_CORE_LINES: usize = 10;

#[derive(Default)]
pub(super) struct HostView {
    page: Page,
}

impl View for HostView {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: &RenderContext) {
        let mut sections = sections(context, area.width);
        sections.push(collectors(context, area.width));
        self.page.draw(canvas, area, &sections, context.palette);
    }

    fn press(&mut self, key: KeyCode, _: &RenderContext) -> KeyResult {
        if self.page.press(key) { Ok(None) } else { Err(UnhandledKey) }
    }

    fn hints(&self, _: &RenderContext) -> Vec<Hint> {
        vec![Hint::pair("↑↓", "scroll")]
    }
}

pub(super) fn sections(context: &RenderContext, page_width: u16) -> Vec<Section> {
    fn table<M: Metric>(
        title: &str,
        rows: &[Record<M>],
        metrics: &[M],
        palette: &Palette,
    ) -> Option<Section> {
        (!rows.is_empty()).then(|| Section::records(title, rows, metrics, palette))
    }
    let host = &context.snapshot.host;
    let palette = context.palette;
    let disks = {
        use DiskMetric::*;
        table(
            "Disks",
            &host.block_devices,
            &[Name, ReadRate, WriteRate, Busy, ReadsRate, WritesRate],
            palette,
        )
    };
    let network = {
        use InterfaceMetric::*;
        let metrics =
            [Name, State, RxRate, TxRate, Speed, RxErrors, TxErrors, RxDropped, TxDropped];
        table("Network", &host.network, &metrics, palette)
    };
    let infiniband = {
        use PortMetric::*;
        let metrics = [
            Device,
            Port,
            State,
            RxRate,
            TxRate,
            LinkDowned,
            SymbolErrors,
            RxErrors,
            TxDiscards,
            Speed,
            PhysicalState,
            LinkLayer,
            LinkRecoveries,
            IntegrityErrors,
            BufferOverruns,
        ];
        table("InfiniBand", &host.infiniband, &metrics, palette)
    };
    let all = [
        Some(cpu(context, page_width)),
        Some(memory(context, page_width)),
        filesystems(context),
        disks,
        network,
        infiniband,
    ];
    all.into_iter().flatten().collect()
}

fn facts(facts: &[(&str, String)], palette: &Palette) -> Vec<Span<'static>> {
    let spans = |(label, text): &(&str, String)| {
        [Span::styled(format!("{label} "), palette.dim), format!("{text}   ").into()]
    };
    facts.iter().flat_map(spans).collect()
}

fn cpu(context: &RenderContext, page_width: u16) -> Section {
    let host = &context.snapshot.host.readings;
    let palette = context.palette;
    let width = usize::from(page_width).saturating_sub(4);
    let text = |metric| human::metric(host, metric);
    let mut total = meter(host.number(CpuUtil).ok(), (width / 5).min(30), Series::Util, palette);
    total.push(Span::styled(format!(" {:>4}   ", text(CpuUtil)), palette.strong));
    total.extend(facts(&[("I/O wait", text(CpuIowait)), ("steal", text(CpuSteal))], palette));
    let load = [Load1, Load5, Load15].map(text).join(" ");
    let more =
        facts(&[("load", load), ("cores", text(CoreCount)), ("clock", text(CpuFreq))], palette);
    let mut rows = if width >= 130 {
        vec![Row::new([[total, more].concat()])]
    } else {
        vec![Row::new([total]), Row::new([more])]
    };

    let cores = host.series(CpuPerCore).unwrap_or_default();
    let across = (width / CORE_WIDTH).max(1);
    if cores.len().div_ceil(across) <= MAX_CORE_LINES {
        let core = |(number, percent): (usize, &Option<f64>)| {
            let mut spans = vec![Span::styled(format!("{number:>3} "), palette.dim)];
            spans.extend(meter(
                *percent,
                (width / across).saturating_sub(10),
                Series::Util,
                palette,
            ));
            let figure = percent
                .map_or(human::ABSENT.into(), |percent| human::quantity(percent, Unit::Percent));
            spans.push(format!("{figure:>5} ").into());
            spans
        };
        let tiles: Vec<_> = cores.iter().enumerate().map(core).collect();
        rows.extend(tiles.chunks(across).map(|line| Row::new([line.concat()])));
    } else {
        let across = (width.saturating_sub(5) / 16 * 16).max(8);
        for (line, percents) in cores.chunks(across).enumerate() {
            let first = Span::styled(format!("{:>4} ", line * across), palette.dim);
            rows.push(Row::new([[
                vec![first],
                sparkline(percents.iter().copied(), Series::Util, palette),
            ]
            .concat()]));
        }
    }
    Section::lines("CPU", rows).full_width()
}

fn share(part: Result<f64, Missing>, whole: Result<f64, Missing>) -> Option<f64> {
    Some(100.0 * part.ok()? / whole.ok().filter(|&whole| whole > 0.0)?)
}

fn memory(context: &RenderContext, page_width: u16) -> Section {
    let host = &context.snapshot.host.readings;
    let palette = context.palette;
    let cells = page::line_width(page_width).saturating_sub(26);
    let row = |(label, part, whole): (&str, _, _)| {
        let part = host.number(part);
        let whole = host.number(whole);
        let figure =
            if whole == Ok(0.0) { "none".into() } else { human::against(part, whole, Unit::Bytes) };
        let mut spans = vec![format!("{label:<10}{figure:>14}  ").into()];
        spans.extend(meter(share(part, whole), cells, Series::Memory, palette));
        Row::new([spans])
    };
    let rows = [
        ("Used", MemoryUsed, MemoryTotal),
        ("Available", MemoryAvailable, MemoryTotal),
        ("Cached", MemoryCached, MemoryTotal),
        ("Swap", SwapUsed, SwapTotal),
    ];
    Section::lines("Memory", rows.map(row).into())
}

fn filesystems(context: &RenderContext) -> Option<Section> {
    use FilesystemMetric::*;
    let mounts = &context.snapshot.host.filesystems;
    let palette = context.palette;
    let row = |mount: &Record<FilesystemMetric>| {
        let used = mount.number(Used);
        let total = mount.number(Total);
        let (figure, gauge) = match total {
            Err(Missing::TimedOut) => {
                (human::ABSENT.into(), styled("▲ no answer", palette.warning))
            }
            _ => (
                human::against(used, total, Unit::Bytes),
                meter(share(used, total), 10, Series::Memory, palette).into(),
            ),
        };
        let cell = |metric| value(mount, metric, palette);
        Row::new([cell(MountPoint), figure.into(), gauge, cell(Available), cell(Type)])
    };
    let titles =
        [("Mounted on", Left), ("Used", Right), ("", Left), ("Available", Right), ("Type", Left)];
    (!mounts.is_empty())
        .then(|| Section::table("File systems", &titles, mounts.iter().map(row).collect(), palette))
}

fn collectors(context: &RenderContext, page_width: u16) -> Section {
    let palette = context.palette;
    let rows = |collector: &Collector| {
        let (mark, alarm) = palette.alarm(if collector.status.is_fault() {
            Severity::Critical
        } else {
            Severity::Info
        });
        let cpu = collector
            .cost
            .number(CollectorMetric::Cpu)
            .map_or(human::ABSENT.into(), |cpu| format!("{cpu:.2}%"));
        let sample = human::metric(&collector.cost, CollectorMetric::SampleTime);
        let mut first = vec![
            Span::styled(format!("{:<10}", collector.name), palette.strong),
            Span::styled(format!("{mark} {:<14}", collector.status), alarm),
        ];
        first.extend(facts(
            &[("CPU", cpu), ("sample", sample), ("crashes", collector.crashes.to_string())],
            palette,
        ));
        let mut about =
            format!("{} {}", collector.message, collector.cure.as_deref().unwrap_or_default());
        if !collector.slow_calls.is_empty() {
            about += &format!(
                "These calls are slow, so they are made less often: {}.",
                collector.slow_calls.join(", ")
            );
        }
        let about = human::printable(&about);
        let lines = textwrap::wrap(&about, usize::from(page_width).saturating_sub(16).max(1));
        let lines =
            lines.iter().map(|line| Row::new([styled(format!("{:12}{line}", ""), palette.dim)]));
        std::iter::once(Row::new([first])).chain(lines).collect::<Vec<_>>()
    };
    Section::lines("Collectors", context.snapshot.collectors.iter().flat_map(rows).collect())
        .full_width()
}
