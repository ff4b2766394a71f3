//! Detects whether the user's terminal expects UTF-8, and converts text to ASCII if it does not.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::CStr;
use std::sync::LazyLock;
use std::{env, iter, ptr};

use unicode_width::UnicodeWidthChar;

static IS_UTF8: LazyLock<bool> = LazyLock::new(|| {
    let value = |name| env::var_os(name).filter(|value| !value.is_empty());
    // Containers and SSH sessions often have no locale at all, and a capable terminal.
    let Some(name) = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(value) else {
        return true;
    };
    // They also often name a locale that is not installed, and then only its name can be checked.
    let character_set = character_set().unwrap_or_else(|| name.to_string_lossy().into_owned());
    character_set.to_lowercase().contains("utf")
});

pub(crate) fn is_utf8() -> bool {
    *IS_UTF8
}

/// Returns the character set of the environment's locale, if that is installed. The locale of this
/// process is not changed.
fn character_set() -> Option<String> {
    // SAFETY: the name is a valid string, and the locale is used only if it is not null. The string
    // that `nl_langinfo_l` returns is never null, and is copied before the locale is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_CTYPE_MASK, c"".as_ptr(), ptr::null_mut());
        if locale.is_null() {
            return None;
        }
        let name = CStr::from_ptr(libc::nl_langinfo_l(libc::CODESET, locale));
        let name = name.to_string_lossy().into_owned();
        libc::freelocale(locale);
        Some(name)
    }
}

/// Converts text to ASCII unless the locale is UTF-8. Columns keep their widths.
pub(crate) fn adapt(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_utf8() {
        return text.into();
    }
    // A temperature in a sentence has a space already.
    let text = text.replace(" °C", " C");
    let cells = |glyph: char| match glyph {
        _ if glyph.is_ascii() => iter::repeat_n(glyph, 1),
        _ => iter::repeat_n(nearest_ascii(glyph), glyph.width().unwrap_or(1)),
    };
    text.chars().flat_map(cells).collect::<String>().into()
}

fn nearest_ascii(glyph: char) -> char {
    match glyph {
        '°' => ' ',
        '×' => 'x',
        '…' => '~',
        '✖' => 'X',
        '▁'..='█' => ['_', '.', ':', '-', '=', '+', '*', '#'][glyph as usize - '▁' as usize],
        _ => '?',
    }
}
