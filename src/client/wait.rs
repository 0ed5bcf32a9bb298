//! WAIT and WAITAOF, which Redis judges by the connection that they come on: so by each one that carried a write.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::fan_out::fold_integers;
use super::{Client, Fail, Outcome};
use crate::engine::{Carrier, Closed};
use crate::resp::{self, OwnedRequest, Request};

/// A link is shared, so it blocks for no longer than this at a time.
const SLICE: Duration = Duration::from_millis(5);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// The request with another timeout. Zero would mean for ever.
fn with_timeout(request: Request, timeout: Option<Duration>) -> OwnedRequest {
    let millis = timeout.map_or(0, |timeout| timeout.as_millis().max(1)).to_string();
    let args: Vec<_> = request.args().take(request.count() - 1).chain([millis.as_bytes()]).collect();
    OwnedRequest::of(&args)
}

impl Client {
    pub(super) async fn wait(&mut self, request: Request<'_>) -> Outcome {
        let (carriers, pins) = (self.engine().carriers(self.handle.id), self.pinned_nodes(|pin| pin.wrote));
        let timeout = resp::number(request.arg(request.count() - 1)).and_then(|millis| u32::try_from(millis).ok());
        if self.pins.lost_writes {
            return Err(Closed::UpstreamLost.into());
        }
        let Some(timeout) = timeout.filter(|_| !carriers.is_empty() || !pins.is_empty()) else {
            // A timeout too long to count is as good as none. Redis refuses any other.
            if resp::number(request.arg(request.count() - 1)).is_some_and(|millis| millis > u32::MAX.into()) {
                return Box::pin(self.wait(with_timeout(request, None).view())).await;
            }
            return self.relay(self.home(), &OwnedRequest::of(&request.args().collect::<Vec<_>>())).await;
        };
        let deadline = (timeout > 0).then(|| Instant::now() + Duration::from_millis(timeout.into()));
        let mut replies = Vec::new();
        for carrier in carriers {
            replies.push(self.wait_on_link(carrier, request, deadline).await?);
        }
        for node in pins {
            let left = deadline.map(|deadline| deadline - Instant::now());
            replies.push(Fail::check(self.exchange(node, &with_timeout(request, left)).await?)?);
        }
        self.reply(fold_integers(&replies, i64::min))
    }

    async fn wait_on_link(
        &mut self,
        carrier: Carrier,
        request: Request<'_>,
        deadline: Option<Instant>,
    ) -> Outcome<Bytes> {
        let mut pause = SLICE;
        loop {
            let slice =
                with_timeout(request, Some(deadline.map_or(SLICE, |deadline| SLICE.min(deadline - Instant::now()))));
            let reply = Fail::check(self.handle.ask_carrier(carrier, slice.view().raw()).await?)?;
            let counts = resp::integer(&reply).into_iter().chain(resp::elements(&reply).filter_map(resp::integer));
            let is_met = counts.zip(request.args().skip(1)).all(|(count, wanted)| Some(count) >= resp::number(wanted));
            let left = deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now());
            if is_met || left.is_zero() {
                return Ok(reply);
            }
            self.pause(pause.min(left)).await?;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Sleeps, unless the client leaves.
    pub(super) async fn pause(&mut self, duration: Duration) -> Result<(), Closed> {
        let mut timer = std::pin::pin!(sleep(duration));
        std::future::poll_fn(|cx| {
            self.wire.poll_exchange(cx, self.config.limits.request, true)?;
            if self.wire.ended { std::task::Poll::Ready(Err(Closed::Left)) } else { timer.as_mut().poll(cx).map(Ok) }
        })
        .await
    }
}
