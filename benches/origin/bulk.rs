//! How fast the worker deletes the keys of one huge UPDATE, and in how much memory.

use std::time::{Duration, Instant};

use crate::mysql::MySql;
use crate::rig::{Rig, TABLE, USERS};
use crate::support::{eventually, sleep_ms};

const PATIENCE: Duration = Duration::from_secs(3600);
const FILL: &str = "for id = ARGV[1], ARGV[2] do redis.call('SET', 'user:' .. id, 'old') end";

pub fn report(rows: u64) {
    // However long it takes, each row is to be traced.
    let db = MySql::start(&["--innodb-buffer-pool-size=512M"]);
    let rig = Rig::on(db, &["[sync]\nmax_lag = '1h'\n", USERS, TABLE]);
    rig.db.sql("SET sql_log_bin = 0");
    let mut present = rig.db.sql("SELECT MAX(id) FROM users").parse::<u64>().unwrap();
    while present < rows {
        rig.db.sql(&format!("INSERT INTO users SELECT id + {present}, name FROM users WHERE id + {present} <= {rows}"));
        present *= 2;
    }
    rig.db.sql("SET sql_log_bin = 1");
    let worker = rig.worker();
    for rows in [rows / 10, rows] {
        for first in (1..=rows).step_by(10_000) {
            rig.redis.call(["EVAL", FILL, "0", &first.to_string(), &rows.min(first + 9999).to_string()]);
        }
        let (traced, last) = (worker.metric("binlog_rows_total"), format!("EXISTS user:{rows}"));
        assert_eq!(rig.redis.call(&last).int(), 1);
        rig.db.sql(&format!("BEGIN; UPDATE users SET name = '{rows}' WHERE id <= {rows}"));
        let started = Instant::now();
        rig.db.sql("COMMIT");
        // What remains is the worker's own: the leader, the lag and the position.
        while rig.redis.call("DBSIZE").int() > 3 {
            assert!(started.elapsed() < PATIENCE, "keys remain");
            sleep_ms(5);
        }
        let took = started.elapsed();
        eventually("each row was traced", || worker.metric("binlog_rows_total") == traced + rows);
        assert_eq!(worker.metric("rule_invalidations_total"), 1, "only the start may invalidate the whole rule");
        let (rate, peak) = (rows as f64 / took.as_secs_f64(), worker.process.peak_resident_mib());
        println!("bulk, {rows} rows: {took:.2?} from COMMIT, {rate:.0} rows a second, peak memory {peak:.1} MiB");
    }
}
