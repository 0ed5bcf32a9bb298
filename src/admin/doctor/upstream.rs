//! Finds the masters the way a sidecar would, and examines each.

use std::io;

use futures_util::future::join_all;

use super::report::Report;
use super::{Info, Session, node, text};
use crate::config::{Config, Endpoint};
use crate::upstream::{Dialer, SLOTS, Shard, cluster, sentinel};

pub async fn examine(config: &Config, dialer: &Dialer) -> Report {
    let mut report = Report::about(format!("Upstream {}", config.upstream.url));
    let shards = match config.upstream.url.sentinel {
        Some(_) => Vec::from_iter(ask_sentinels(config, dialer, &mut report).await),
        None => ask_seeds(config, dialer, &mut report).await,
    };
    report.extend(join_all(shards.iter().map(|shard| node::examine(config, dialer, shard))).await);
    report
}

async fn ask_sentinels(config: &Config, dialer: &Dialer, report: &mut Report) -> Option<Shard> {
    let (upstream, sentinels) = (&config.upstream, &config.upstream.url.endpoints);
    let ask = async |at| sentinel::ask(dialer, upstream, &mut sentinel::connect(dialer, upstream, at).await?).await;
    let outcomes = join_all(sentinels.iter().map(ask)).await;
    let newest = outcomes.iter().flatten().max_by_key(|answer| answer.epoch);
    for (at, outcome) in sentinels.iter().zip(&outcomes) {
        let answer = match outcome {
            Ok(answer) => answer,
            Err(error) => {
                let cause = error.to_string();
                let remedy = match &cause {
                    cause if cause.contains("no master named") => {
                        "end `upstream.url` with a name from SENTINEL MASTERS"
                    }
                    cause if cause.contains("not a sentinel") => "list only sentinels in a redis+sentinel:// URL",
                    cause if cause.contains("NOPERM") => {
                        "on the sentinel, run ACL SETUSER <user> +sentinel +subscribe &*"
                    }
                    cause if cause.contains("refused the login") => {
                        "set `upstream.sentinel_username` and `upstream.sentinel_password` to what the sentinels expect"
                    }
                    cause => node::diagnose(cause, config).1,
                };
                report.problem("sentinel", format!("{at}: {cause}"), remedy);
                continue;
            }
        };
        let said = format!("{at} names {} at epoch {}", answer.shard.master, answer.epoch);
        let remedy = "unless a failover is under way, restore this sentinel's network path to the others";
        if newest.is_some_and(|newest| newest.shard.master != answer.shard.master) {
            report.problem("sentinel", format!("{said}, and another disagrees"), remedy);
        } else if !answer.in_touch {
            report.problem("sentinel", format!("{said}, but hears too few others to lead a failover"), remedy);
        } else {
            report.ok("sentinel", said);
        }
    }
    newest.map(|answer| answer.shard.clone())
}

async fn ask_seeds(config: &Config, dialer: &Dialer, report: &mut Report) -> Vec<Shard> {
    let seeds = &config.upstream.url.endpoints;
    let mut reached = Vec::new();
    for outcome in join_all(seeds.iter().map(|seed| node::connect(config, dialer, seed))).await {
        match outcome {
            Ok(connected) => reached.push(connected),
            Err(failure) => report.extend([failure]),
        }
    }
    let Some((mut session, server)) = reached.into_iter().next() else { return Vec::new() };
    if server.is_cluster {
        return ask_cluster(config, &mut session, &server.endpoint, report).await.unwrap_or_else(|error| {
            node::lost(report, &error);
            Vec::new()
        });
    }
    match seeds.len() {
        1 => report.ok("topology", "one server"),
        count => report.problem(
            "topology",
            format!("the URL has {count} hosts, but {} is not in a Cluster", server.endpoint),
            "name one server, or the sentinels as redis+sentinel://host:26379,host:26379/name",
        ),
    }
    vec![Shard { master: server.endpoint, replicas: Vec::new(), slots: Vec::new() }]
}

async fn ask_cluster(
    config: &Config,
    session: &mut Session<'_>,
    seed: &Endpoint,
    report: &mut Report,
) -> io::Result<Vec<Shard>> {
    const REPAIR: &str =
        "find the failed or missing node with `redis-cli --cluster check`, and bring it back or replace it";
    let slots = session.ask("CLUSTER SLOTS").await?;
    if let Some(error) = slots.clone().and(session.ask("CLUSTER NODES").await?).err() {
        let remedy = node::grant(config, &["cluster|slots", "cluster|nodes", "asking"]);
        report.problem("topology", format!("the Cluster cannot be followed: {error}"), remedy);
    }
    let Ok(slots) = slots else { return Ok(Vec::new()) };
    let shards = cluster::shards(&slots, seed).unwrap_or_default();
    let served: usize = shards.iter().flat_map(|shard| &shard.slots).map(ExactSizeIterator::len).sum();
    let info = session.ask("CLUSTER INFO").await?.map(|reply| Info(text(&reply)));
    if served < SLOTS {
        report.problem("topology", format!("only {served} of {SLOTS} slots have a master with an address"), REPAIR);
    } else if info.is_ok_and(|info| info.text("cluster_state") == Some("fail")) {
        report.problem("topology", format!("{seed} says that the Cluster is down"), REPAIR);
    } else {
        let replicas: usize = shards.iter().map(|shard| shard.replicas.len()).sum();
        report.ok(
            "topology",
            format!("a Cluster that serves every slot; masters: {}, replicas: {replicas}", shards.len()),
        );
    }
    Ok(shards)
}
