//! Turns a finished screen into ASCII, so that no view has to know about it.

use ratatui::buffer::Buffer;

pub(crate) fn transliterate(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        // A wide character's second cell is already blank.
        let glyph = cell.symbol().chars().next().map_or('?', nearest);
        cell.set_char(glyph);
    }
}

fn nearest(glyph: char) -> char {
    match glyph {
        '■' | '▆' => '#',
        '·' | '▂' => '.',
        '▁' => '_',
        '▃' | '─' => '-',
        '▄' => '=',
        '▅' | '╭' | '╮' | '╰' | '╯' => '+',
        '●' => '*',
        '○' => 'o',
        '│' => '|',
        '▲' => '!',
        '✖' => 'X',
        '×' => 'x',
        '…' => '~',
        '°' => '\'',
        '▸' | '→' => '>',
        '←' => '<',
        '↑' | '▴' => '^',
        '↓' | '▾' => 'v',
        '\u{2800}'..='\u{28ff}' => match glyph as u32 as u8 {
            0 => ' ',
            dots if dots.count_ones() > 5 => '#',
            dots if dots & 0x09 != 0 && dots & 0xe4 != 0 => '|',
            dots if dots & 0x09 != 0 => '"',
            dots if dots & 0x36 != 0 => '-',
            _ => '_',
        },
        _ => '?',
    }
}
