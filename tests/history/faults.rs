//! What goes wrong during a round.

use crate::check::MAX_STALENESS_MS;
use crate::deployment::{Deployment, SIDECARS, Servers, Upstream};
use crate::record::{Loss, Round, TAGS};
use crate::support::{Redis, await_reply, eventually, sleep_ms};

/// A sidecar asks for the topology every second, and a loaded machine may be late.
const LEARNING_MS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillSidecar,
    PauseSidecar,
    PauseServer,
    /// Each link falls silent at its next invalidation, while direct writers go on.
    SilentLink,
    Reset,
    Eviction,
    TrackingOverflow,
    /// kill -9, and a start without the data.
    Restart,
    Resharding,
    /// The old master lives on.
    Failover,
    /// The old master is killed first.
    CrashFailover,
}

impl Fault {
    pub fn all(upstream: Upstream) -> Vec<Self> {
        use Fault::*;
        let own: &[Self] = match upstream {
            Upstream::Standalone => &[SilentLink, Restart],
            Upstream::Sentinel => &[Failover, CrashFailover],
            Upstream::Cluster => &[Resharding, Failover, CrashFailover],
        };
        [&[KillSidecar, PauseSidecar, PauseServer, Reset, Eviction, TrackingOverflow], own].concat()
    }

    /// Whether it leaves the master without a replica.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Failover | Self::CrashFailover)
    }

    pub fn inflict(self, deployment: &mut Deployment, round: &Round) -> Option<Loss> {
        let (start, sidecar, servers) = (round.now(), fastrand::usize(..SIDECARS), deployment.servers.all());
        let run_on_all = |commands| servers.iter().for_each(|server| server.run(commands));
        let outlast_the_bound = || sleep_ms(MAX_STALENESS_MS + fastrand::u64(100..400));
        match self {
            Self::KillSidecar => deployment.replace_sidecar(sidecar),
            Self::PauseSidecar | Self::PauseServer => {
                let is_server = self == Self::PauseServer;
                let process = if is_server { &servers[0].process } else { &deployment.sidecars[sidecar].process };
                process.pause();
                outlast_the_bound();
                process.resume();
            }
            Self::SilentLink => {
                let Servers::Standalone { relay, .. } = &deployment.servers else { unreachable!() };
                relay.hold_invalidations();
                relay.await_held();
                outlast_the_bound();
                relay.release();
            }
            Self::Reset => run_on_all("CLIENT KILL TYPE normal"),
            Self::Eviction => {
                run_on_all("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
                eventually("keys are evicted", || servers[0].call("DBSIZE") == "0");
                run_on_all("CONFIG SET maxmemory 0");
                return Some(Loss { start, end: round.now(), erases: true });
            }
            Self::TrackingOverflow => {
                run_on_all("CONFIG SET tracking-table-max-keys 1");
                outlast_the_bound();
                run_on_all("CONFIG SET tracking-table-max-keys 1000000");
            }
            Self::Restart => {
                let Servers::Standalone { redis, .. } = &mut deployment.servers else { unreachable!() };
                *redis = redis.take().map(|redis| redis.restart(|| sleep_ms(fastrand::u64(..300))));
                deployment.servers.delay_expiry();
                return Some(Loss { start, end: round.now(), erases: true });
            }
            Self::Resharding => {
                let Servers::Cluster(cluster) = &deployment.servers else { unreachable!() };
                for tag in &TAGS[1..] {
                    let from = cluster.nodes.iter().position(|node| node.id == cluster.owner(tag).id).unwrap();
                    let migration = cluster.migration(tag, from, (from + fastrand::usize(1..3)) % 3);
                    sleep_ms(100);
                    migration.finish();
                }
            }
            Self::Failover | Self::CrashFailover => {
                // What was acknowledged before `start` is on the replica.
                await_replication(servers[0], servers[servers.len() - 1]);
                fail_over(deployment, self == Self::CrashFailover);
                sleep_ms(LEARNING_MS);
                return Some(Loss { start, end: round.now(), erases: false });
            }
        }
        None
    }
}

fn await_replication(master: &Redis, replica: &Redis) {
    let offset = |server: &Redis| server.info("master_repl_offset").parse::<u64>().unwrap();
    let written = offset(master);
    eventually("the replica has caught up", || offset(replica) >= written);
}

fn fail_over(deployment: &mut Deployment, crashes: bool) {
    match &mut deployment.servers {
        Servers::Sentinel { nodes, sentinel } => {
            nodes.drain(..usize::from(crashes));
            await_reply(&mut sentinel.client(), "SENTINEL FAILOVER main", "OK");
            let address = format!("[127.0.0.1 {}]", nodes[nodes.len() - 1].port.number());
            await_reply(&mut sentinel.client(), "SENTINEL GET-MASTER-ADDR-BY-NAME main", &address);
        }
        Servers::Cluster(cluster) => {
            cluster.nodes.drain(..usize::from(crashes));
            let replica = &cluster.nodes[cluster.nodes.len() - 1];
            // A manual failover gives up after five seconds.
            eventually("the replica is promoted", || {
                replica.call(if crashes { "CLUSTER FAILOVER TAKEOVER" } else { "CLUSTER FAILOVER" });
                sleep_ms(500);
                replica.is_master()
            });
            cluster.await_agreement();
        }
        Servers::Standalone { .. } => unreachable!(),
    }
    *deployment.addresses.master.lock() = deployment.servers.all().pop().unwrap().port.address();
}
