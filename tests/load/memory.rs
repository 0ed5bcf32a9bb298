//! A proxy's resident memory and open files, relative to what it held before a load.

use std::time::Instant;

use crate::support::{DEADLINE, Proxy, sleep_ms};

/// What a load may leave behind: tables that have grown, and code that has been paged in.
const RESIDUE_MIB: f64 = 16.0;

pub struct Baseline<'a> {
    proxy: &'a Proxy,
    resident: f64,
}

impl<'a> Baseline<'a> {
    pub fn of(proxy: &'a Proxy) -> Self {
        proxy.warm(&mut proxy.client(), "GET baseline");
        Self { proxy, resident: proxy.process.resident_mib() }
    }

    pub fn growth_mib(&self) -> f64 {
        self.proxy.process.resident_mib() - self.resident
    }

    pub fn peak_growth_mib(&self) -> f64 {
        self.proxy.process.peak_resident_mib() - self.resident
    }

    /// No traffic flows meanwhile: a sidecar that has gone quiet must give memory back too.
    #[track_caller]
    pub fn await_return(&self, load: &str) {
        let start = Instant::now();
        while self.growth_mib() > RESIDUE_MIB {
            assert!(start.elapsed() < 2 * DEADLINE, "{load} left {:.1} MiB behind", self.growth_mib());
            sleep_ms(100);
        }
        let (peak, left, seconds) = (self.peak_growth_mib(), self.growth_mib(), start.elapsed().as_secs());
        println!("{load}: {:.1} MiB before, +{peak:.1} at the peak, +{left:.1} after {seconds} s", self.resident);
    }
}

pub fn open_files(proxy: &Proxy) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", proxy.process.id())).unwrap().count()
}
