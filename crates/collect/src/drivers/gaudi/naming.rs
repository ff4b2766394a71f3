//! What a card is called, from the `device_type` in sysfs and the board's name.

/// `GAUDI2B` is a Gaudi2B, and `GAUDI3 HL-338` a Gaudi3.
pub(super) fn architecture(device_type: &str) -> String {
    let word = device_type.split(' ').next().unwrap_or_default();
    let known = ["Gaudi", "Goya"]
        .iter()
        .find_map(|name| Some(name.to_string() + word.strip_prefix(&name.to_uppercase())?));
    known.unwrap_or_else(|| word.into())
}

pub(super) fn name(device_type: Option<&str>, board: Option<&str>) -> Option<String> {
    let Some(device_type) = device_type else { return board.map(|board| format!("Gaudi {board}")) };
    let family =
        architecture(device_type) + device_type.find(' ').map_or("", |at| &device_type[at..]);
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    Some(match board {
        Some(board) if !letters(&family).ends_with(&letters(board)) => format!("{family} {board}"),
        _ => family,
    })
}

pub(super) fn memory_type(device_type: &str) -> &'static str {
    if device_type.starts_with("GOYA") { "DDR4" } else { "HBM" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_board_is_named_once() {
        for (device_type, board, expected) in [
            (Some("GAUDI2"), Some("HL-225"), "Gaudi2 HL-225"),
            (Some("GAUDI2B"), Some("HL-225B"), "Gaudi2B HL-225B"),
            (Some("GAUDI3 HL-338"), Some("HL-338"), "Gaudi3 HL-338"),
            (Some("GAUDI3 HL-338"), Some("hl338"), "Gaudi3 HL-338"),
            (Some("GAUDI SEC"), None, "Gaudi SEC"),
            (Some("GOYA"), Some("HL-100"), "Goya HL-100"),
            (Some("GRECO é"), Some("HL-500"), "GRECO é HL-500"),
            (None, Some("HL-225"), "Gaudi HL-225"),
        ] {
            assert_eq!(name(device_type, board).as_deref(), Some(expected));
        }
        assert_eq!((&*architecture("GAUDI3 HL-338"), memory_type("GOYA")), ("Gaudi3", "DDR4"));
    }
}
