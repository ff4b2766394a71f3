//! Checks that the manual and `--help` are true of this build.

mod help;
mod links;
mod machines;
mod sessions;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

/// A Markdown file of the manual.
struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    /// A relative path starts at the root of the repository.
    fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    /// The Markdown files in the repository's root, and all under `docs`.
    fn all() -> Vec<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut folders = vec![root.to_owned()];
        let mut pages = Vec::new();
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() && path.starts_with(root.join("docs")) {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "md") {
                    pages.push(Self::read(path));
                }
            }
        }
        pages
    }

    fn parser(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// The byte range of the content of each fenced code block in this language.
    fn code_blocks(&self, language: &str) -> Vec<Range<usize>> {
        let content = |(event, block): (Event, Range<usize>)| match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if &*info == language => {
                let text = &self.text[block.clone()];
                Some(block.start + text.find('\n')? + 1..block.start + text.rfind("```")?)
            }
            _ => None,
        };
        self.parser().into_offset_iter().filter_map(content).collect()
    }
}
