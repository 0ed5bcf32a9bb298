//! Puts the history of one `strict` key to a Wing-Gong-Lowe checker.

use std::collections::HashMap;

use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action, History};
use todc_utils::specifications::Specification;

use crate::record::{Loss, Nanos, Operation, Outcome};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// `None` is nil.
    Read(Option<u64>),
    Write(Option<u64>),
    /// The end of a loss, after which only a read can tell what Redis kept.
    Forget,
}

struct Register;

impl Specification for Register {
    /// `None` while it is unknown.
    type State = Option<Option<u64>>;
    type Operation = Step;

    fn init() -> Self::State {
        Some(None)
    }

    fn apply(step: &Step, state: &Self::State) -> (bool, Self::State) {
        match *step {
            Step::Read(value) => (state.is_none_or(|held| held == value), Some(value)),
            Step::Write(value) => (true, Some(value)),
            Step::Forget => (true, None),
        }
    }
}

/// The search is exponential in what overlaps. Values are unique, so of the reads of one value only the first to
/// end and the last to start constrain it, and an unanswered write that nobody saw may as well not have run.
pub fn holds(reads: &[&Operation], writes: &[&Operation], loss: Option<Loss>) -> bool {
    let mut extremes = HashMap::<_, [&Operation; 2]>::new();
    for &read in reads.iter().filter(|read| !loss.is_some_and(|loss| loss.overlaps(read.start, read.end))) {
        let is_after_loss = loss.is_some_and(|loss| read.start > loss.end);
        let [first, last] = extremes.entry((read.value(), is_after_loss)).or_insert([read; 2]);
        *first = std::cmp::min_by_key(*first, read, |it| it.end);
        *last = std::cmp::max_by_key(*last, read, |it| it.start);
    }
    let mut steps: Vec<(Step, Nanos, Nanos)> = loss.iter().map(|loss| (Step::Forget, loss.end, loss.end)).collect();
    for [first, last] in extremes.values() {
        steps.push((Step::Read(first.value()), first.start, first.end));
        steps.extend((!std::ptr::eq(*first, *last)).then_some((Step::Read(last.value()), last.start, last.end)));
    }
    for write in writes {
        let seen =
            [false, true].iter().find_map(|&side| extremes.get(&(write.value(), side))).map(|[first, _]| first.end);
        let end = if write.outcome == Outcome::Done { Some(write.end) } else { seen };
        steps.extend(end.map(|end| (Step::Write(write.value()), write.start, end.max(write.start))));
    }
    let events =
        |(process, &(step, start, end))| [(start, process, Action::Call(step)), (end, process, Action::Response(step))];
    let mut events: Vec<_> = steps.iter().enumerate().flat_map(events).collect();
    events.sort_by_key(|(time, _, action)| (*time, matches!(action, Action::Response(_))));
    let actions = events.into_iter().map(|(_, process, action)| (process, action)).collect();
    WGLChecker::<Register>::is_linearizable(History::from_actions(actions))
}
