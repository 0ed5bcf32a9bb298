//! Turns `:name` into the driver's placeholders, so that no part of a key or a value is ever SQL text.
//!
//! A database matches `007`, `7abc` and `7` to one row, and `ALICE` and `alice ` to another, but a change to the row
//! names one key. So `column = :name` is narrowed to the spelling that the column itself prints.

use anyhow::{Context, Result, ensure};

use super::{Token, TokenKind, tokens};
use crate::config::Dialect;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Query {
    pub sql: String,
    /// One for each placeholder.
    pub parameters: Vec<Parameter>,
    /// The captures that match only one spelling, each with the name of the column that it is compared with.
    pub(super) exact: Vec<(usize, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// By its position in the pattern.
    Capture(usize),
    Value,
}

impl Query {
    /// A statement without parameters.
    pub fn plain(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), parameters: Vec::new(), exact: Vec::new() }
    }

    pub(super) fn new(sql: &str, captures: &[String], dialect: Dialect) -> Result<Self> {
        let mut tokens: Vec<_> = tokens(sql, dialect).collect();
        tokens.pop_if(|last| last.text == ";");
        let end = tokens.last().context("the query is empty")?.end();
        let (mut query, mut copied) = (Self::plain(""), 0);
        for (at, token) in tokens.iter().enumerate() {
            ensure!(token.text != ";", "expected one statement");
            let is_positional = match dialect {
                Dialect::MySql => token.text == "?",
                Dialect::Postgres => token.kind == TokenKind::Word && token.text.starts_with('$'),
            };
            ensure!(!is_positional, "write a parameter as :name, not as {}", token.text);
            if token.kind != TokenKind::Parameter {
                continue;
            }
            let capture = captures.iter().position(|name| *name == token.text[1..]);
            ensure!(capture.is_some() || token.text == ":value", "the pattern has no <{}>", &token.text[1..]);
            let parameter = capture.map_or(Parameter::Value, Parameter::Capture);
            let mut placeholder = || {
                query.parameters.push(parameter);
                if dialect == Dialect::MySql { "?".into() } else { format!("${}", query.parameters.len()) }
            };
            let (start, text) = match capture.zip(compared_column(&tokens, at)) {
                Some((capture, column)) => {
                    query.exact.push((capture, tokens[at - 2].unquoted()));
                    (column.start, exactly(&sql[column], dialect, placeholder))
                }
                None => (token.start, placeholder()),
            };
            query.sql.extend([&sql[copied..start], &text]);
            copied = token.end();
        }
        query.sql += &sql[copied..end];
        Ok(query)
    }

    /// This `keys` query if it plainly lists the whole table, and otherwise one that does.
    /// A filter that was built from the rows worth warming would hide all the others.
    pub(super) fn of_every_row(&self, table: &str, captures: &[String]) -> Self {
        let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        let columns = Vec::from_iter(captures.iter().map(|name| quoted(name))).join(", ");
        let sql = format!("SELECT {columns} FROM {}", Vec::from_iter(table.splitn(2, '.').map(quoted)).join("."));
        let words = |sql| Vec::from_iter(tokens(sql, Dialect::MySql).map(|token| token.unquoted().to_lowercase()));
        if words(&self.sql) == words(&sql) { self.clone() } else { Self::plain(&sql) }
    }

    /// A statement that has the database check this one, and run nothing.
    pub fn explained(&self) -> Self {
        Self { sql: format!("EXPLAIN {}", self.sql), ..self.clone() }
    }
}

/// The first comparison finds the row by its index, and the second checks the spelling.
fn exactly(column: &str, dialect: Dialect, mut placeholder: impl FnMut() -> String) -> String {
    let (first, second) = (placeholder(), placeholder());
    match dialect {
        // A key holds text as UTF-8, whatever the column's character set, and bytes as they are.
        Dialect::MySql => format!(
            "({column} = {first} AND CAST({second} AS BINARY) = IF(CHARSET({column}) = 'binary', \
             CAST({column} AS BINARY), CAST(CONVERT({column} USING utf8mb4) AS BINARY)))"
        ),
        Dialect::Postgres => format!("({column} = {first} AND {column}::text COLLATE \"C\" = {second})"),
    }
}

/// Where `column` stands, if the parameter at `at` ends a whole condition `column = :name`.
fn compared_column(tokens: &[Token], at: usize) -> Option<std::ops::Range<usize>> {
    let is_name = |token: &Token| matches!(token.kind, TokenKind::Word | TokenKind::Name);
    let continues =
        |next: &Token| next.is_any(&["COLLATE", "DIV", "MOD", "AT"]) || !(is_name(next) || next.text == ")");
    let [before @ .., last, equals] = &tokens[..at] else { return None };
    if equals.text != "=" || !is_name(last) || tokens.get(at + 1).is_some_and(continues) {
        return None;
    }
    let (mut before, mut first) = (before, last);
    while let [rest @ .., name, Token { text: ".", .. }] = before {
        (before, first) = (rest, name);
    }
    before.last()?.is_any(&["WHERE", "AND", "OR", "ON", "("]).then(|| first.start..last.end())
}

/// Whether a SELECT has several columns, or `*`.
pub(super) fn is_wide(sql: &str, dialect: Dialect) -> bool {
    let mut depth = 0;
    let outer = tokens(sql, dialect).filter(|token| {
        depth += i32::from(token.is_any(&["(", "["])) - i32::from(token.is_any(&[")", "]"]));
        depth == 0
    });
    let list = outer.skip_while(|token| !token.is_any(&["SELECT"])).take_while(|token| !token.is_any(&["FROM"]));
    let list: Vec<_> = list.map(|token| token.text).collect();
    list.contains(&",") || list.last() == Some(&"*")
}
