//! Reading a leasehold server's `LOCK.INFO`.

use std::time::Duration;

use super::listing::{HeldLock, LockKind};
use crate::client::base::{Error, LockParty, time_to_live};
use crate::client::holding::BoundLock;
use crate::client::transport::Reply;

/// How long the error about a busy lock may be held up, to learn who has it.
const NAMING_LIMIT: Duration = Duration::from_millis(250);

pub(super) fn held_lock(key: &[u8], info: &Reply) -> Option<HeldLock> {
    let holders = info.get("holders")?.items();
    let parties = |name| Some(info.get(name)?.items().iter().filter_map(party).collect());
    Some(HeldLock {
        name: String::from_utf8_lossy(key).into(),
        kind: LockKind::named(info.get("kind")?.bytes())?,
        holders: holders.iter().map(Reply::text).collect(),
        time_left: time_to_live(info.get("ttl")?.integer()?),
        waiters: info.get("waiters")?.integer()? as usize,
        candidate: info.get("candidate").is_some(),
        held_for: span(info, "held_for"),
        holds: parties("holds").unwrap_or_default(),
        queue: parties("queue").unwrap_or_default(),
        since_ms: info.get("since").and_then(Reply::integer),
    })
}

fn party(map: &Reply) -> Option<LockParty> {
    let text = |name| map.get(name).map(Reply::text);
    let count = map.get("count").and_then(Reply::integer).unwrap_or(0);
    Some(LockParty {
        age: span(map, "held_for").or(span(map, "waited")),
        address: text("address"),
        client_name: text("client_name"),
        label: text("label"),
        ..LockParty::new(map.get("owner")?.bytes(), count as u64)
    })
}

fn span(map: &Reply, name: &str) -> Option<Duration> {
    Some(Duration::from_millis(map.get(name)?.integer()?.try_into().ok()?))
}

/// Adds the holders to [`Error::Busy`], if the lock's one server can name them at once.
pub(super) async fn with_holders(mut error: Error, members: &[BoundLock]) -> Error {
    if let Error::Busy { name, holders } = &mut error
        && let Some(lock) = members.iter().find(|member| member.settings.name == *name)
        && let [deployment] = lock.client.backend.deployments()
        && let Some(route) = deployment.open_route(name.as_bytes())
        && route.connection.capabilities.reports_holders
    {
        let args = [b"LOCK.INFO", name.as_bytes()];
        let info = deployment.context().within(NAMING_LIMIT, deployment.call(&route, &args)).await;
        let lock = info.and_then(|info| held_lock(name.as_bytes(), &info.ok()?));
        *holders = lock.map(|lock| lock.holds).unwrap_or_default();
    }
    error
}
