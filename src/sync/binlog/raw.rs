//! What the driver leaves undecoded in an event.

use std::io::Read;

use mysql_async::binlog::events::Event;
use mysql_async::binlog::{BinlogVersion, EventType};

const QUERY: u8 = 165;
const WRITE_ROWS: u8 = 166;
const DELETE_ROWS: u8 = 168;
const UPDATE_ROWS: u8 = 167;
const HEADER: usize = 19;
/// A larger event stays unread, and so invalidates every rule.
const MAX_INFLATED: u64 = 256 << 20;

/// How many bytes at the end of an event's data are its checksum. A stream's first event comes before the one from
/// which the driver learns that there are checksums.
pub fn unstripped_checksum(event: &Event) -> usize {
    let (mut raw, mut crc) = (Vec::new(), flate2::Crc::new());
    _ = event.write(BinlogVersion::Version4, &mut raw);
    raw.truncate(HEADER + event.data().len());
    let Some((rest, last)) = raw.split_last_chunk() else { return 0 };
    crc.update(rest);
    if crc.sum() == u32::from_le_bytes(*last) { last.len() } else { 0 }
}

/// One of MariaDB's compressed events as the plain one that it stands for. `None` for any other, or if it is damaged.
pub fn inflate(event: &Event) -> Option<Event> {
    let (kind, data) = (event.header().event_type_raw(), event.data());
    let number =
        |at: usize, bytes: usize| Some(data.get(at..at + bytes)?.iter().rfold(0, |n, &b| n << 8 | usize::from(b)));
    let (plain_kind, start) = match kind {
        // 13 fixed bytes, the status variables, and the schema with its final zero.
        QUERY => (EventType::QUERY_EVENT as u8, 13 + number(11, 2)? + number(8, 1)? + 1),
        // 8 fixed bytes, the number of columns, and a bitmap of them for each image.
        WRITE_ROWS..=DELETE_ROWS => {
            let (columns, end) = if number(8, 1)? < 251 { (number(8, 1)?, 9) } else { (number(9, 2)?, 11) };
            let images = if kind == UPDATE_ROWS { 2 } else { 1 };
            (EventType::WRITE_ROWS_EVENT_V1 as u8 + (kind - WRITE_ROWS), end + images * columns.div_ceil(8))
        }
        _ => return None,
    };
    // The low bits of the first byte say how many bytes the inflated length takes.
    let deflated = data.get(start + 1 + (number(start, 1)? & 7)..)?;
    let mut raw = [&[0; HEADER], &data[..start]].concat();
    let inflated = flate2::read::ZlibDecoder::new(deflated).take(MAX_INFLATED).read_to_end(&mut raw).ok()?;
    raw.extend(event.checksum().into_iter().flatten());
    let size = raw.len() as u32;
    raw[4] = plain_kind;
    raw[9..13].copy_from_slice(&size.to_le_bytes());
    Event::read(event.fde(), &raw[..]).ok().filter(|_| (inflated as u64) < MAX_INFLATED)
}
