//! Black-box tests of rules with an origin: the real binary between a real Redis and a real database.
//! They need MariaDB and PostgreSQL. `MYSQL_SERVER` names a mysqld that takes MariaDB's place wherever it can.

#[allow(dead_code, unused_imports, reason = "each binary uses a part of the harness")]
#[path = "../support/mod.rs"]
mod support;

mod chaos;
mod mysql;
mod postgres;
mod rig;

mod behind;
mod binlog;
mod columns;
mod filter;
mod gaps;
mod protection;
mod random;
mod reads;
mod through;
mod worker;
