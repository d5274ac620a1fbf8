//! The client's behavioural suite on real Redis and Valkey.
//!
//! `promises!` and `network_promises!` define the suite's tests, which run on the servers given to them.

#[path = "../../../tests/suite/client/behaviour/mod.rs"]
mod behaviour;

mod restricted;
mod setups;

use crate::real::RealServer;

struct Real([RealServer; 3]);

impl behaviour::Servers for Real {
    fn urls(&self) -> [String; 3] {
        self.0.each_ref().map(RealServer::url)
    }
}

mod redis {
    use super::*;

    behaviour::promises!(Real([(); 3].map(|()| RealServer::redis())));
    behaviour::network_promises!(Real([(); 3].map(|()| RealServer::redis())));
}

mod valkey {
    use super::*;

    behaviour::promises!(Real([(); 3].map(|()| RealServer::valkey())));
    behaviour::network_promises!(Real([(); 3].map(|()| RealServer::valkey())));
}
