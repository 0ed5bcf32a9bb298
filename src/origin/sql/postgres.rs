//! PostgreSQL. The server parses every parameter and prints every column, so any type works.

use std::collections::HashMap;

use bytes::BytesMut;
use futures_util::future::BoxFuture;
use futures_util::stream::StreamExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, NoTls, Statement};

use super::{Arguments, Error, Fault, Form, Purpose, Result, Rows, Session};
use crate::config::{self, Database, DatabaseTls, DatabaseUrl, Parameter, Query};
use crate::upstream::{Stream, Tls};

/// The message that asks for TLS: its length, and a code in place of a protocol version.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Postgres {
    client: Client,
    driver: AbortHandle,
    /// By the query's text. One that fails is prepared again, since a changed table may be the cause.
    prepared: HashMap<String, (Statement, Vec<(String, Form)>)>,
}

pub async fn connect(config: &Database, url: &DatabaseUrl, purpose: Purpose) -> Result<Postgres> {
    let stream = dial(config, url).await.map_err(|error| Error::new(Fault::Unavailable, format!("{error:#}")))?;
    let mut options = tokio_postgres::Config::new();
    options.user(&url.user).dbname(&url.name).application_name("nearcache").ssl_mode(SslMode::Disable);
    if let Some(password) = &url.password {
        options.password(password.expose());
    }
    let (client, driver) = options.connect_raw(stream, NoTls).await?;
    let mut session = Postgres { client, driver: tokio::spawn(driver).abort_handle(), prepared: HashMap::new() };
    if purpose == Purpose::Pool {
        let limit = config.timeout.as_millis();
        let idle = 2 * limit + 1000;
        let settings = format!("SET statement_timeout = {limit}; SET idle_in_transaction_session_timeout = {idle}");
        session.command(&settings).await?;
    }
    Ok(session)
}

async fn dial(config: &Database, url: &DatabaseUrl) -> anyhow::Result<Stream> {
    let mut socket = TcpStream::connect((&*url.endpoint.host, url.endpoint.port)).await?;
    socket.set_nodelay(true)?;
    let keepalive = socket2::TcpKeepalive::new().with_time(std::time::Duration::from_secs(30));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    if config.tls == DatabaseTls::Off {
        return Ok(Box::new(socket));
    }
    let tls = config::Tls {
        ca_file: config.ca_file.clone(),
        server_name: Some(url.endpoint.host.clone()),
        verify: config.tls == DatabaseTls::Verified,
        ..Default::default()
    };
    let tls = Tls::new(&config::Upstream { tls, ..Default::default() })
        .map_err(|error| anyhow::anyhow!(format!("{error:#}").replace("upstream.tls.", "database.")))?;
    socket.write_all(&SSL_REQUEST).await?;
    anyhow::ensure!(socket.read_u8().await? == b'S', "the server does not offer TLS");
    Ok(tls.secure(&url.endpoint.host, socket).await?)
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(sent) = error.as_db_error() else {
            return Self::new(Fault::Unavailable, format!("{:#}", anyhow::Error::from(error)));
        };
        // Only an error in parsing a parameter has the context "unnamed portal parameter $1".
        let names_parameter = sent.where_().is_some_and(|context| context.contains("portal") && context.contains('$'));
        match sent.code().code() {
            state if state.starts_with("22") && names_parameter => Self::new(Fault::Misfit, sent.message()),
            state => Self::of_state(state, sent.message()),
        }
    }
}

impl Postgres {
    /// The query with each column cast to text, except for bytes.
    async fn printing(&self, sql: &str) -> Result<(Statement, Vec<(String, Form)>)> {
        let described = self.client.prepare(sql).await?;
        let (mut columns, mut aliases, mut casts) = (Vec::new(), Vec::new(), Vec::new());
        for (index, column) in described.columns().iter().enumerate() {
            let (form, cast) = match (column.type_().name(), column.type_().kind()) {
                ("bytea", _) => (Form::Binary, format!("c{index}")),
                (_, Kind::Array(_) | Kind::Composite(_)) => (Form::Json, format!("to_json(c{index})::text")),
                ("bool" | "int2" | "int4" | "int8" | "float4" | "float8" | "numeric" | "json" | "jsonb", _) => {
                    (Form::Json, format!("c{index}::text"))
                }
                _ => (Form::Text, format!("c{index}::text")),
            };
            columns.push((column.name().to_owned(), form));
            aliases.push(format!("c{index}"));
            casts.push(cast);
        }
        let sql = format!("SELECT {} FROM ({sql}) AS printed ({})", casts.join(", "), aliases.join(", "));
        Ok((self.client.prepare(&sql).await?, columns))
    }
}

impl Session for Postgres {
    fn command<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { Ok(self.client.batch_execute(sql).await?) })
    }

    fn execute<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<u64>> {
        Box::pin(async move {
            let (sql, prepared) = match self.prepared.remove_entry(&query.sql) {
                Some(known) => known,
                None => (query.sql.clone(), (self.client.prepare(&query.sql).await?, Vec::new())),
            };
            let count = self.client.execute_raw(&prepared.0, bind(query, arguments)).await?;
            self.prepared.insert(sql, prepared);
            Ok(count)
        })
    }

    fn rows<'a>(&'a mut self, query: &'a Query, arguments: Arguments<'a>) -> BoxFuture<'a, Result<Rows<'a>>> {
        Box::pin(async move {
            let (sql, prepared) = match self.prepared.remove_entry(&query.sql) {
                Some(known) => known,
                None => (query.sql.clone(), self.printing(&query.sql).await?),
            };
            let stream = self.client.query_raw(&prepared.0, bind(query, arguments)).await?.map(|row| {
                let row = row?;
                (0..row.len()).map(|index| Ok(row.try_get::<_, Option<Cell>>(index)?.map(|cell| cell.0))).collect()
            });
            let columns = prepared.1.clone();
            self.prepared.insert(sql, prepared);
            Ok(Rows { columns, stream: stream.boxed() })
        })
    }
}

fn bind<'a>(query: &Query, arguments: Arguments<'a>) -> Vec<Bound<'a>> {
    query.parameters.iter().map(|&parameter| Bound(parameter, arguments.get(parameter))).collect()
}

#[derive(Debug)]
struct Bound<'a>(Parameter, &'a [u8]);

impl ToSql for Bound<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Failure> {
        out.extend_from_slice(self.1);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, kind: &Type) -> Format {
        if self.0 == Parameter::Value && *kind == Type::BYTEA { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}

struct Cell(Vec<u8>);

impl FromSql<'_> for Cell {
    fn from_sql(_: &Type, raw: &[u8]) -> std::result::Result<Self, Failure> {
        Ok(Self(raw.into()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
