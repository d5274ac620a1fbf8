//! The lock client on leasehold: in this process, and over TCP with native locks and with scripts.

mod behaviour;
mod blocking;
mod connecting;
mod layers;
mod manual_clock;
mod outages;
mod sandboxed;
mod threads;
mod topologies;

use leasehold::{Client, ClientOptions, Frame, Server};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    InProcess,
    Native,
    Scripted,
}

/// Three independent servers, as a Redlock needs, and how the client reaches them.
struct Embedded {
    route: Route,
    servers: [Server; 3],
}

impl Embedded {
    fn start(route: Route) -> Embedded {
        Embedded { route, servers: [(); 3].map(|()| Server::builder().start().unwrap()) }
    }
}

impl behaviour::Servers for Embedded {
    fn urls(&self) -> [String; 3] {
        self.servers.each_ref().map(Server::url)
    }

    fn options(&self) -> ClientOptions {
        if self.route == Route::Scripted { ClientOptions::new().scripts_only() } else { ClientOptions::new() }
    }

    fn local_client(&self) -> Option<Client> {
        (self.route == Route::InProcess).then(|| self.servers[0].client())
    }
}

mod in_process {
    use super::*;

    behaviour::promises!(Embedded::start(Route::InProcess));
}

mod native {
    use super::*;

    behaviour::promises!(Embedded::start(Route::Native));
    behaviour::network_promises!(Embedded::start(Route::Native));
}

mod scripted {
    use super::*;

    behaviour::promises!(Embedded::start(Route::Scripted));
    behaviour::network_promises!(Embedded::start(Route::Scripted));
}

/// The reply to a command, given as words, that answers with a number.
fn number(server: &Server, command: &str) -> i64 {
    match server.call(command.split(' ')) {
        Frame::Number { data, .. } => data,
        other => panic!("{command}: {other:?}"),
    }
}
