use super::*;

fn template(pattern: &str) -> Template {
    Template::new(pattern).unwrap()
}

fn query(sql: &str, dialect: Dialect) -> Result<Query> {
    Query::new(sql, &["id".into()], dialect)
}

fn refusal(pattern: &str, origin: Origin) -> String {
    let error = origin.clone().compile(&Pattern::new(pattern).unwrap(), Some(Dialect::MySql)).unwrap_err();
    format!("{error:#}")
}

#[test]
fn a_template_splits_exactly_the_keys_that_its_pattern_matches_and_joins_them_again() {
    let mut random = fastrand::Rng::with_seed(7);
    for text in ["a<x>", "a<x>:<y>", "a<x>::<y>:", "a:", r"a\*<x>a"] {
        let (pattern, template) = (Pattern::new(text).unwrap(), template(text));
        let glob = Pattern::new(str::from_utf8(&template.glob()).unwrap()).unwrap();
        for _ in 0..5000 {
            let key: Vec<u8> = (0..random.usize(..8)).map(|_| b"aa::*"[random.usize(..5)]).collect();
            let joined = template.captures(&key).map(|captures| template.key(&captures));
            assert_eq!(joined, pattern.matches(&key).then(|| key.clone()), "{text} on {}", key.escape_ascii());
            assert!(joined.is_none() || glob.matches(&key));
        }
    }
}

#[test]
fn strings_comments_and_casts_hold_no_parameters() {
    let mysql = query("SELECT ':a\\':b', `:c`, \":d\" /* :e */ # :f\n, f(:id); -- :g", Dialect::MySql).unwrap();
    assert_eq!(mysql.sql, "SELECT ':a\\':b', `:c`, \":d\" /* :e */ # :f\n, f(?)");
    let postgres = query("SELECT '\\', E'\\':a', $q$ :b $q$, x::int, :id, :value --:c", Dialect::Postgres).unwrap();
    assert_eq!(postgres.sql, "SELECT '\\', E'\\':a', $q$ :b $q$, x::int, $1, $2");
    assert_eq!(postgres.parameters, [Parameter::Capture(0), Parameter::Value]);
}

#[test]
fn only_a_whole_comparison_with_a_column_is_made_exact() {
    let is_exact = |sql| !query(sql, Dialect::Postgres).unwrap().exact.is_empty();
    for sql in ["WHERE id = :id", "WHERE a AND s.\"t\".id=:id LIMIT 1", "WHERE (id = :id)"] {
        assert!(is_exact(sql), "{sql}");
    }
    for sql in ["SET id = :id", "WHERE id >= :id", "WHERE id = :id + 1", "WHERE 1 + id = :id", "WHERE f(id) = :id"] {
        assert!(!is_exact(sql), "{sql}");
    }
}

#[test]
fn an_origin_that_cannot_work_is_refused_with_the_reason() {
    let some = |sql: &str| Some(sql.to_owned());
    let base = Origin { read: some("SELECT a FROM t WHERE id = :id"), ..Origin::default() };
    let write = some("UPDATE t SET a = :value WHERE id = :id");
    let cases = [
        ("k:*", base.clone(), "no `*`"),
        ("k:<id><x>", base.clone(), "text before each"),
        ("k:<key>", base.clone(), "no <id>"),
        ("k:<id>:<x>", base.clone(), "does not use :x"),
        ("k:<id>", Origin::default(), "`read` or `table`"),
        ("k:<id>", Origin { read: some("SELECT 1; SELECT :id"), ..base.clone() }, "one statement"),
        ("k:<id>", Origin { read: some("SELECT ?"), ..base.clone() }, "as :name"),
        ("k:<id>", Origin { read: some("SELECT f(:id)"), table: some("t"), ..base.clone() }, "spellings"),
        (
            "k:<id>",
            Origin { read: some("SELECT a, b FROM t WHERE id = :id"), write: write.clone(), ..base.clone() },
            "one column",
        ),
        ("k:<id>", Origin { read: some("SELECT t.* FROM t WHERE id = :id"), write, ..base.clone() }, "one column"),
        ("k:<id>", Origin { read: some("SELECT a FROM t WHERE b = :id"), table: some("t"), ..base.clone() }, "names a"),
        ("k:<id>", Origin { write: some("UPDATE t SET a = :value"), ..base.clone() }, "does not use :id"),
        ("k:<id>", Origin { write_mode: Some(WriteMode::Behind), ..base.clone() }, "needs `write`"),
        ("k:<id>", Origin { false_positives: f64::NAN, ..base.clone() }, "false_positives"),
    ];
    for (pattern, origin, reason) in cases {
        let refusal = refusal(pattern, origin);
        assert!(refusal.contains(reason), "{refusal} lacks {reason}");
    }
}
