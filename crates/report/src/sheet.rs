//! A report that is a title, a few sentences and some tables, as Markdown or HTML.

use maud::html;

use crate::message::{Level, Message};
use crate::table::Table;
use crate::{html, markdown, sanitize};

pub struct Sheet<'a> {
    pub title: String,
    pub lead: Vec<String>,
    pub findings: &'a [Message],
    /// Those with no rows are left out.
    pub sections: Vec<Section>,
}

pub struct Section {
    pub id: &'static str,
    pub title: String,
    pub table: Table,
}

impl Section {
    pub fn new(id: &'static str, title: impl Into<String>, table: Table) -> Self {
        let title = title.into();
        Self { id, title, table }
    }
}

impl Sheet<'_> {
    fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|it| !it.table.rows.is_empty())
    }

    pub fn markdown(&self) -> String {
        let findings = self.findings.iter().map(|it| match it.level {
            Level::Warning => format!("Warning: {}", it.message),
            Level::Note => format!("Note: {}", it.message),
        });
        let lead = self.lead.iter().cloned().chain(findings);
        let lead: Vec<String> = lead
            .map(|words| format!("- {}", markdown::escape(&words)))
            .collect();
        let mut parts = vec![format!("# {}", self.title), lead.join("\n")];
        for Section { title, table, .. } in self.sections() {
            parts.extend([format!("## {title}"), markdown::table(table)]);
        }
        parts.join("\n\n") + "\n"
    }

    pub fn html(&self) -> String {
        let content = || {
            html! {
                header {
                    h1 { (self.title) }
                    @for words in &self.lead { p { (sanitize::line(words)) } }
                    @for finding in self.findings { (html::finding(finding)) }
                }
                @for it in self.sections() { section id=(it.id) { h2 { (it.title) } (html::table(&it.table)) } }
            }
        };
        html::page(&self.title, &[&content])
    }
}
