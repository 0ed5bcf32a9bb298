//! Where a command's keys are among its arguments.

use crate::resp::{Request, number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    One,
    Two,
    /// The argument after a subcommand.
    Second,
    /// Every argument from this position on.
    From(u8),
    /// Every argument but the last, a timeout.
    AllButLast,
    /// Keys and values alternate.
    Pairs,
    /// A count at this position, then that many keys.
    Counted(u8),
    /// A count, then that many keys with their values.
    CountedPairs,
    /// A destination, a count, then that many keys.
    StoreCounted,
    /// The first half of what follows `STREAMS`.
    Streams,
}

impl Keys {
    /// Never names a position past the request's end.
    #[inline]
    pub fn positions(self, request: Request) -> impl Iterator<Item = usize> + Clone + use<> {
        let count = request.count();
        let counted = |at: usize| number(request.arg(at)).map_or(0, |keys| keys.clamp(0, count as i64) as usize);
        let (first, end, step) = match self {
            Self::None => (0, 0, 1),
            Self::One => (1, 2, 1),
            Self::Two => (1, 3, 1),
            Self::Second => (2, 3, 1),
            Self::From(first) => (first.into(), count, 1),
            Self::AllButLast => (1, count - 1, 1),
            Self::Pairs => (1, count, 2),
            Self::Counted(at) => (usize::from(at) + 1, usize::from(at) + 1 + counted(at.into()), 1),
            Self::CountedPairs => (2, 2 + 2 * counted(1), 2),
            Self::StoreCounted => (3, 3 + counted(2), 1),
            Self::Streams => {
                let first = stream_options(request).last().map_or(count, |streams| streams + 1);
                (first, first + count.saturating_sub(first) / 2, 1)
            }
        };
        let destination = (self == Self::StoreCounted && count > 1).then_some(1);
        Positions { destination, next: first, end: end.min(count), step }
    }
}

#[derive(Clone)]
struct Positions {
    destination: Option<usize>,
    next: usize,
    end: usize,
    step: usize,
}

impl Iterator for Positions {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.destination.take().or_else(|| {
            let position = self.next;
            self.next += self.step;
            (position < self.end).then_some(position)
        })
    }
}

/// The positions of the option names of XREAD or XREADGROUP, up to and including `STREAMS`.
pub(super) fn stream_options(request: Request) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(1), move |&at| {
        let values = match () {
            () if request.is(at, "streams") => return None,
            () if request.is(at, "group") => 2,
            () if request.is(at, "noack") => 0,
            () => 1,
        };
        Some(at + 1 + values).filter(|&next| next < request.count())
    })
}
