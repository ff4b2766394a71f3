//! Parses the output of `dcgmi dmon` into records. `fields.rs` converts those to metrics.

use std::collections::BTreeMap;

/// Each field's id, its title in the header, and its name after `DCGM_FI_`.
#[rustfmt::skip]
pub(super) const FIELDS: &[(u32, &str, &str)] = &[
    (100, "SMCLK", "DEV_SM_CLOCK"), (101, "MMCLK", "DEV_MEM_CLOCK"),
    (140, "MMTMP", "DEV_MEMORY_TEMP"), (150, "TMPTR", "DEV_GPU_TEMP"),
    (155, "POWER", "DEV_POWER_USAGE"), (156, "TOTEC", "DEV_TOTAL_ENERGY_CONSUMPTION"),
    (202, "RPCTR", "DEV_PCIE_REPLAY_COUNTER"), (203, "GPUTL", "DEV_GPU_UTIL"),
    (204, "MCUTL", "DEV_MEM_COPY_UTIL"), (251, "FBFRE", "DEV_FB_FREE"),
    (252, "FBUSD", "DEV_FB_USED"), (253, "FBRSV", "DEV_FB_RESERVED"),
    (1001, "GRACT", "PROF_GR_ENGINE_ACTIVE"), (1002, "SMACT", "PROF_SM_ACTIVE"),
    (1003, "SMOCC", "PROF_SM_OCCUPANCY"), (1004, "TENSO", "PROF_PIPE_TENSOR_ACTIVE"),
    (1005, "DRAMA", "PROF_DRAM_ACTIVE"), (1006, "FP64A", "PROF_PIPE_FP64_ACTIVE"),
    (1007, "FP32A", "PROF_PIPE_FP32_ACTIVE"), (1008, "FP16A", "PROF_PIPE_FP16_ACTIVE"),
    (1009, "PCITX", "PROF_PCIE_TX_BYTES"), (1010, "PCIRX", "PROF_PCIE_RX_BYTES"),
    (1011, "NVLTX", "PROF_NVLINK_TX_BYTES"), (1012, "NVLRX", "PROF_NVLINK_RX_BYTES"),
];

/// The width of the label in version 3.3, which leaves a cell out if its field has no value.
const SHIFTING_LAYOUT: usize = 10;

/// Holds DCGM's own number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Entity {
    Gpu(u32),
    Instance(u32),
}

/// A field that is N/A has no entry.
pub(super) type Fields = BTreeMap<&'static str, f64>;

#[derive(Debug, PartialEq)]
pub(super) enum Line {
    Row(Entity, Fields),
    Error,
    /// A header, a blank, or the row of something that is not watched.
    Nothing,
    Unknown,
}

#[derive(Default)]
pub(super) struct Parser {
    /// Where each column starts, according to the latest header.
    columns: Vec<(usize, Option<&'static str>)>,
}

impl Parser {
    pub(super) fn line(&mut self, line: &str) -> Line {
        if line.starts_with("#Entity") {
            let starts = (1..line.len())
                .filter(|&at| line.as_bytes()[at - 1] == b' ' && line.as_bytes()[at] != b' ');
            let name = |at: usize| {
                FIELDS.iter().find(|field| line[at..].split_whitespace().next() == Some(field.1))
            };
            self.columns = starts.map(|at| (at, name(at).map(|field| field.2))).collect();
            return Line::Nothing;
        }
        if ["Error", "No data returned"].iter().any(|start| line.starts_with(start)) {
            return Line::Error;
        }
        let width = self.columns.first().map_or(0, |first| first.0);
        let label = line.get(..width.min(line.len())).unwrap_or_default();
        let entity = match label.split_whitespace().collect::<Vec<_>>()[..] {
            ["GPU", number] => number.parse().map(Entity::Gpu),
            ["GPU-I", number] => number.parse().map(Entity::Instance),
            [
                "ID" | "GPU-CI" | "vGPU" | "Switch" | "SW" | "CPU" | "LINK" | "CX" | "UNKNOWN",
                ..,
            ]
            | ["GPU", _, "LINK", ..] => return Line::Nothing,
            _ if line.trim().is_empty() || line.starts_with("dmon was stopped") => {
                return Line::Nothing;
            }
            _ => return Line::Unknown,
        };
        entity
            .ok()
            .zip(self.cells(line))
            .map_or(Line::Unknown, |(entity, fields)| Line::Row(entity, fields))
    }

    fn cells(&self, line: &str) -> Option<Fields> {
        let ends = self.columns.iter().skip(1).map(|next| next.0).chain([usize::MAX]);
        let mut fields = Fields::new();
        for (&(start, name), end) in self.columns.iter().zip(ends) {
            let cell = line.get(start.min(line.len())..end.min(line.len()))?;
            // It is not known which cell was left out, so no cell can be trusted.
            if cell.starts_with(' ') != cell.trim().is_empty() && !cell.is_empty()
                || cell.trim().is_empty() && self.columns[0].0 == SHIFTING_LAYOUT
            {
                return None;
            }
            fields.extend(
                name.zip(cell.trim().parse().ok().filter(|number: &f64| number.is_finite())),
            );
        }
        Some(fields)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn row(width: usize, label: &str, cells: [&str; 3]) -> String {
        format!("{label:width$}{:13}{:18}{:13}", cells[0], cells[1], cells[2])
    }

    fn parser(width: usize) -> Parser {
        let mut parser = Parser::default();
        assert_eq!(parser.line(&row(width, "#Entity", ["TMPTR", "POWER", "SMACT"])), Line::Nothing);
        parser
    }

    #[test]
    fn other_rows_errors_and_a_shifted_row_are_told_apart() {
        assert_eq!(parser(16).line(&row(16, "GPU 0 LINK 5", ["1"; 3])), Line::Nothing);
        assert_eq!(parser(10).line(&row(10, "GPU-CI 100", ["1"; 3])), Line::Nothing);
        assert_eq!(
            parser(10).line(&format!("{:10}{:18}{:13}", "GPU 0", "118.250", "0.734")),
            Line::Unknown
        );
        assert_eq!(parser(11).line("Error setting watches. Result: -33: not loaded"), Line::Error);
        assert_eq!(Parser::default().line("GPU 0      41"), Line::Unknown);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_layout_gives_its_numbers_and_no_others(
            width in prop::sample::select(&[10usize, 11, 16][..]),
            id in 0u32..999,
            cells in prop::array::uniform3("[0-9]{1,4}(\\.[0-9]{3})?|N/A|12345678\\.\\.\\.|<<<NULL>>>"),
            end in " *\r?",
        ) {
            let line = row(width, &format!("GPU-I {id}"), cells.each_ref().map(String::as_str));
            let names = ["DEV_GPU_TEMP", "DEV_POWER_USAGE", "PROF_SM_ACTIVE"].into_iter();
            let expected = names.zip(&cells).filter_map(|(name, cell)| Some((name, cell.parse().ok()?))).collect();
            prop_assert_eq!(parser(width).line(&(line.trim_end().to_owned() + &end)), Line::Row(Entity::Instance(id), expected));
        }

        #[test]
        fn an_empty_cell_moves_no_other(width in prop::sample::select(&[11usize, 16][..]), empty in 0usize..3) {
            let mut cells = ["1", "2", "3"];
            cells[empty] = "";
            let Line::Row(_, fields) = parser(width).line(&row(width, "GPU 0", cells)) else { panic!() };
            prop_assert_eq!((fields.len(), fields.get("PROF_SM_ACTIVE").copied()), (2, (empty != 2).then_some(3.0)));
        }

        #[test]
        fn no_text_gives_a_number_that_is_not_finite(header in "#Entity( {1,9}(POWER|é|x)){0,3}", line in "GPU 1( {1,9}(NaN|inf|é|1e999|7)){0,4}") {
            let mut parser = Parser::default();
            parser.line(&header);
            if let Line::Row(_, fields) = parser.line(&line) {
                prop_assert!(fields.values().all(|number| number.is_finite()));
            }
        }
    }
}
