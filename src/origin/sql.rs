//! One interface to both drivers, and how a row becomes a value.

#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, TryStreamExt};

use crate::config::{Database, DatabaseUrl, Parameter, Query};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub fault: Fault,
    /// It may quote a key or a value, so it goes to the client that caused it, and is never a metric's label.
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No answer came, or the server can't serve anyone now.
    Unavailable,
    /// The server refuses the login.
    Denied,
    /// The statement failed for a reason that has nothing to do with its parameters.
    Failed,
    /// These parameters will never do.
    Rejected,
    /// A parameter is no value of its column's type, so no row holds it.
    Misfit,
    /// The rate limit or the breaker kept it from the database.
    Shed,
}

impl Error {
    pub fn new(fault: Fault, message: impl fmt::Display) -> Self {
        Self { fault, message: message.to_string() }
    }

    /// An error that the server sent, judged by the class of its SQLSTATE.
    pub fn of_state(state: &str, message: impl fmt::Display) -> Self {
        let fault = match state.get(..2) {
            Some("01" | "21" | "22" | "23" | "44" | "45" | "54" | "P0") => Fault::Rejected,
            Some("28") => Fault::Denied,
            Some("08" | "53" | "57" | "70") => Fault::Unavailable,
            _ => Fault::Failed,
        };
        Self::new(fault, message)
    }

    pub fn is_final(&self) -> bool {
        matches!(self.fault, Fault::Rejected | Fault::Misfit)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// What a query's parameters stand for.
#[derive(Clone, Copy, Default)]
pub struct Arguments<'a> {
    pub captures: &'a [&'a [u8]],
    pub value: &'a [u8],
}

impl<'a> Arguments<'a> {
    pub fn get(self, parameter: Parameter) -> &'a [u8] {
        match parameter {
            Parameter::Capture(index) => self.captures[index],
            Parameter::Value => self.value,
        }
    }
}

/// How a column appears inside a JSON object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Text,
    /// A number, a boolean or a JSON document: its text is JSON already, unless it is a NaN or an infinity.
    Json,
    Binary,
}

/// Each column as the database prints it, or `None` for NULL.
pub type Row = Vec<Option<Vec<u8>>>;

pub struct Rows<'a> {
    pub columns: Vec<(String, Form)>,
    pub stream: BoxStream<'a, Result<Row>>,
}

/// A connection. One whose call was abandoned must be dropped.
pub trait Session: Send {
    /// Runs a statement of our own, such as COMMIT.
    fn command<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<()>>;
    /// Returns how many rows the statement matched.
    fn execute<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<u64>>;
    fn rows<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<Rows<'a>>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The server ends a statement that outlasts `database.timeout`, as the client has stopped waiting by then.
    Pool,
    /// Reads a whole table, as slowly as it likes.
    Scan,
}

#[allow(unused_variables, unreachable_patterns, reason = "a build may lack either driver")]
pub async fn connect(config: &Database, url: &DatabaseUrl, purpose: Purpose) -> Result<Box<dyn Session>> {
    match url.dialect {
        #[cfg(feature = "mysql")]
        crate::config::Dialect::MySql => Ok(Box::new(mysql::connect(config, url, purpose).await?)),
        #[cfg(feature = "postgres")]
        crate::config::Dialect::Postgres => Ok(Box::new(postgres::connect(config, url, purpose).await?)),
        _ => unreachable!("the settings refuse a URL whose driver is not built"),
    }
}

/// What a `read` query found.
pub struct Found {
    pub columns: usize,
    pub has_row: bool,
    /// `None` for no row, and for a single column that is NULL.
    pub value: Option<Vec<u8>>,
}

pub async fn read(session: &mut dyn Session, query: &Query, captures: &[&[u8]]) -> Result<Found> {
    let Rows { columns, mut stream } = session.rows(query, Arguments { captures, value: b"" }).await?;
    let row = stream.try_next().await?;
    if row.is_some() && stream.try_next().await?.is_some() {
        return Err(Error::new(Fault::Rejected, "the `read` query returned more than one row"));
    }
    let has_row = row.is_some();
    let value = row.and_then(|mut row| if columns.len() == 1 { row.remove(0) } else { Some(object(&columns, row)) });
    Ok(Found { columns: columns.len(), has_row, value })
}

fn object(columns: &[(String, Form)], row: Row) -> Vec<u8> {
    let string = |text: &str| serde_json::Value::from(text).to_string();
    let member = |((name, form), cell): (&(String, Form), Option<Vec<u8>>)| {
        let value = match (form, cell) {
            (_, None) => "null".into(),
            (Form::Binary, Some(bytes)) => string(&STANDARD.encode(bytes)),
            (Form::Json, Some(text)) if !matches!(&text[..], b"NaN" | b"Infinity" | b"-Infinity") => {
                String::from_utf8_lossy(&text).into()
            }
            (_, Some(text)) => string(&String::from_utf8_lossy(&text)),
        };
        format!("{}:{value}", string(name))
    };
    format!("{{{}}}", columns.iter().zip(row).map(member).collect::<Vec<_>>().join(",")).into()
}
