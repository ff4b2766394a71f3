//! Locales whose names do not tell their character sets, as the C library's own tool compiles them.

use std::fs;

use xpulse_testkit::Terminal;

use crate::*;

#[test]
fn the_c_library_says_whether_a_locale_is_utf8() {
    let machine = machine().without_root();
    let folder = machine.scratch("locales");
    fs::create_dir(&folder).unwrap();
    for (name, character_set) in [("vi_VN", "UTF-8"), ("de_DE", "ISO-8859-1")] {
        let mut localedef = Command::new("localedef");
        output_of(localedef.args(["-i", name, "-f", character_set]).arg(folder.join(name)));
        let xpulse = || {
            let mut command = machine.command("--demo --no-history");
            command.env("LOCPATH", &folder).env("LANG", name);
            command
        };
        let screen = Terminal::start(xpulse(), (120, 40)).wait_for("H100");
        for text in [screen, output_of(&mut xpulse())] {
            assert_eq!(text.is_ascii(), character_set != "UTF-8", "{name}: {text}");
        }
    }
}
