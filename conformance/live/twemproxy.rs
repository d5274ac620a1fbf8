//! A real twemproxy, which shards by key and closes a connection that sends a command it does not know.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command};

use crate::real::{RealServer, free_addrs};
use crate::support::eventually;

pub struct Twemproxy {
    process: Child,
    addr: SocketAddr,
    _dir: tempfile::TempDir,
}

impl Twemproxy {
    /// The variable `NUTCRACKER` names the program. `conformance/run` installs it and sets the variable.
    pub fn start(shards: &[RealServer]) -> Twemproxy {
        let ([addr, stats], dir) = (free_addrs(), tempfile::tempdir().unwrap());
        let servers: String = shards.iter().map(|shard| format!("    - {}:1\n", shard.addr())).collect();
        let pool = format!(
            "locks:\n  listen: {addr}\n  redis: true\n  hash: md5\n  distribution: modula\n  servers:\n{servers}"
        );
        std::fs::write(dir.path().join("pool.yml"), pool).unwrap();
        let process =
            Command::new(std::env::var_os("NUTCRACKER").expect("NUTCRACKER is not set: use conformance/run"))
                .args(["--stats-addr", "127.0.0.1", "--stats-port", &stats.port().to_string()])
                .args(["--conf-file", "pool.yml", "--output", "log", "--pid-file", "pid"])
                .current_dir(&dir)
                .spawn()
                .unwrap();
        let proxy = Twemproxy { process, addr, _dir: dir };
        eventually("twemproxy listens", || TcpStream::connect(addr).is_ok());
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        let _already_gone = self.process.kill().and_then(|()| self.process.wait());
    }
}
