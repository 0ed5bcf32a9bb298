//! The commands that act on the client rather than on a connection to Redis: HELLO, AUTH, SELECT, RESET and its name.

use bytes::Bytes;

use super::access::Access;
use super::{Client, Fail, Outcome};
use crate::command::{self, Command};
use crate::config::{Credentials, Mode};
use crate::resp::{self, Encode, OK, OwnedRequest, Protocol, Request};
use crate::upstream::{DialError, Login};

const BAD_NAME: &str = "ERR Client names cannot contain spaces, newlines or special characters.";
const HELLO_WITHOUT_AUTH: &str = "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
    HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol \
    version at the same time";
/// The ids that HELLO reports start far above the server's, so that CLIENT KILL of one hits nobody else.
const FIRST_ID: u64 = 1 << 40;

pub(super) struct Session {
    pub login: Login,
    pub protocol: Protocol,
    pub name: Option<Bytes>,
    /// The latest `CLIENT SETINFO` for each attribute.
    pub library: Vec<OwnedRequest>,
}

impl Session {
    pub fn new(login: Login) -> Self {
        Self { login, protocol: Protocol::Resp2, name: None, library: Vec::new() }
    }

    pub fn rename(&mut self, name: &[u8]) {
        self.name = (!name.is_empty()).then(|| Bytes::copy_from_slice(name));
    }
}

fn check_name(name: &[u8]) -> Outcome {
    if name.iter().all(u8::is_ascii_graphic) { Ok(()) } else { Err(Fail::error(BAD_NAME)) }
}

impl Client {
    pub(super) async fn session_command(&mut self, kind: command::Session, command: Command<'_>) -> Outcome {
        use command::Session::*;
        let request = command.request;
        match kind {
            _ if !command.has_valid_arity() => Err(Fail::arity(command.spec.name)),
            Hello => self.hello(request).await,
            Auth if request.count() > 3 => Err(Fail::error("ERR syntax error")),
            Auth => {
                let user = (request.count() == 3).then(|| request.arg(1).to_vec());
                self.authenticate(Credentials { user, password: request.arg(request.count() - 1).into() }).await?;
                self.reply(OK)
            }
            Select => self.select(request.arg(1)).await,
            // The link's own name stays empty. Asking shows whether this user may.
            SetName => {
                Fail::check(self.handle.ask(&[b"CLIENT", b"SETNAME", b""]).await?)?;
                self.set_name(request.arg(2)).await?;
                self.reply(OK)
            }
            GetName => {
                let unnamed = Fail::check(self.handle.ask(&[b"CLIENT", b"GETNAME"]).await?)?;
                match &self.session.name {
                    Some(name) => _ = self.wire.output.tail().bulk(name),
                    None => self.reply(unnamed)?,
                }
                Ok(())
            }
            SetInfo => {
                let args: Vec<_> = request.args().collect();
                Fail::check(self.handle.ask(&args).await?)?;
                self.session.library.retain(|known| !known.view().arg(2).eq_ignore_ascii_case(args[2]));
                self.session.library.push(OwnedRequest::of(&args));
                self.repeat_on_identified_pins(&args).await?;
                self.reply(OK)
            }
            Maintenance => {
                Err(Fail::error([b"ERR unknown subcommand '", request.arg(1), b"'. Try CLIENT HELP."].concat()))
            }
            Wait => self.wait(request).await,
            Nearcache => self.nearcache(request).await,
            Reset | Quit | Http => unreachable!("these work in every state, and are handled first"),
        }
    }

    async fn set_name(&mut self, name: &[u8]) -> Outcome {
        check_name(name)?;
        self.session.rename(name);
        self.repeat_on_identified_pins(&[b"CLIENT", b"SETNAME", name]).await
    }

    async fn hello(&mut self, request: Request<'_>) -> Outcome {
        let protocol = match resp::number(request.arg(1)) {
            _ if request.count() == 1 => self.session.protocol,
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err(Fail::error("NOPROTO unsupported protocol version")),
            None => return Err(Fail::error("ERR Protocol version is not an integer or out of range")),
        };
        let (mut credentials, mut name, mut at) = (None, None, 2);
        while at < request.count() {
            let left = request.count() - at - 1;
            if request.is(at, "auth") && left >= 2 {
                credentials = Some(Credentials {
                    user: Some(request.arg(at + 1).to_vec()),
                    password: request.arg(at + 2).into(),
                });
                at += 3;
            } else if request.is(at, "setname") && left >= 1 {
                check_name(request.arg(at + 1))?;
                (name, at) = (Some(request.arg(at + 1)), at + 2);
            } else {
                return Err(Fail::error([b"ERR Syntax error in HELLO option '", request.arg(at), b"'"].concat()));
            }
        }
        match credentials {
            Some(credentials) => self.authenticate(credentials).await?,
            None => self.require_access().await.map_err(|_| self.refuse_hello())?,
        }
        self.engine().set_protocol(self.handle.id, protocol);
        let description = Fail::check(self.handle.ask(&[b"HELLO", b"3"]).await?);
        let description =
            description.inspect_err(|_| self.engine().set_protocol(self.handle.id, self.session.protocol))?;
        if std::mem::replace(&mut self.session.protocol, protocol) != protocol {
            self.repeat_on_pins(&[b"HELLO", protocol.version()]).await?;
        }
        if let Some(name) = name {
            self.set_name(name).await?;
        }
        self.describe(&description);
        Ok(())
    }

    /// Servers word this differently, so the link's own refusal is passed on if there is one.
    fn refuse_hello(&self) -> Fail {
        let engine = self.engine();
        match engine.failure(self.handle.id, engine.home(self.handle.id)) {
            Some(error @ DialError::Refused(reply)) if error.wants_auth() => Fail::Reply(reply.clone()),
            _ => Fail::error(HELLO_WITHOUT_AUTH),
        }
    }

    /// Passes on the link's reply to HELLO, with the fields that are this client's.
    fn describe(&mut self, description: &[u8]) {
        let out = self.wire.output.tail();
        out.extend_from_slice(resp::head(description));
        let mut fields = resp::elements(description);
        while let Some((name, value)) = fields.next().zip(fields.next()) {
            out.extend_from_slice(name);
            match (resp::text(name), self.config.listen.mode) {
                (b"id", _) => _ = out.header(b':', FIRST_ID + self.arrival.id),
                (b"proto", _) => _ = out.header(b':', self.session.protocol.version()[0] - b'0'),
                (b"mode", Mode::Cluster) => _ = out.bulk(b"cluster"),
                (b"mode", Mode::Standalone) if resp::text(value) == b"cluster" => _ = out.bulk(b"standalone"),
                _ => out.extend_from_slice(value),
            }
        }
    }

    async fn select(&mut self, index: &[u8]) -> Outcome {
        let id = self.handle.id;
        // With anything but a number that it could accept, Redis refuses, and the link's database stays.
        let database = resp::number(index).and_then(|number| u32::try_from(number).ok());
        let login = Login { database: database.unwrap_or(self.session.login.database), ..self.session.login.clone() };
        self.engine().act_as(id, &login).map_err(Fail::Reply)?;
        let verdict = Fail::check(self.handle.ask(&[b"SELECT", index]).await?);
        if verdict.is_err() {
            self.engine().act_as(id, &self.session.login).map_err(|_| crate::engine::Closed::UpstreamLost)?;
        } else if std::mem::replace(&mut self.session.login, login) != self.session.login {
            self.repeat_on_pins(&[b"SELECT", index]).await?;
        }
        self.reply(verdict?)
    }

    pub(super) fn reset(&mut self, command: Command) -> Outcome {
        if !command.has_valid_arity() {
            return Err(Fail::arity("reset"));
        }
        self.give_up_pins();
        self.locks.clear();
        let (id, mut engine) = (self.handle.id, self.handle.shared.lock());
        self.session =
            Session { library: std::mem::take(&mut self.session.library), ..Session::new(engine.own_login()) };
        engine.act_as(id, &self.session.login).map_err(Fail::Reply)?;
        engine.set_protocol(id, Protocol::Resp2);
        self.access = Access::initial(&engine, id, self.arrival);
        drop(engine);
        self.reply(&b"+RESET\r\n"[..])
    }
}
