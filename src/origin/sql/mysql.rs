//! MySQL and MariaDB. Prepared statements return binary values, which are printed here as the server would.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use mysql_async::consts::ColumnType::*;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, OptsBuilder, Params, SslOpts, Value};

use super::{Arguments, Error, Fault, Form, Purpose, Result, Row, Rows, Session};
use crate::config::{Database, DatabaseTls, DatabaseUrl, Query};

const BINARY_CHARSET: u16 = 63;

pub async fn connect(config: &Database, url: &DatabaseUrl, purpose: Purpose) -> Result<Conn> {
    let options = OptsBuilder::default()
        .ip_or_hostname(&url.endpoint.host)
        .tcp_port(url.endpoint.port)
        .user(Some(&url.user))
        .pass(url.password.as_ref().map(|password| String::from_utf8_lossy(password.expose())))
        .db_name(Some(&url.name))
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(30)))
        // Setting a column to the value that it has still counts as finding the row.
        .client_found_rows(true)
        .ssl_opts(tls(config));
    let mut connection = Conn::new(options).await?;
    // With autocommit off, every read would see the snapshot of the connection's first.
    let mut settings = "SET NAMES utf8mb4, autocommit = 1, ".to_owned();
    settings += &match purpose {
        Purpose::Scan => "net_write_timeout = 86400".into(),
        Purpose::Pool => {
            // This also frees the rows that a paused process has locked.
            let idle = (config.idle_timeout + 2 * config.timeout).as_secs() + 1;
            let limit = match is_mariadb(&mut connection).await? {
                true => format!("max_statement_time = {}", config.timeout.as_secs_f64()),
                false => format!("max_execution_time = {}", config.timeout.as_millis()),
            };
            format!("{limit}, wait_timeout = {idle}, innodb_lock_wait_timeout = {}", config.timeout.as_secs() + 1)
        }
    };
    connection.query_drop(settings).await?;
    Ok(connection)
}

pub async fn is_mariadb(connection: &mut Conn) -> Result<bool> {
    let version: Option<String> = connection.query_first("SELECT VERSION()").await?;
    Ok(version.is_some_and(|version| version.contains("MariaDB")))
}

fn tls(config: &Database) -> Option<SslOpts> {
    let roots = match (config.tls, &config.ca_file) {
        (DatabaseTls::Off, _) => return None,
        (DatabaseTls::Unverified, _) => {
            let options = SslOpts::default().with_danger_accept_invalid_certs(true);
            return Some(options.with_danger_skip_domain_validation(true));
        }
        (DatabaseTls::Verified, Some(file)) => vec![file.clone().into()],
        (DatabaseTls::Verified, None) => {
            rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec().into()).collect()
        }
    };
    Some(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots))
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(error) => match error.code {
                // These have the catch-all SQLSTATE: a missing default, text that its column can't hold, a CHECK.
                1267 | 1270 | 1300 | 1364 | 1366 | 3819 | 3854 | 3988 => Self::new(Fault::Rejected, error.message),
                // Too many connections of one user, and MySQL's limit on a statement's time.
                1203 | 1226 | 3024 => Self::new(Fault::Unavailable, error.message),
                _ => Self::of_state(&error.state, error.message),
            },
            mysql_async::Error::Driver(mysql_async::DriverError::PacketTooLarge) => Self::new(Fault::Rejected, error),
            mysql_async::Error::Io(mysql_async::IoError::Io(error)) => Self::new(Fault::Unavailable, error),
            _ => Self::new(Fault::Unavailable, error),
        }
    }
}

fn bind(query: &Query, arguments: Arguments) -> Params {
    Vec::from_iter(query.parameters.iter().map(|&parameter| Value::Bytes(arguments.get(parameter).into()))).into()
}

impl Session for Conn {
    fn command<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Ok(self.query_drop(sql).await?) })
    }

    fn execute<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            self.exec_drop(&*query.sql, bind(query, arguments)).await?;
            Ok(self.affected_rows())
        })
    }

    fn rows<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<Rows<'a>>> {
        Box::pin(async move {
            let result = self.exec_iter(&*query.sql, bind(query, arguments)).await?;
            let columns = result.columns_ref().iter().map(|column| (column.name_str().into(), form(column))).collect();
            let stream = stream::try_unfold(result, |mut result| async move {
                Ok(result.next().await?.map(|row| (print_row(row), result)))
            });
            Ok(Rows { columns, stream: stream.boxed() })
        })
    }
}

fn form(column: &Column) -> Form {
    match column.column_type() {
        MYSQL_TYPE_JSON | MYSQL_TYPE_BIT | MYSQL_TYPE_YEAR => Form::Json,
        MYSQL_TYPE_DATE | MYSQL_TYPE_TIME | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Form::Text,
        kind if kind.is_numeric_type() => Form::Json,
        _ if column.character_set() == BINARY_CHARSET => Form::Binary,
        _ => Form::Text,
    }
}

fn print_row(row: mysql_async::Row) -> Row {
    let columns = row.columns();
    row.unwrap().into_iter().zip(columns.iter()).map(|(value, column)| print(value, column)).collect()
}

fn print(value: Value, column: &Column) -> Option<Vec<u8>> {
    let fraction = |micros: u32| match usize::from(column.decimals()) {
        digits @ 1..=6 => format!(".{micros:06}")[..=digits].to_owned(),
        _ if micros > 0 => format!(".{micros:06}"),
        _ => String::new(),
    };
    let text = match (value, column.column_type()) {
        (Value::NULL, _) => return None,
        (Value::Bytes(bits), MYSQL_TYPE_BIT) => {
            bits.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)).to_string()
        }
        // ZEROFILL pads a decimal with zeros, which JSON forbids.
        (Value::Bytes(digits), MYSQL_TYPE_NEWDECIMAL) => {
            let padding = digits.array_windows().take_while(|&&[digit, next]| digit == b'0' && next != b'.').count();
            return Some(digits[padding..].into());
        }
        (Value::Bytes(bytes), _) => return Some(bytes),
        (Value::Int(number), _) => number.to_string(),
        (Value::UInt(number), _) => number.to_string(),
        (Value::Float(number), _) => format!("{number:?}").trim_end_matches(".0").into(),
        (Value::Double(number), _) => format!("{number:?}").trim_end_matches(".0").into(),
        (Value::Date(year, month, day, ..), MYSQL_TYPE_DATE) => format!("{year:04}-{month:02}-{day:02}"),
        (Value::Date(year, month, day, hour, minute, second, micros), _) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}", fraction(micros))
        }
        (Value::Time(is_negative, days, hours, minute, second, micros), _) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minute:02}:{second:02}{}", fraction(micros))
        }
    };
    Some(text.into())
}
