//! Findings, and how they are printed. A problem cannot be reported without its remedy.

use std::fmt::{self, Write};

#[derive(Default)]
pub struct Report(Vec<Line>);

enum Line {
    Heading(String),
    Finding { verdict: Verdict, check: &'static str, text: String },
    Remedy(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ok,
    Note,
    Problem,
}

impl Report {
    pub fn about(subject: impl Into<String>) -> Self {
        Self(vec![Line::Heading(subject.into())])
    }

    pub fn ok(&mut self, check: &'static str, text: impl Into<String>) {
        self.0.push(Line::Finding { verdict: Verdict::Ok, check, text: text.into() });
    }

    /// Something worth knowing, or a check that could not be made.
    pub fn note(&mut self, check: &'static str, text: impl Into<String>) {
        self.0.push(Line::Finding { verdict: Verdict::Note, check, text: text.into() });
    }

    pub fn problem(&mut self, check: &'static str, text: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Line::Finding { verdict: Verdict::Problem, check, text: text.into() });
        self.0.push(Line::Remedy(remedy.into()));
    }

    pub fn extend(&mut self, others: impl IntoIterator<Item = Self>) {
        self.0.extend(others.into_iter().flat_map(|other| other.0));
    }

    pub fn problems(&self) -> usize {
        self.0.iter().filter(|line| matches!(line, Line::Finding { verdict: Verdict::Problem, .. })).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.0 {
            match line {
                Line::Heading(subject) => writeln!(f, "{}", Printable(subject))?,
                Line::Finding { verdict, check, text } => {
                    let verdict = match verdict {
                        Verdict::Ok => "ok",
                        Verdict::Note => "note",
                        Verdict::Problem => "PROBLEM",
                    };
                    writeln!(f, "  {verdict:8} {check:15} {}", Printable(text))?;
                }
                Line::Remedy(remedy) => {
                    for (number, line) in remedy.lines().enumerate() {
                        writeln!(f, "  {:8} {:15} {}", "", if number == 0 { "to do" } else { "" }, Printable(line))?;
                    }
                }
            }
        }
        match self.problems() {
            0 => writeln!(f, "No problems found."),
            1 => writeln!(f, "1 problem found."),
            count => writeln!(f, "{count} problems found."),
        }
    }
}

/// Text from a server, which must not steer the terminal or forge a line.
struct Printable<'a>(&'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|c| if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) })
    }
}

/// A name as redis-cli takes it.
pub fn quoted(name: &[u8]) -> String {
    let is_plain = !name.is_empty() && name.iter().all(|byte| byte.is_ascii_alphanumeric() || b":_-./".contains(byte));
    if is_plain { name.escape_ascii().to_string() } else { format!("\"{}\"", name.escape_ascii()) }
}
