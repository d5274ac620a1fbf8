//! Asks a service's sentinels where its primary is, and whether a given server is still the primary.

use std::fmt;

use futures_util::future::join_all;

use super::address::Address;
use super::handshake::{Connector, OnClose};
use super::quorum::majority_agrees;
use super::reply::Reply;
use crate::client::base::Error;

/// Sentinels ping the primary once a second. A sentinel that has had no reply for this long has lost contact
/// with the primary.
const MAX_PING_SILENCE_MS: u64 = 3000;

/// A parsed Sentinel URL.
pub(in crate::client) struct Sentinels {
    pub(super) sentinels: Vec<Address>,
    /// The name under which the sentinels monitor the primary.
    pub(super) service: String,
    /// The credentials, database and use of TLS for the primary. Its host and port are replaced with those
    /// that the sentinels report.
    pub(super) primary: Address,
}

/// The primary, according to the sentinels.
pub(super) struct Primary {
    pub address: Address,
    /// How many replicas the sentinels know, including those that are down.
    pub replicas: usize,
}

/// One sentinel's view of the primary. Reports are compared field by field, and the greatest report is used,
/// so the order of the fields matters.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Report {
    /// The configuration epoch, which rises with each failover.
    epoch: u64,
    /// A failover has begun, and no replica has been promoted yet.
    failing_over: bool,
    /// This sentinel is in contact with the primary, and with enough other sentinels to learn of a failover.
    /// It is never true together with `failing_over`.
    healthy: bool,
    /// How many replicas this sentinel knows, including those that are down.
    replicas: usize,
    host: String,
    port: u16,
}

impl Sentinels {
    /// Asks all the sentinels, and uses the newest configuration. This fails during a failover, because the
    /// old primary may still accept writes that are about to be lost.
    pub(super) async fn find_primary(&self, connector: &Connector) -> Result<Primary, Error> {
        let reports =
            join_all(self.sentinels.iter().map(|sentinel| self.report_of(connector, sentinel))).await;
        match reports.iter().flatten().max() {
            Some(report) if report.failing_over => Err(Error::unavailable(&self.to_string(), "failing over")),
            Some(report) => Ok(Primary { address: self.address_in(report), replicas: report.replicas }),
            None => Err(Error::merge(reports.into_iter().filter_map(Result::err))),
        }
    }

    /// Whether a majority of the sentinels in the URL say that `server` is the primary and is healthy.
    pub(super) async fn vouch_for(&self, connector: &Connector, server: &str) -> bool {
        let agrees = |report: Report| report.healthy && self.address_in(&report).to_string() == server;
        let votes =
            self.sentinels.iter().map(|it| async { self.report_of(connector, it).await.is_ok_and(agrees) });
        majority_agrees(votes.collect()).await
    }

    /// The address of the primary that a report names.
    fn address_in(&self, report: &Report) -> Address {
        self.primary.relocate(&report.host, report.port)
    }

    /// Returns one sentinel's report, or an error if the sentinel does not answer in time.
    async fn report_of(&self, connector: &Connector, sentinel: &Address) -> Result<Report, Error> {
        let context = &connector.context;
        let report =
            context.with_timeout(context.options.peer_timeout(), self.read_report(connector, sentinel)).await;
        report.unwrap_or_else(|| Err(Error::no_reply(&sentinel.to_string())))
    }

    async fn read_report(&self, connector: &Connector, sentinel: &Address) -> Result<Report, Error> {
        // A proxy may close the connection when it gets a command that it does not know. A sentinel is not a
        // proxy, so a closed connection means an outage.
        let connection = connector.sign_in(sentinel, OnClose::Outage).await?;
        let (server, service) = (connection.server(), self.service.as_bytes());
        let ask = async |question: &[u8]| connection.call(&[b"SENTINEL", question, service]).await;
        let (state, address, quorum) =
            tokio::try_join!(biased; ask(b"MASTER"), ask(b"GET-MASTER-ADDR-BY-NAME"), ask(b"CKQUORUM"))?;
        if let Reply::Error(message) = state {
            return Err(Error::refused(server, service, message));
        }
        let [host, port] = address.items() else { return Err(Error::unexpected(server, &address)) };
        let (host, port) = (host.text(), port.text());

        // Late in a failover the address is the new primary's, while `state` still describes the old primary.
        let replica_is_promoted = host != state.field("ip") || port != state.field("port");
        let number = |name| state.field(name).parse::<u64>().unwrap_or(0);
        let has_flag = |flag| state.field("flags").contains(flag);
        let failing_over = !replica_is_promoted && has_flag("failover_in_progress");
        // `_down` matches both of Sentinel's flags for an unreachable primary, `s_down` and `o_down`.
        let answers_pings = !has_flag("_down") && number("last-ok-ping-reply") < MAX_PING_SILENCE_MS;
        let is_isolated = matches!(&quorum, Reply::Error(message) if message.starts_with("NOQUORUM"));
        Ok(Report {
            epoch: number("config-epoch"),
            failing_over,
            healthy: !is_isolated && !failing_over && (replica_is_promoted || answers_pings),
            replicas: number("num-slaves") as usize,
            host,
            port: port.parse().map_err(|_| Error::unexpected(server, &address))?,
        })
    }
}

impl fmt::Display for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the primary of {:?}", self.service)
    }
}
