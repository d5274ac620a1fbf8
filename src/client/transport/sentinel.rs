//! Finds the primary by asking the sentinels, each time a connection is opened.
//!
//! All are asked, and the newest configuration wins. While that one shows a failover with no new
//! primary yet, there is no answer: the old primary may still take writes that are about to be lost.

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use redis::ConnectionInfo;

use super::node::dial;
use super::url::relocate;
use super::{Env, Reply};
use crate::client::Error;

pub(in crate::client) struct Sentinels {
    pub(super) sentinels: Vec<ConnectionInfo>,
    pub(super) service: String,
    /// How to sign in to the primary, wherever it is.
    pub(super) template: ConnectionInfo,
}

/// One sentinel's view. Ordered by how much it is to be believed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Report {
    epoch: u64,
    undecided: bool,
    host: String,
    port: u16,
}

impl Sentinels {
    pub(super) async fn primary(&self, env: &Arc<Env>) -> Result<ConnectionInfo, Error> {
        let reports = join_all(self.sentinels.iter().map(async |sentinel| {
            let report = env.within(env.options.peer_timeout(), self.ask(env, sentinel)).await;
            report.unwrap_or_else(|| Err(Error::unavailable(&sentinel.addr().to_string(), "no reply")))
        }))
        .await;
        match reports.iter().flatten().max() {
            Some(report) if report.undecided => Err(Error::unavailable(&self.to_string(), "failing over")),
            Some(report) => Ok(relocate(&self.template, &report.host, report.port)),
            None => Err(Error::merge(reports.into_iter().filter_map(Result::err))),
        }
    }

    async fn ask(&self, env: &Arc<Env>, sentinel: &ConnectionInfo) -> Result<Report, Error> {
        let connection = dial(env, sentinel).await?;
        let (server, service) = (&connection.line.server, self.service.as_bytes());
        let state = connection.call(&[b"SENTINEL", b"MASTER", service]).await?;
        if let Reply::Error(message) = state {
            return Err(Error::refused(server, service, message));
        }
        let address = connection.call(&[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", service]).await?;
        let [host, port] = address.items() else { return Err(Error::unexpected(server, &address)) };
        let (host, port) = (host.text(), port.text());
        let unchanged = host == state.field("ip") && port == state.field("port");
        Ok(Report {
            epoch: state.field("config-epoch").parse().unwrap_or(0),
            undecided: unchanged && state.field("flags").contains("failover_in_progress"),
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
