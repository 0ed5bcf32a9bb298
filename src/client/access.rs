//! Who may use the sidecar. Every AUTH is judged by Redis, or against `listen.password` where that is set.

use bytes::Bytes;

use super::{Arrival, Client, Fail, Outcome};
use crate::config::Credentials;
use crate::engine::{Engine, QueueId};
use crate::resp::{Limits, NO_AUTH, Protocol};
use crate::upstream::{DialError, Login, PoolKey};

const WRONG_PASSWORD: &str = "WRONGPASS invalid username-password pair or user is disabled.";
const EXPOSED: &str =
    "NOAUTH Authentication required. nearcache refuses anonymous clients on this address: see listen.allow_anonymous.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Granted,
    /// The sidecar's settings demand AUTH.
    Locked,
    /// The sidecar has no credentials of its own, so Redis decides whether it takes clients without AUTH.
    Unjudged,
    /// Redis did not, when it was last asked.
    Refused,
}

impl Access {
    pub fn initial(engine: &Engine, id: QueueId, arrival: Arrival) -> Self {
        let config = engine.config();
        if config.listen.password.is_some() || (arrival.is_exposed && !config.listen.allow_anonymous) {
            Self::Locked
        } else if config.upstream.credentials().is_some() || !engine.doubts_anonymous() {
            Self::Granted
        } else if engine.failure(id, engine.home(id)).is_some_and(DialError::wants_auth) {
            Self::Refused
        } else {
            Self::Unjudged
        }
    }

    #[inline]
    pub fn is_granted(self) -> bool {
        self == Self::Granted
    }

    #[inline]
    pub fn limits(self) -> Limits {
        if matches!(self, Self::Locked | Self::Refused) { Limits::Unauthenticated } else { Limits::Authenticated }
    }
}

impl Client {
    pub(super) async fn require_access(&mut self) -> Outcome {
        if matches!(self.access, Access::Unjudged | Access::Refused) {
            self.access = if self.admits_anonymous().await { Access::Granted } else { Access::Refused };
        }
        match self.access {
            Access::Granted => Ok(()),
            Access::Locked if self.config.listen.password.is_none() => Err(Fail::error(EXPOSED)),
            _ => Err(Fail::Reply(Bytes::from_static(NO_AUTH))),
        }
    }

    /// Clients that arrive together share one probe. Only a refusal keeps a client out: while Redis can't be
    /// reached, its commands fail with the reason.
    async fn admits_anonymous(&self) -> bool {
        let (shared, id) = (&self.handle.shared, self.handle.id);
        let _probing = shared.anonymous_probe.lock().await;
        let target = {
            let engine = shared.lock();
            match engine.failure(id, engine.home(id)) {
                _ if !engine.doubts_anonymous() => return true,
                Some(failure) => return !failure.wants_auth(),
                None => engine.target(engine.home(id), &self.session.login),
            }
        };
        let Some(target) = target else { return true };
        let dialed = shared.dialer.pinned(&target, Protocol::Resp3).await;
        let admits = !dialed.as_ref().is_err_and(DialError::wants_auth);
        if dialed.is_ok() || !admits {
            shared.lock().note_anonymous(admits);
        }
        if admits {
            shared.lock().trust_anonymous();
        }
        admits
    }

    pub(super) async fn authenticate(&mut self, credentials: Credentials) -> Outcome {
        if let Some(password) = &self.config.listen.password {
            if credentials.password != *password || credentials.user.is_some_and(|user| user != b"default") {
                return Err(Fail::error(WRONG_PASSWORD));
            }
        } else {
            Fail::check(self.judge(&credentials).await.map_err(|error| Fail::Reply(error.reply()))?)?;
            let login = Login { credentials: Some(credentials.clone()), ..self.session.login };
            self.engine().act_as(self.handle.id, &login).map_err(Fail::Reply)?;
            self.session.login = login;
            self.repeat_on_pins(&credentials.command()).await?;
        }
        self.access = Access::Granted;
        Ok(())
    }

    /// An open link proves nothing, since a changed password leaves it working. So each AUTH is put to Redis, alone,
    /// on a connection that does nothing else.
    async fn judge(&self, credentials: &Credentials) -> Result<Bytes, DialError> {
        let shared = &self.handle.shared;
        let mut target = {
            let engine = shared.lock();
            let home = engine.home(self.handle.id);
            if let Some(failure @ DialError::Unreachable { .. }) = engine.failure(self.handle.id, home) {
                return Err(failure.clone());
            }
            engine.target(home, &self.session.login).expect("the home node exists")
        };
        (target.credentials, target.database) = (None, 0);
        let key = PoolKey { node: target.node, login: None, protocol: Protocol::Resp2 };
        let pooled = shared.pool.lock().take(&key);
        let mut connection = match pooled {
            Some(connection) => connection,
            None => shared.dialer.pinned(&target, key.protocol).await?,
        };
        let verdict = shared.dialer.in_time(connection.call(&credentials.command())).await;
        let verdict = verdict.map_err(|error| DialError::unreachable(&target.endpoints, error))?;
        let now = shared.lock().now();
        shared.pool.lock().put(key, connection, now);
        Ok(verdict)
    }
}
