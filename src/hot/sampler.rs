//! Picks reads at random, about the same number in each period however many there are.
//! The gaps are geometric, so no rhythm in the traffic can hide a key, and a gap can be drawn anew at any time.

/// Samples wanted in a period. Up to this many reads, each is sampled.
const QUOTA: u64 = 500;

pub struct Sampler {
    /// Reads until the next sample, that one included.
    countdown: u64,
    /// One read in this many is sampled.
    stride: u64,
    /// The stride that the latest sample was drawn at.
    weight: u64,
    /// Samples in this period, and the reads that they stand for.
    samples: u64,
    reads: u64,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(seed: u64) -> Self {
        Self { countdown: 1, stride: 1, weight: 1, samples: 0, reads: 0, random: fastrand::Rng::with_seed(seed) }
    }

    #[inline]
    pub fn tick(&mut self) -> bool {
        self.countdown -= 1;
        let is_due = self.countdown == 0;
        if is_due {
            self.sample();
        }
        is_due
    }

    /// Counts one key of the latest sample against the quota, and returns how many reads it stands for.
    pub fn count(&mut self) -> f64 {
        self.samples += 1;
        self.reads += self.weight;
        self.weight as f64
    }

    pub fn next_period(&mut self) {
        self.stride = self.reads.div_ceil(QUOTA).max(1);
        (self.samples, self.reads) = (0, 0);
        self.draw();
    }

    #[cold]
    fn sample(&mut self) {
        self.weight = self.stride;
        // A surge must not wait for the period's end.
        if self.samples > QUOTA {
            self.stride = self.stride.max(2 * self.reads / QUOTA);
        }
        self.draw();
    }

    fn draw(&mut self) {
        // At a stride of 1 the divisor is infinite, and no read is skipped.
        let skipped = (1.0 - self.random.f64()).ln() / (-1.0 / self.stride as f64).ln_1p();
        self.countdown = 1 + skipped as u64;
    }
}
