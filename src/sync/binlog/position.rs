//! Where the follower stands in the binlog, and the text that is saved for it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

/// A place in one server's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coordinates {
    pub file: String,
    pub offset: u64,
}

impl Coordinates {
    pub fn has_reached(&self, other: &Self) -> bool {
        // The numbers in the names are padded to six digits, and grow longer after that.
        (self.file.len(), &self.file, self.offset) >= (other.file.len(), &other.file, other.offset)
    }
}

/// One transaction's identity.
#[derive(Clone, Copy, Debug)]
pub enum Gtid {
    MariaDb { domain: u32, server: u32, sequence: u64 },
    MySql { source: u128, number: u64 },
}

/// The transactions that need not be read again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// The last server and sequence number of each domain.
    MariaDb(BTreeMap<u32, (u32, u64)>),
    /// The numbers from each source, in sorted ranges that don't touch.
    MySql(BTreeMap<u128, Vec<RangeInclusive<u64>>>),
    /// Means nothing on any other server.
    File { server: String, at: Coordinates },
}

impl Position {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        match text.splitn(5, ' ').collect::<Vec<_>>()[..] {
            ["1", "mariadb", set] => Self::of_mariadb(set),
            ["1", "mysql", set] => Self::of_mysql(set),
            ["1", "file", server, offset, file] => {
                let at = Coordinates { file: file.into(), offset: offset.parse().ok()? };
                Some(Self::File { server: server.into(), at })
            }
            _ => None,
        }
    }

    pub fn of_mariadb(set: &str) -> Option<Self> {
        let gtid = |text: &str| {
            let [domain, server, sequence] = text.split('-').collect::<Vec<_>>()[..] else { return None };
            Some((domain.parse().ok()?, (server.parse().ok()?, sequence.parse().ok()?)))
        };
        items(set).map(gtid).collect::<Option<_>>().map(Self::MariaDb)
    }

    /// A set with tags gives `None`, since the driver can't ask for one.
    pub fn of_mysql(set: &str) -> Option<Self> {
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let source = |text: &str| {
            let (uuid, ranges) = text.split_once(':')?;
            let ranges = ranges.split(':').map(range).collect::<Option<_>>()?;
            Some((u128::from_str_radix(&uuid.replace('-', ""), 16).ok()?, ranges))
        };
        items(set).map(source).collect::<Option<_>>().map(Self::MySql)
    }

    pub fn add(&mut self, gtid: Gtid) {
        match (self, gtid) {
            (Self::MariaDb(domains), Gtid::MariaDb { domain, server, sequence }) => {
                domains.insert(domain, (server, sequence));
            }
            (Self::MySql(sources), Gtid::MySql { source, number }) => {
                let ranges = sources.entry(source).or_default();
                ranges.insert(ranges.partition_point(|range| *range.start() <= number), number..=number);
                ranges.dedup_by(|next, kept| {
                    let touches = *next.start() <= kept.end() + 1;
                    if touches {
                        *kept = *kept.start()..=*kept.end().max(next.end());
                    }
                    touches
                });
            }
            _ => {}
        }
    }

    /// Whether a server that stands here has had all of `earlier`. If not, cached rows may have been rolled back.
    pub fn includes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::MariaDb(now), Self::MariaDb(then)) => {
                then.iter().all(|(domain, last)| now.get(domain).is_some_and(|head| head == last || head.1 > last.1))
            }
            (Self::MySql(now), Self::MySql(then)) => then.iter().all(|(source, ranges)| {
                let known = now.get(source).map_or(&[][..], Vec::as_slice);
                ranges.iter().all(|range| known.iter().any(|it| it.contains(range.start()) && it.contains(range.end())))
            }),
            (Self::File { server, at }, Self::File { server: same, at: then }) => {
                server == same && at.has_reached(then)
            }
            _ => false,
        }
    }

    /// The GTIDs as the server writes them.
    pub fn set(&self) -> String {
        let items: Vec<String> = match self {
            Self::MariaDb(domains) => {
                domains.iter().map(|(domain, (server, sequence))| format!("{domain}-{server}-{sequence}")).collect()
            }
            Self::MySql(sources) => Vec::from_iter(sources.iter().map(|(source, ranges)| {
                let mut text = format!("{source:032x}");
                [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
                text.extend(ranges.iter().map(|range| format!(":{}-{}", range.start(), range.end())));
                text
            })),
            Self::File { .. } => Vec::new(),
        };
        items.join(",")
    }
}

fn items(set: &str) -> impl Iterator<Item = &str> {
    set.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MariaDb(_) => write!(f, "1 mariadb {}", self.set()),
            Self::MySql(_) => write!(f, "1 mysql {}", self.set()),
            Self::File { server, at } => write!(f, "1 file {server} {} {}", at.offset, at.file),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "0e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn mysql(ranges: &str) -> Position {
        Position::of_mysql(&format!("{UUID}:{ranges}")).unwrap()
    }

    #[test]
    fn a_position_is_read_back_as_it_was_saved_and_an_unknown_version_is_not() {
        let mysql = format!("1 mysql {UUID}:1-5:7-7");
        for text in ["1 mariadb ", "1 mariadb 0-1-5,2-7-9", "1 mysql ", &mysql, "1 file abc 4 my log.000001"] {
            assert_eq!(Position::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "2 mariadb 0-1-5", "1 mariadb 0-1", "1 mariadb 0-1-5';", &format!("1 mysql {UUID}:tag:1")] {
            assert_eq!(Position::parse(text), None, "{text}");
        }
    }

    #[test]
    fn transactions_in_any_order_join_into_one_range() {
        let (source, mut position) = (u128::from_str_radix(&UUID.replace('-', ""), 16).unwrap(), mysql("1"));
        let mut numbers: Vec<_> = (1..=50).chain(10..20).chain([52]).collect();
        fastrand::Rng::with_seed(3).shuffle(&mut numbers);
        numbers.into_iter().for_each(|number| position.add(Gtid::MySql { source, number }));
        assert_eq!(position, mysql("1-50:52"));
    }

    #[test]
    fn a_server_that_lacks_a_transaction_does_not_include_the_position() {
        assert!(mysql("1-9").includes(&mysql("1-3:5")));
        assert!(!mysql("1-3:5-9").includes(&mysql("1-5")));
        let mariadb = |set| Position::of_mariadb(set).unwrap();
        assert!(mariadb("0-2-6").includes(&mariadb("0-1-5")));
        assert!(["0-1-4", "0-2-5", "1-1-9"].iter().all(|head| !mariadb(head).includes(&mariadb("0-1-5"))));
        assert!(!mysql("1").includes(&mariadb("")));
    }
}
