//! Every link within the repository leads to a file, and to a heading if it names one.

use std::path::PathBuf;

use pulldown_cmark::{Event, Tag, TagEnd};

use super::Page;

fn local_links(page: &Page) -> Vec<String> {
    let destination = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            Some(dest_url.into_string())
        }
        _ => None,
    };
    page.parser().filter_map(destination).filter(|link| !link.contains("://")).collect()
}

/// The file that a link leads to, and its anchor, which may be empty.
fn resolve<'a>(page: &Page, link: &'a str) -> (PathBuf, &'a str) {
    match link.split_once('#').unwrap_or((link, "")) {
        ("", anchor) => (page.path.clone(), anchor),
        (file, anchor) => (page.path.with_file_name("").join(file), anchor),
    }
}

/// The anchors that GitHub gives to the page's headings.
fn anchors(page: &Page) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in page.parser() {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = heading.to_lowercase().replace(' ', "-");
                anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in local_links(&page) {
            let (file, anchor) = resolve(&page, &link);
            let has_anchor = || anchors(&Page::read(&file)).iter().any(|known| known == anchor);
            if !file.exists() || !anchor.is_empty() && !has_anchor() {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read("docs/README.md");
    let listed: Vec<_> = local_links(&index).iter().map(|link| resolve(&index, link).0).collect();
    let docs = index.path.parent().unwrap();
    let missing: Vec<_> = Page::all()
        .into_iter()
        .map(|page| page.path)
        .filter(|path| path.starts_with(docs) && *path != index.path && !listed.contains(path))
        .collect();
    assert!(missing.is_empty(), "docs/README.md does not link to {missing:?}");
}
