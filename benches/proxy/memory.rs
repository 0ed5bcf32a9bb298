//! nearcache's resident memory when idle, and at its peak while new entries keep pushing out old ones.

use crate::shape::Shape;
use crate::stage::Stage;
use crate::{Plan, load, print_header, print_row};

pub fn report(plan: &Plan, shapes: &[Shape]) {
    if shapes.is_empty() {
        return;
    }
    print_header(&["shape", "max_memory MiB", "idle MiB", "peak MiB", "entries", "bytes per entry", "evictions"]);
    for shape in shapes {
        let shape = shape.clone().within(plan.most_keys);
        let stage = Stage::start(plan, &shape);
        let (proxy, process) = (&stage.proxy, &stage.proxy.process);
        plan.cores.dedicate(process.id(), shape.workers);
        proxy.client().run("GET a");
        let idle = process.resident_mib();
        stage.prepare(&shape);
        load::run(&shape, &stage.contenders[0].1, 0, 5 * plan.settling, || ());
        let (peak, entries) = (process.peak_resident_mib(), proxy.metric("cache_entries"));
        print_row(&[
            shape.name,
            (proxy.metric("cache_max_bytes") >> 20).to_string(),
            format!("{idle:.1}"),
            format!("{peak:.1}"),
            entries.to_string(),
            (((peak - idle) * f64::from(1 << 20)) as u64).checked_div(entries).unwrap_or(0).to_string(),
            proxy.metric("evictions_total").to_string(),
        ]);
    }
}
