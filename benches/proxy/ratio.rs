//! nearcache's hit ratio beside that of a bare moka cache with as many entries, on the same trace.

use crate::shape::Shape;
use crate::stage::Stage;
use crate::workload::Requests;
use crate::{Plan, print_header, print_row};

const PIPELINE: usize = 200;
/// Reads for each key before the count starts, and as many again while it runs.
const READS_PER_KEY: usize = 8;

pub fn report(plan: &Plan, shapes: &[Shape]) {
    if shapes.is_empty() {
        return;
    }
    print_header(&["shape", "keys", "entries", "nearcache's hit ratio", "moka's hit ratio"]);
    for shape in shapes {
        let shape = shape.clone().within(plan.most_keys);
        let stage = Stage::start(plan, &shape);
        plan.cores.dedicate(stage.proxy.process.id(), shape.workers);
        stage.prepare(&shape);
        let reads = (shape.load.keys as usize * READS_PER_KEY).next_multiple_of(PIPELINE);
        let ours = through_nearcache(&stage, Requests::new(&shape.load), reads);
        let entries = stage.proxy.metric("cache_entries");
        let theirs = through_moka(entries, Requests::new(&shape.load), reads);
        let percent = |hits: u64| format!("{:.1}%", 100.0 * hits as f64 / reads as f64);
        print_row(&[shape.name, shape.load.keys.to_string(), entries.to_string(), percent(ours), percent(theirs)]);
    }
}

fn through_nearcache(stage: &Stage, mut trace: Requests, reads: usize) -> u64 {
    let (mut client, mut pipeline) = (stage.proxy.client(), Vec::new());
    let mut hits_after_pass = || {
        for _ in 0..reads / PIPELINE {
            pipeline.clear();
            trace.append(PIPELINE, &mut pipeline);
            client.write(&pipeline).unwrap();
            client.read_many(PIPELINE);
        }
        stage.proxy.metric("hits_total")
    };
    let before = hits_after_pass();
    hits_after_pass() - before
}

fn through_moka(entries: u64, mut trace: Requests, reads: usize) -> u64 {
    let cache = moka::sync::Cache::new(entries);
    let mut hits_in_pass = || {
        let hits = (0..reads).filter(|_| {
            let mut request = Vec::new();
            trace.append(1, &mut request);
            !cache.entry(request).or_insert(()).is_fresh()
        });
        hits.count() as u64
    };
    hits_in_pass();
    hits_in_pass()
}
