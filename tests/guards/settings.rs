//! Settings of guards that can't work are refused at the start.

use crate::support::{Launch, Port};

#[test]
fn a_bad_setting_is_refused_by_name() {
    let (rule, upstream) = ("[[rule]]\nmatch = '*'\n", Port::reserve());
    for (settings, named) in [
        (format!("{rule}ttl_jitter = 10"), "`rule[0].ttl_jitter` is 10"),
        (format!("{rule}lease = '2h'"), "`rule[0].lease` is 2h"),
        (format!("{rule}stale_for = '1s'\nread_from = 'replica'"), "`read_from` must be the master"),
        (format!("{rule}allow = 'a)|(b'"), "expected a regular expression"),
        (format!("[cache]\ncoherence = 'pubsub'\n{rule}consistency = 'strict'"), "`rule[0]` has copies or strict"),
        ("[upstream]\nbreaker = '1m'".into(), "`upstream.breaker` must be shorter"),
        ("[locks]\nnodes = ['redis://127.0.0.1']".into(), "from 3 to 15"),
        (format!("[locks]\nnodes = {:?}", [0, 1, 2].map(|db| format!("{}/{db}", upstream.url()))), "twice"),
        ("[locks]\nnodes = 'redis://:hunter2@127.0.0.1'".into(), "expected a list of URLs"),
    ] {
        let (succeeded, output) = Launch::new(&settings).finish(&upstream.url());
        assert!(!succeeded && output.contains(named) && !output.contains("hunter2"), "{settings}: {output}");
    }
}
