//! Turns events into the keys that they change. What can't be traced to rows widens to whole rules.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use mysql_async::binlog::events::{Event, EventData, RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use mysql_async::{BinlogStream, Value};

use super::position::{Coordinates, Gtid, Position};
use super::raw::{inflate, unstripped_checksum};
use super::schema::{Column, Role, Table};
use crate::config::{Dialect, Mapping, tokens};

const MARIADB_GTID: u8 = 162;
/// MariaDB's copy of a statement, its checkpoint, its list of GTIDs and the start of its encryption.
const MARIADB_NOTES: [u8; 4] = [160, 161, 163, 164];
const HEARTBEAT_V2: u8 = 41;

/// What a run of events changed. Rules go by their index.
#[derive(Default)]
pub struct Changes {
    /// Repeated changes to a key merge here.
    pub keys: HashSet<(usize, Vec<u8>), foldhash::fast::RandomState>,
    /// Each with its cause.
    pub rules: BTreeMap<usize, &'static str>,
    pub rows: u64,
    /// A table's definition may have changed, and must be read again before the next event.
    pub schema: bool,
}

pub struct Reader {
    rules: Vec<Arc<Mapping>>,
    pub tables: Vec<Table>,
    pub changes: Changes,
    /// Covers whole transactions only.
    pub position: Position,
    /// The end of the last event.
    pub at: Coordinates,
    /// The end of the last event that left no transaction open.
    pub boundary: Coordinates,
    /// The last event that changed something.
    pub changed_at: Coordinates,
    /// The transaction that is being read.
    open: Option<Option<Gtid>>,
}

impl Reader {
    pub fn new(rules: Vec<Arc<Mapping>>, tables: Vec<Table>, position: Position) -> Self {
        let (at, boundary, changed_at, changes) = Default::default();
        Self { rules, tables, changes, position, at, boundary, changed_at, open: None }
    }

    /// The position once the open transaction is over.
    pub fn reach(&self) -> Position {
        let mut position = self.position.clone();
        self.open.flatten().into_iter().for_each(|gtid| position.add(gtid));
        position
    }

    pub fn read(&mut self, event: &Event, stream: &BinlogStream) {
        let (header, inflated) = (event.header(), inflate(event));
        let (mut changes, mut offset) = (false, u64::from(header.log_pos()));
        match inflated.as_ref().unwrap_or(event).read_data() {
            Ok(Some(data)) => match data {
                EventData::RowsEvent(rows) => changes = self.rows(&rows, stream.get_tme(rows.table_id())),
                EventData::QueryEvent(query) => changes = self.statement(&query.query()),
                EventData::GtidEvent(gtid) => {
                    let source = u128::from_be_bytes(gtid.sid());
                    self.begin((!gtid.is_tagged()).then(|| Gtid::MySql { source, number: gtid.gno() }));
                }
                EventData::AnonymousGtidEvent(_) => self.begin(None),
                EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_) | EventData::HeartbeatEvent => self.end(),
                EventData::RotateEvent(rotate) => {
                    self.end();
                    let name = rotate.name_raw();
                    let file = String::from_utf8_lossy(&name[..name.len().saturating_sub(unstripped_checksum(event))]);
                    (self.at, offset) = (Coordinates { file: file.into(), offset: 0 }, rotate.position());
                }
                // The driver inflates a payload, and its events come next. It gives none if that fails.
                EventData::TransactionPayloadEvent(payload) => {
                    let size = payload.decompressed().and_then(|mut it| std::io::copy(&mut it, &mut std::io::sink()));
                    changes = size.is_err() && self.widen_all("unreadable_event");
                }
                EventData::TableMapEvent(_)
                | EventData::FormatDescriptionEvent(_)
                | EventData::PreviousGtidsEvent(_)
                | EventData::RowsQueryEvent(_)
                | EventData::StopEvent
                | EventData::IgnorableEvent(_)
                | EventData::TransactionContextEvent(_)
                | EventData::ViewChangeEvent(_) => {}
                _ => changes = self.widen_all("statement"),
            },
            Ok(None) if header.event_type_raw() == MARIADB_GTID && event.data().len() >= 12 => {
                let mut data = event.data();
                let (sequence, domain) = (bytes::Buf::get_u64_le(&mut data), bytes::Buf::get_u32_le(&mut data));
                self.begin(Some(Gtid::MariaDb { domain, server: header.server_id(), sequence }));
            }
            Ok(None) if MARIADB_NOTES.contains(&header.event_type_raw()) => {}
            Ok(None) if header.event_type_raw() == HEARTBEAT_V2 => self.end(),
            Ok(None) | Err(_) => changes = self.widen_all("unreadable_event"),
        }
        // Some events carry no offset.
        self.at.offset = self.at.offset.max(offset);
        if changes {
            self.changed_at.clone_from(&self.at);
        }
        if self.open.is_none() {
            self.mark_boundary();
        }
    }

    fn mark_boundary(&mut self) {
        self.boundary.clone_from(&self.at);
        if let Position::File { at, .. } = &mut self.position {
            at.clone_from(&self.at);
        }
    }

    /// A definition has no closing event, so the next transaction or heartbeat ends it.
    fn begin(&mut self, gtid: Option<Gtid>) {
        self.end();
        self.mark_boundary();
        self.open = Some(gtid);
    }

    fn end(&mut self) {
        if let Some(Some(gtid)) = self.open.take() {
            self.position.add(gtid);
        }
    }

    fn widen_all(&mut self, cause: &'static str) -> bool {
        self.changes.rules.extend((0..self.rules.len()).map(|rule| (rule, cause)));
        true
    }

    /// Returns whether it may have changed a key.
    fn statement(&mut self, sql: &str) -> bool {
        let words: Vec<_> = tokens(sql, Dialect::MySql).take(32).map(|word| word.text.to_ascii_uppercase()).collect();
        let mut words: Vec<_> = words.iter().map(String::as_str).collect();
        if words.starts_with(&["SET", "STATEMENT"]) {
            words.drain(..words.iter().position(|word| *word == "FOR").map_or(0, |at| at + 1));
        }
        match words[..] {
            // Amazon RDS logs its own bookkeeping as statements, every few minutes.
            ["INSERT", "INTO", "MYSQL", ".", table, "(", ..] | ["DELETE", "FROM", "MYSQL", ".", table, "WHERE", ..]
                if table.starts_with("RDS_") => {}
            ["COMMIT"] | ["ROLLBACK"] => self.end(),
            // Its rows were logged when it was prepared, which may be long before they show.
            ["XA", "COMMIT", ..] => return self.widen_all("xa"),
            ["BEGIN" | "SAVEPOINT" | "ROLLBACK" | "RELEASE" | "XA" | "GRANT" | "REVOKE" | "FLUSH", ..]
            | ["ANALYZE", "TABLE" | "TABLES", ..]
            | ["OPTIMIZE", ..]
            | ["SET", "PASSWORD" | "DEFAULT", ..] => {}
            ["CREATE" | "ALTER" | "DROP" | "RENAME" | "TRUNCATE" | "REPAIR", object, ..] => {
                let text = sql.to_lowercase();
                let is_word = |c: char| c.is_alphanumeric() || c == '_';
                let names = |name: &str| {
                    let name = name.to_lowercase().replace('`', "``");
                    let mut found = text.match_indices(&name).map(|(at, _)| (&text[..at], &text[at + name.len()..]));
                    found.any(|(before, after)| !before.ends_with(is_word) && !after.starts_with(is_word))
                };
                // Outside of UTF-8, a name can't be recognised.
                let is_affected = |table: &&Table| {
                    names(&table.name)
                        || (matches!(object, "DATABASE" | "SCHEMA" | "OR") && names(&table.schema))
                        || (!table.name.is_ascii() && text.contains(char::REPLACEMENT_CHARACTER))
                };
                let affected: Vec<_> =
                    self.tables.iter().filter(is_affected).map(|it| (it.rule, "definition")).collect();
                self.changes.rules.extend(affected.iter().copied());
                self.changes.schema |= !affected.is_empty();
                return !affected.is_empty();
            }
            // Through a view, a trigger or a function, a statement can change a table that it doesn't name.
            _ => {
                self.changes.schema = true;
                return self.widen_all("statement");
            }
        }
        false
    }

    /// Returns whether a rule depends on the table.
    fn rows(&mut self, rows: &RowsEventData, map: Option<&TableMapEvent>) -> bool {
        let Some(map) = map else { return self.widen_all("unreadable_event") };
        let (schema, name, width) = (map.database_name(), map.table_name(), rows.num_columns() as usize);
        let is_same =
            |a: &str, b: &str| a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase));
        let mut matters = false;
        for table in self.tables.iter_mut().filter(|it| is_same(&it.name, &name) && is_same(&it.schema, &schema)) {
            matters = true;
            let has_changed = *table.logged_columns.get_or_insert(width) != width;
            self.changes.schema |= has_changed;
            let traced = match &table.role {
                _ if has_changed || width < table.visible_columns => Err("definition"),
                Role::Unfit(_) => Err("definition"),
                Role::Keys(columns) => {
                    let mapping = &self.rules[table.rule];
                    changed_keys(rows, map, columns, |captures| {
                        self.changes.keys.insert((table.rule, mapping.template.key(captures)));
                    })
                    .map(|count| self.changes.rows += count)
                    .ok_or("unreadable_row")
                }
                Role::Parent { on_delete, on_update } if cascades(rows, map, *on_delete, on_update) => Err("cascade"),
                Role::Parent { .. } => Ok(()),
            };
            self.changes.rules.extend(traced.err().map(|cause| (table.rule, cause)));
        }
        matters
    }
}

/// Where a column stands in the old and in the new image of a row. An image may leave columns out.
fn places(rows: &RowsEventData, column: usize) -> [Option<usize>; 2] {
    [rows.columns_before_image(), rows.columns_after_image()]
        .map(|present| present.filter(|present| present[column]).map(|present| present[..column].count_ones()))
}

fn value(image: &Option<BinlogRow>, place: Option<usize>) -> Option<&Value> {
    match image.as_ref()?.as_ref(place?)? {
        BinlogValue::Value(value) => Some(value),
        _ => None,
    }
}

/// Reports the captures of each row, old and new. Returns how many rows there were, or `None` if one can't be read.
fn changed_keys(
    rows: &RowsEventData,
    map: &TableMapEvent,
    columns: &[Column],
    mut report: impl FnMut(&[Vec<u8>]),
) -> Option<u64> {
    let places: Vec<_> = columns.iter().map(|column| (column, places(rows, column.index))).collect();
    let mut count = 0;
    for row in rows.rows(map) {
        let (old, new) = row.ok()?;
        for (image, side) in [(&old, 0), (&new, 1)].into_iter().filter(|(image, _)| image.is_some()) {
            // An update's new image leaves out only what stayed the same.
            let spell = |(column, at): &(&Column, [_; 2])| column.spell(value(image, at[side]).or(value(&old, at[0]))?);
            let captures = places.iter().map(spell).collect::<Option<Vec<_>>>()?;
            if !captures.iter().any(Vec::is_empty) {
                report(&captures);
            }
        }
        count += 1;
    }
    Some(count)
}

fn cascades(rows: &RowsEventData, map: &TableMapEvent, on_delete: bool, on_update: &[usize]) -> bool {
    match (rows.columns_before_image(), rows.columns_after_image()) {
        (None, _) => false,
        (Some(_), None) => on_delete,
        (Some(_), Some(_)) => on_update.iter().map(|&column| places(rows, column)).any(|[before, after]| {
            let differs = |(old, new)| value(&old, before).is_none_or(|old| Some(old) != value(&new, after));
            after.is_some() && rows.rows(map).any(|row| row.map_or(true, differs))
        }),
    }
}
