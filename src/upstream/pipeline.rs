//! The requests that a link owes replies to, in wire order, and when each was sent. No socket is involved.

use std::collections::VecDeque;

use crate::clock::Time;
use crate::resp::Output;

/// Requests are numbered from 0 in the order in which they were queued. `T` says what to do with a reply.
pub struct Pipeline<T> {
    pub output: Output,
    expected: VecDeque<T>,
    answered: u64,
    /// The number of the first request that the socket has not been given.
    unsent: u64,
    /// For each batch that is not fully answered: the number after its last request, and its send time.
    batches: VecDeque<(u64, Time)>,
}

pub struct Answered<T> {
    pub expected: T,
    pub sent: Time,
    pub ends_batch: bool,
}

impl<T> Default for Pipeline<T> {
    fn default() -> Self {
        Self { output: Output::default(), expected: VecDeque::new(), answered: 0, unsent: 0, batches: VecDeque::new() }
    }
}

impl<T> Pipeline<T> {
    /// Goes with each request appended to `output`.
    #[inline(always)]
    pub fn expect(&mut self, expected: T) {
        self.expected.push_back(expected);
    }

    /// The number that the next request will have.
    pub fn queued(&self) -> u64 {
        self.answered + self.expected.len() as u64
    }

    /// The number of the next request to be answered.
    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// Whether Redis may have received a request.
    pub fn is_sent(&self, number: u64) -> bool {
        number < self.unsent
    }

    /// Hands over everything unsent, stamped before it is written. Also returns the number of requests.
    pub fn send(&mut self, now: Time) -> (Output, u64) {
        let count = self.queued() - self.unsent;
        if count > 0 {
            self.unsent += count;
            self.batches.push_back((self.unsent, now));
        }
        (self.output.take(), count)
    }

    /// When an unanswered request was sent. One that is not sent yet will be sent later than anything so far.
    pub fn sent_at(&self, number: u64) -> Time {
        let batch = self.batches.partition_point(|&(end, _)| end <= number);
        self.batches.get(batch).map_or(Time::NEVER, |&(_, sent)| sent)
    }

    /// Whether some unanswered request was, or will be, sent at or after `time`.
    pub fn will_prove(&self, time: Time) -> bool {
        !self.expected.is_empty() && self.sent_at(self.queued() - 1) >= time
    }

    pub fn owes_replies(&self) -> bool {
        self.is_sent(self.answered)
    }

    /// Takes the request that the next reply answers, or `None` if nothing was asked.
    #[inline(always)]
    pub fn answer(&mut self) -> Option<Answered<T>> {
        let &(end, sent) = self.batches.front()?;
        let expected = self.expected.pop_front()?;
        self.answered += 1;
        let ends_batch = self.answered == end;
        if ends_batch {
            self.batches.pop_front();
        }
        Some(Answered { expected, sent, ends_batch })
    }

    pub fn unanswered(&mut self) -> impl Iterator<Item = &mut T> {
        self.expected.iter_mut()
    }

    /// What was never answered, each with whether Redis may have received it.
    pub fn into_unanswered(self) -> impl Iterator<Item = (T, bool)> {
        self.expected.into_iter().zip((self.answered..).map(move |number| number < self.unsent))
    }

    pub fn trim(&mut self) {
        self.expected.shrink_to(1024.max(2 * self.expected.len()));
    }
}
