//! The clients of the sidecars. Each write carries an id, by which the model tells when it ran.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, DuplexStream};

use crate::clock::{self, Tick, pause};
use crate::network::Frames;
use crate::plan::{HASH, Login, Plan, STRINGS, pick};
use crate::reply::Reply;
use crate::server::PASSWORD;
use crate::store::{Value, text};
use crate::world::World;

const ROUNDS: usize = 16;
/// Far beyond any timeout of a sidecar.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Read,
    WatchedRead,
    Write,
    WriteBoth,
    Script,
    Transaction,
    WatchedTransaction,
    Lock,
    Push,
    Pop,
    BlockingPop,
    Publish,
    /// A subscriber got what a `Publish` sent.
    Message,
    BadAuth,
    /// A command that only sets the connection up.
    Setup,
}

impl Step {
    pub const ALL: &[Self] = &[
        Self::Write,
        Self::Write,
        Self::WriteBoth,
        Self::Script,
        Self::Script,
        Self::Transaction,
        Self::WatchedTransaction,
        Self::Lock,
        Self::Push,
        Self::Pop,
        Self::BlockingPop,
        Self::Publish,
        Self::BadAuth,
    ];
}

#[derive(Debug)]
pub struct Operation {
    pub step: Step,
    pub sidecar: usize,
    pub connection: u64,
    pub login: Login,
    pub commands: Vec<String>,
    pub sent: Tick,
    pub ended: Tick,
    /// That of its last command. `None` if the connection closed first.
    pub reply: Option<Reply>,
    pub hung: bool,
}

/// Commands that change one key. Only the first carries the id, and can stand alone.
pub fn change(plan: &Plan, key: &str, id: u64) -> Vec<String> {
    let ttl = plan.longest_ttl_ms.filter(|_| fastrand::u8(..4) > 0).map(|longest| fastrand::u64(1..=longest));
    let (field, value) = (pick(&["f", "f", "g"]), format!("#{id}{}", ".".repeat(id as usize % 7)));
    match (key, ttl) {
        _ if fastrand::u8(..6) == 0 => vec![format!("DEL {key} {key}#{id}")],
        (HASH, None) => vec![format!("HSET {key} {field} {value}")],
        (HASH, Some(ms)) if fastrand::bool() => {
            vec![format!("HSET {key} {field} {value}"), format!("PEXPIRE {key} {ms}")]
        }
        (HASH, Some(ms)) => {
            vec![format!("HSET {key} {field} {value}"), format!("HPEXPIRE {key} {ms} FIELDS 1 {field}")]
        }
        (_, None) => vec![format!("SET {key} {value}")],
        (_, Some(ms)) => vec![format!("SET {key} {value} PX {ms}")],
    }
}

fn commands(world: &World, step: Step, key: &str) -> Vec<String> {
    let (plan, id) = (&world.plan, world.next_id());
    vec![match step {
        Step::Read | Step::WatchedRead => pick(&plan.reads).into(),
        Step::Write => change(plan, key, id).remove(0),
        Step::WriteBoth => format!("MSET {} #{id} {} #{id}", STRINGS[0], STRINGS[1]),
        Step::Script => format!("EVAL {} 1 {key}#{id}", change(plan, key, id).join(";").replace(' ', ",")),
        Step::Transaction | Step::WatchedTransaction => {
            let body = [vec![format!("EXISTS {key}")], change(plan, key, id)].concat();
            return [vec!["MULTI".into()], body, vec!["EXEC".into()]].concat();
        }
        Step::Lock => format!("SET {{c}}lock #{id} PX 5 NX"),
        Step::Push => format!("RPUSH {{q}}jobs #{id}"),
        Step::Pop => format!("LMPOP 2 {{q}}jobs {{q}}#{id} LEFT"),
        Step::BlockingPop => format!("BLPOP {{q}}jobs {{q}}#{id} 0.05"),
        Step::Publish => format!("PUBLISH news #{id}"),
        Step::BadAuth => "AUTH app guess".into(),
        Step::Message | Step::Setup => unreachable!("no plan has these"),
    }]
}

pub struct Client {
    world: Arc<World>,
    frames: Frames<DuplexStream>,
    sidecar: usize,
    connection: u64,
    login: Login,
}

impl Client {
    pub async fn connect(world: &Arc<World>, sidecar: usize, login: Login) -> Option<Self> {
        let (stream, connection) = world.connect(sidecar);
        let mut client = Self { world: world.clone(), frames: Frames::new(stream), sidecar, connection, login };
        let setup = [
            (login.user != "default").then(|| format!("AUTH {} {PASSWORD}", login.user)),
            (login.database != 0).then(|| format!("SELECT {}", login.database)),
            (login.protocol == 3).then(|| "HELLO 3".into()),
        ];
        for command in setup.into_iter().flatten() {
            client.set_up(command).await?;
        }
        Some(client)
    }

    async fn set_up(&mut self, command: String) -> Option<()> {
        self.pipeline(vec![(Step::Setup, vec![command])]).await.filter(|reply| !reply.is_error("")).map(drop)
    }

    /// Returns the last reply, unless the connection has ended.
    pub async fn pipeline(&mut self, operations: Vec<(Step, Vec<String>)>) -> Option<Reply> {
        let (mut times, mut unsent) = (Vec::new(), String::new());
        for (_, commands) in &operations {
            times.push(clock::now());
            for command in commands {
                unsent += &Value::Array(command.split(' ').map(text).collect()).encode(2);
                if fastrand::u8(..8) == 0 {
                    _ = self.frames.stream.write_all(std::mem::take(&mut unsent).as_bytes()).await;
                    pause(fastrand::u64(..=self.world.plan.latency_ms / 2)).await;
                }
            }
        }
        _ = self.frames.stream.write_all(unsent.as_bytes()).await;
        let mut last = None;
        for ((step, commands), sent) in operations.into_iter().zip(times) {
            let mut hung = false;
            for _ in &commands {
                let reply = tokio::time::timeout(PATIENCE, self.frames.next()).await;
                (hung, last) = (hung || reply.is_err(), reply.ok().flatten());
            }
            self.record(step, commands, sent, last.clone(), hung);
        }
        last
    }

    fn record(&self, step: Step, commands: Vec<String>, sent: Tick, reply: Option<Reply>, hung: bool) {
        let Self { sidecar, connection, login, .. } = *self;
        let operation =
            Operation { step, sidecar, connection, login, commands, sent, ended: clock::now(), reply, hung };
        self.world.state.lock().operations.push(operation);
    }

    /// Returns `None` if the connection is of no more use.
    async fn round(&mut self) -> Option<()> {
        let world = self.world.clone();
        let only_reads = self.login.user == "guest";
        let draw = |_| match fastrand::u8(..100) {
            percent if percent < world.plan.read_percent || only_reads => Step::Read,
            _ => pick(&world.plan.steps),
        };
        let steps: Vec<_> = (0..fastrand::usize(1..=world.plan.depth)).map(draw).collect();
        let operation = |step, key| (step, commands(&world, step, key));
        if steps.contains(&Step::WatchedTransaction) {
            let key = world.plan.hot_key();
            self.set_up(format!("WATCH {key}")).await?;
            self.pipeline(vec![operation(Step::WatchedRead, key)]).await?;
            let verdict = self.pipeline(vec![operation(Step::WatchedTransaction, key)]).await?;
            return (!verdict.is_error("")).then_some(());
        }
        self.pipeline(steps.into_iter().map(|step| operation(step, world.plan.hot_key())).collect()).await.map(drop)
    }
}

async fn work(world: Arc<World>, sidecar: usize, login: Login) {
    let mut client = None;
    for _ in 0..ROUNDS * pick(&[1, 2]) {
        if client.is_none() {
            client = Client::connect(&world, sidecar, login).await;
        }
        let works = if let Some(client) = &mut client { client.round().await.is_some() } else { false };
        if !works || fastrand::u8(..50) == 0 {
            client = None;
        }
        pause(fastrand::u64(..=world.plan.think_ms)).await;
    }
}

async fn listen(world: Arc<World>, sidecar: usize) -> Option<()> {
    let mut client = Client::connect(&world, sidecar, Login { user: "default", database: 0, protocol: 2 }).await?;
    client.set_up("SUBSCRIBE news".into()).await?;
    loop {
        let message = client.frames.next().await?;
        client.record(Step::Message, vec![message.to_string()], clock::now(), Some(message), false);
    }
}

pub async fn run(world: Arc<World>) {
    if world.plan.steps.contains(&Step::Publish) {
        (0..world.plan.sidecars).for_each(|sidecar| _ = tokio::spawn(listen(world.clone(), sidecar)));
    }
    let start = |&(sidecar, login)| tokio::spawn(work(world.clone(), sidecar, login));
    for client in world.plan.clients.iter().map(start).collect::<Vec<_>>() {
        _ = client.await;
    }
}
