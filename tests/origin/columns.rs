//! How columns become values, and values columns.

use crate::mysql::MySql;
use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{Proxy, Redis};

/// A type, a literal, the value alone, and the value inside an object.
type Case = (&'static str, &'static str, &'static str, &'static str);

const BOTH: &[Case] = &[
    ("BIGINT", "-9223372036854775808", "-9223372036854775808", "-9223372036854775808"),
    ("DECIMAL(30,4)", "12345678901234567890.5", "12345678901234567890.5000", "12345678901234567890.5000"),
    ("FLOAT4", "0.1", "0.1", "0.1"),
    ("FLOAT8", "-2.5", "-2.5", "-2.5"),
    ("TEXT", "'é\"🙂\n'", "é\"🙂\n", r#""é\"🙂\n""#),
    ("VARCHAR(5)", "''", "", r#""""#),
    ("DATE", "'2024-02-29'", "2024-02-29", r#""2024-02-29""#),
    ("TIME", "'01:02:03'", "01:02:03", r#""01:02:03""#),
];
const MYSQL: &[Case] = &[
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615", "18446744073709551615"),
    ("MEDIUMINT", "-5", "-5", "-5"),
    ("DECIMAL(6,2) ZEROFILL", "0.5", "0.50", "0.50"),
    ("BOOL", "TRUE", "1", "1"),
    ("BIT(10)", "513", "513", "513"),
    ("YEAR", "2024", "2024", "2024"),
    ("DATETIME(3)", "'2024-02-29 00:00:00.05'", "2024-02-29 00:00:00.050", r#""2024-02-29 00:00:00.050""#),
    ("TIMESTAMP", "'2024-02-29 01:02:03'", "2024-02-29 01:02:03", r#""2024-02-29 01:02:03""#),
    ("TIME(1)", "'-100:02:03.5'", "-100:02:03.5", r#""-100:02:03.5""#),
    ("ENUM('a','b')", "'b'", "b", r#""b""#),
    ("SET('a','b')", "'a,b'", "a,b", r#""a,b""#),
    ("VARCHAR(5) COLLATE utf8mb4_bin", "'x'", "x", r#""x""#),
    ("BLOB", "x'610062'", "a\0b", r#""YQBi""#),
];
const POSTGRES: &[Case] = &[
    ("BOOL", "TRUE", "true", "true"),
    ("FLOAT8", "'NaN'", "NaN", r#""NaN""#),
    ("TIMESTAMPTZ", "'2024-02-29 01:02:03.5+01'", "2024-02-29 00:02:03.5+00", r#""2024-02-29 00:02:03.5+00""#),
    ("INTERVAL", "'1 day'", "1 day", r#""1 day""#),
    (
        "UUID",
        "'A0EEBC999C0B4EF8BB6D6BB9BD380A11'",
        "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#,
    ),
    ("JSONB", r#"'{"a":[1]}'"#, r#"{"a": [1]}"#, r#"{"a": [1]}"#),
    ("TEXT[]", "'{a,NULL}'", r#"["a",null]"#, r#"["a",null]"#),
    ("BYTEA", r"'\x610062'", "a\0b", r#""YQBi""#),
];

fn check(cases: &[Case], database: &str, sql: impl Fn(&str) -> String) {
    let list = |item: &dyn Fn(usize, &Case) -> String| {
        Vec::from_iter(cases.iter().enumerate().map(|(at, case)| item(at, case)))
    };
    sql(&format!("CREATE TABLE t (id INT, {})", list(&|at, case| format!("c{at} {} NULL", case.0)).join(",")));
    sql(&format!(
        "INSERT INTO t VALUES (1, {}); INSERT INTO t (id) VALUES (2)",
        list(&|_, case| case.1.into()).join(",")
    ));
    let rule = |name: &str, columns: &str| {
        format!("[[rule]]\nmatch = '{name}:<id>'\n[rule.origin]\nread = 'SELECT {columns} FROM t WHERE id = :id'\n")
    };
    let rules = list(&|at, _| rule(&format!("c{at}"), &format!("c{at}"))).concat() + &rule("all", "*");
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.port, &[database, PATIENT, &rules].concat());
    let mut client = proxy.client();
    for (at, case) in cases.iter().enumerate() {
        assert_eq!(client.call(format!("GET c{at}:1")).text(), case.2, "{}", case.0);
        assert_nil(&mut client, &format!("c{at}:2"));
    }
    let object = |id, members: Vec<String>| format!("{{\"id\":{id},{}}}", members.join(","));
    assert_eq!(client.call("GET all:1").text(), object(1, list(&|at, case| format!("\"c{at}\":{}", case.3))));
    assert_eq!(client.call("GET all:2").text(), object(2, list(&|at, _| format!("\"c{at}\":null"))));
}

#[test]
fn every_common_type_of_mysql_reads_right_alone_and_in_an_object() {
    let db = MySql::start(&[]);
    check(&[BOTH, MYSQL].concat(), &db.config(), |sql| db.sql(sql));
}

#[test]
fn every_common_type_of_postgres_reads_right_alone_and_in_an_object() {
    let db = Postgres::start(None);
    check(&[BOTH, POSTGRES].concat(), &db.config(), |sql| db.sql(sql));
}

#[test]
fn any_bytes_survive_a_write_and_a_load() {
    let (rig, postgres, redis) = (Rig::new(&[USERS, WRITE]), Postgres::start(None), Redis::start());
    rig.db.sql("ALTER TABLE users MODIFY name LONGBLOB");
    postgres.sql("ALTER TABLE users ALTER name TYPE BYTEA USING name::bytea");
    let other = Proxy::start(&redis.port, &[&postgres.config(), PATIENT, USERS, WRITE].concat());
    let value: Vec<u8> = (0..=255).cycle().take(1_500_000).collect();
    let set = [format!("*3\r\n$3\r\nSET\r\n$6\r\nuser:1\r\n${}\r\n", value.len()).as_bytes(), &value, b"\r\n"].concat();
    for (proxy, redis) in [(rig.proxy(), &rig.redis), (other, &redis)] {
        let mut client = proxy.client();
        client.write(&set).unwrap();
        assert_eq!(client.read(), "OK");
        redis.run("FLUSHALL");
        assert!(set.ends_with(client.call("GET user:1").raw()) && redis.call("STRLEN user:1").int() == 1_500_000);
    }
}
