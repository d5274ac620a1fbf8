//! Parses the reply to leasehold's `LOCK.INFO`, and uses that command to add the lock's holders to an
//! [`Error::Busy`].

use std::time::Duration;

use super::listing::{HeldLock, LockKind};
use crate::client::base::{Error, HolderOrWaiter, time_to_live};
use crate::client::holding::ClientLock;
use crate::client::transport::Reply;

/// The longest that [`Error::Busy`] is delayed to find out who holds the lock.
const HOLDER_LOOKUP_TIMEOUT: Duration = Duration::from_millis(250);

/// Returns `None` if the reply does not describe a held lock.
pub(super) fn parse_lock_info(key: &[u8], info: &Reply) -> Option<HeldLock> {
    let holders = info.get("holders")?.items();
    let holders_or_waiters_in =
        |field| Some(info.get(field)?.items().iter().filter_map(parse_holder_or_waiter).collect());
    Some(HeldLock {
        name: String::from_utf8_lossy(key).into(),
        kind: LockKind::named(info.get("kind")?.bytes())?,
        // `holders` has only the owners, whereas `holds` and `queue` describe each holder and waiter in full.
        holders: holders.iter().map(Reply::text).collect(),
        time_left: time_to_live(info.get("ttl")?.integer()?),
        waiters: info.get("waiters")?.integer()? as usize,
        candidate: info.get("candidate").is_some(),
        held_for: duration_field(info, "held_for"),
        holds: holders_or_waiters_in("holds").unwrap_or_default(),
        queue: holders_or_waiters_in("queue").unwrap_or_default(),
        since_ms: info.get("since").and_then(Reply::integer),
    })
}

fn parse_holder_or_waiter(map: &Reply) -> Option<HolderOrWaiter> {
    let text = |name| map.get(name).map(Reply::text);
    let hold_count = map.get("count").and_then(Reply::integer).unwrap_or(0);
    Some(HolderOrWaiter {
        age: duration_field(map, "held_for").or(duration_field(map, "waited")),
        address: text("address"),
        client_name: text("client_name"),
        label: text("label"),
        ..HolderOrWaiter::new(map.get("owner")?.bytes(), hold_count as u64)
    })
}

fn duration_field(map: &Reply, name: &str) -> Option<Duration> {
    Some(Duration::from_millis(map.get(name)?.integer()?.try_into().ok()?))
}

/// Adds the holders to an [`Error::Busy`]. This works only if the lock is on a single leasehold server, to
/// which a connection is already open. `members` is the requested lock, or the parts of a multi-lock.
pub(super) async fn with_holders(mut error: Error, members: &[ClientLock]) -> Error {
    if let Error::Busy { name, holders } = &mut error
        && let Some(lock) = members.iter().find(|member| member.settings.name == *name)
        && let [deployment] = lock.client.backend.deployments()
        && let Some(route) = deployment.route_if_open(name.as_bytes())
        && route.connection.capabilities.reports_holders
    {
        let args = [b"LOCK.INFO", name.as_bytes()];
        let info =
            deployment.context().with_timeout(HOLDER_LOOKUP_TIMEOUT, deployment.call(&route, &args)).await;
        let held_lock = info.and_then(|info| parse_lock_info(name.as_bytes(), &info.ok()?));
        *holders = held_lock.map(|held_lock| held_lock.holds).unwrap_or_default();
    }
    error
}
