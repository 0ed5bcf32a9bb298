//! Which tables matter to which rules, and how their columns spell captures.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use mysql_async::Value;

use super::server::Server;
use crate::config::{Dialect, Mapping, Token, TokenKind, tokens};
use crate::origin::sql::{self, Fault};

pub struct Table {
    pub schema: String,
    pub name: String,
    /// The index of the rule among those with a `table`.
    pub rule: usize,
    pub role: Role,
    /// The server's hidden columns come after these.
    pub visible_columns: usize,
    /// How many columns its events have had.
    pub logged_columns: Option<usize>,
}

pub enum Role {
    /// One column for each capture.
    Keys(Vec<Column>),
    /// Deleting a row, or changing one of these columns, may change the rule's table without an event.
    Parent { on_delete: bool, on_update: Vec<usize> },
    /// The rule's table no longer fits it, for this reason.
    Unfit(String),
}

pub struct Column {
    pub index: usize,
    kind: Kind,
}

enum Kind {
    /// Of so many bits. The driver does not extend the sign of every width.
    Signed(u32),
    /// The binlog need not say that a column is unsigned.
    Unsigned(u32),
    /// Text in UTF-8, or bytes, which BINARY pads with zeros to this length.
    Bytes(usize),
    /// Text in a character set that agrees with UTF-8 only on ASCII.
    Ascii,
    Date,
    Enum(Vec<String>),
}

impl Column {
    fn new(index: usize, definition: &str, collation: &str) -> Option<Self> {
        let words: Vec<_> = tokens(definition, Dialect::MySql).collect();
        let has = |word| words.iter().any(|token| token.is_any(&[word]));
        let integer =
            |bits| (!has("zerofill")).then(|| if has("unsigned") { Kind::Unsigned(bits) } else { Kind::Signed(bits) });
        let kind = match words.first()?.text {
            "tinyint" => integer(8)?,
            "smallint" => integer(16)?,
            "mediumint" => integer(24)?,
            "int" => integer(32)?,
            "bigint" => integer(64)?,
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => match collation {
                _ if collation.starts_with("utf8") => Kind::Bytes(0),
                _ if collation.starts_with("latin") || collation.starts_with("ascii") => Kind::Ascii,
                _ => return None,
            },
            "binary" => Kind::Bytes(words.get(2)?.text.parse().ok()?),
            "varbinary" => Kind::Bytes(0),
            "date" => Kind::Date,
            "enum" if !definition.contains('\\') => {
                Kind::Enum(words.iter().filter(|word| word.kind == TokenKind::String).map(Token::unquoted).collect())
            }
            _ => return None,
        };
        Some(Self { index, kind })
    }

    /// Empty for NULL, which has no key. `None` if the value is not what the column should hold.
    pub fn spell(&self, value: &Value) -> Option<Vec<u8>> {
        Some(match (&self.kind, value) {
            (_, Value::NULL) | (Kind::Enum(_), Value::Int(0)) => Vec::new(),
            (Kind::Signed(bits), Value::Int(number)) => (number << (64 - bits) >> (64 - bits)).to_string().into(),
            (Kind::Unsigned(bits), Value::Int(number)) => (*number as u64 & u64::MAX >> (64 - bits)).to_string().into(),
            (Kind::Unsigned(_), Value::UInt(number)) => number.to_string().into(),
            (Kind::Bytes(width), Value::Bytes(bytes)) => {
                let mut padded = bytes.clone();
                padded.resize(bytes.len().max(*width), 0);
                padded
            }
            (Kind::Ascii, Value::Bytes(text)) if text.is_ascii() => text.clone(),
            (Kind::Date, Value::Date(year, month, day, ..)) => format!("{year:04}-{month:02}-{day:02}").into(),
            (Kind::Enum(labels), Value::Int(number)) => labels.get(*number as usize - 1)?.clone().into(),
            _ => return None,
        })
    }
}

impl Table {
    fn new((schema, name): &Name, rule: usize, role: Role, visible_columns: usize) -> Self {
        Self { schema: schema.clone(), name: name.clone(), rule, role, visible_columns, logged_columns: None }
    }
}

/// A schema and a table in it.
type Name = (String, String);

fn quoted((schema, name): &Name) -> String {
    format!("`{}`.`{}`", schema.replace('`', "``"), name.replace('`', "``"))
}

/// Fails only if the server does not answer.
pub async fn load(server: &mut Server, default_schema: &str, rules: &[Arc<Mapping>]) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    for (rule, mapping) in rules.iter().enumerate() {
        let table = mapping.table.as_deref().unwrap_or_default();
        let (schema, name) = table.split_once('.').unwrap_or((default_schema, table));
        let name = (schema.to_owned(), name.to_owned());
        match describe(server, &name, rule, mapping).await {
            Ok(found) => tables.extend(found),
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => {
                let reason = format!("rule {}: table {}: {error:#}", mapping.name, quoted(&name));
                tables.push(Table::new(&name, rule, Role::Unfit(reason), 0));
            }
        }
    }
    Ok(tables)
}

pub fn is_outage(error: &anyhow::Error) -> bool {
    error.downcast_ref::<sql::Error>().is_some_and(|error| error.fault == Fault::Unavailable)
}

async fn describe(server: &mut Server, name: &Name, rule: usize, mapping: &Mapping) -> Result<Vec<Table>> {
    let listed = server.query(&format!("SHOW FULL COLUMNS FROM {}", quoted(name))).await?;
    let logs_whole_rows = server.variable("binlog_row_image").await? != "MINIMAL";
    ensure!(
        listed.iter().any(|row| row.get(4).is_some_and(|key| key == "PRI"))
            || server.variable("show_gipk_in_create_table_and_information_schema").await? != "OFF",
        "its first column may be a hidden key: turn on show_gipk_in_create_table_and_information_schema"
    );
    let column = |capture: &String| {
        let index = position(&listed, capture)?;
        let [_, definition, collation, _, key, ..] = &listed[index][..] else { bail!("SHOW COLUMNS is too short") };
        ensure!(
            logs_whole_rows || key == "PRI",
            "binlog_row_image is MINIMAL, which leaves out {capture}: set it to FULL"
        );
        Column::new(index, definition, collation).with_context(|| {
            format!("{capture} is {definition} {collation}, but must be an integer, UTF-8 or Latin text, bytes, a date or an enum")
        })
    };
    let columns = mapping.template.names().iter().map(column).collect::<Result<_>>()?;
    let mut tables = vec![Table::new(name, rule, Role::Keys(columns), listed.len())];
    let (mut children, mut next) = (vec![name.clone()], 0);
    while let Some(child) = children.get(next).cloned() {
        next += 1;
        ensure!(server.status().await?.logs(&child.0), "binlog-do-db or binlog-ignore-db leaves out {}", child.0);
        let created = server.query(&format!("SHOW CREATE TABLE {}", quoted(&child))).await?;
        let Some([_, definition]) = created.first().map(Vec::as_slice) else { bail!("a view has no binlog events") };
        for key in cascades(definition, &child.0) {
            let listed = server.query(&format!("SHOW COLUMNS FROM {}", quoted(&key.parent))).await?;
            let on_update = key.on_update.iter().map(|column| position(&listed, column)).collect::<Result<_>>()?;
            tables.push(Table::new(
                &key.parent,
                rule,
                Role::Parent { on_delete: key.on_delete, on_update },
                listed.len(),
            ));
            if !children.contains(&key.parent) {
                children.push(key.parent);
            }
        }
    }
    Ok(tables)
}

fn position(listed: &[Vec<String>], column: &str) -> Result<usize> {
    listed.iter().position(|row| row[0].eq_ignore_ascii_case(column)).with_context(|| format!("no column {column}"))
}

/// A foreign key through which the storage engine changes rows on its own.
struct Cascade {
    parent: Name,
    on_delete: bool,
    on_update: Vec<String>,
}

/// Reads SHOW CREATE TABLE, because information_schema hides foreign keys from a user who may only SELECT.
fn cascades(definition: &str, schema: &str) -> Vec<Cascade> {
    let all: Vec<_> = tokens(definition, Dialect::MySql).collect();
    let cascade = |clause: &[Token]| {
        let (open, close) = ["(", ")"].map(|symbol| clause.iter().position(|token| token.text == symbol)).into();
        let parent = match &clause[..open?] {
            [schema, _, name] => (schema.unquoted(), name.unquoted()),
            names => (schema.to_owned(), names.first()?.unquoted()),
        };
        let actions = clause[close?..].split(|token| token.text == ",").next()?;
        let acts_on = |event| {
            actions.array_windows().any(|[on, action]| on.is_any(&[event]) && action.is_any(&["CASCADE", "SET"]))
        };
        let columns =
            clause.get(open?..close?)?.iter().filter(|token| token.kind == TokenKind::Name && acts_on("UPDATE"));
        let on_update: Vec<_> = columns.map(Token::unquoted).collect();
        (acts_on("DELETE") || !on_update.is_empty()).then(|| Cascade {
            parent,
            on_delete: acts_on("DELETE"),
            on_update,
        })
    };
    all.split(|token| token.is_any(&["REFERENCES"])).skip(1).filter_map(cascade).collect()
}
