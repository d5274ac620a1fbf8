//! The servers under test, each a process pinned to the first core.

use std::any::Any;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use core_affinity::CoreId;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::real::{Flavor, RealServer};

pub const LEASEHOLD: &str = env!("CARGO_BIN_EXE_leasehold");
pub const ECHO_FLAG: &str = "--echo";

/// The cores that this process may use, read before pinning narrows them to one.
static CORES: LazyLock<Vec<CoreId>> = LazyLock::new(|| core_affinity::get_core_ids().unwrap_or_default());

fn pin(core: usize) {
    assert!(core_affinity::set_for_current(*CORES.get(core).expect("the benchmarks need two cores")));
}

/// Pins the calling thread, which generates the load, to the second core.
pub fn pin_load() {
    pin(1);
}

/// A process inherits the core of the thread that starts it.
fn on_server_core<T>(start: impl FnOnce() -> T) -> T {
    pin(0);
    let started = start();
    pin_load();
    started
}

/// Installs the other servers and clients as the conformance run does, and then replaces this process with a
/// new run of the benchmarks that has their paths in its environment.
pub fn rerun_with_tools(args: &[String]) {
    let script = r#"set -e; source conformance/tools.sh; need_bench; BENCH_TOOLS=1 exec "$@""#;
    let error =
        Command::new("bash").args(["-c", script, "bench"]).arg(env::current_exe().unwrap()).args(args).exec();
    panic!("cannot run bash: {error}");
}

/// The path of something that [`rerun_with_tools`] has installed.
pub fn tool(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Leasehold,
    Redis,
    Valkey,
}

impl Product {
    pub const ALL: [Product; 3] = [Product::Leasehold, Product::Redis, Product::Valkey];

    pub fn name(self) -> &'static str {
        ["leasehold", "Redis", "Valkey"][self as usize]
    }

    /// Given a directory, the server syncs every write there before it answers. Otherwise it runs in memory.
    pub fn start(self, dir: Option<&Path>) -> Server {
        let flavor = match (self, dir) {
            (Product::Leasehold, None) => return Server::spawn(self.name(), serve().arg("--memory")),
            (Product::Leasehold, Some(dir)) => {
                return Server::spawn(self.name(), serve().arg("--dir").arg(dir));
            }
            (Product::Redis, _) => Flavor::Redis,
            (Product::Valkey, _) => Flavor::Valkey,
        };
        let durable = dir.map(|dir| format!("appendonly yes\nappendfsync always\ndir {}", dir.display()));
        let config = format!("maxclients 12000\n{}", durable.unwrap_or_default());
        let server = on_server_core(|| RealServer::start(flavor, &config));
        Server { name: self.name(), addr: server.addr(), pid: server.pid(), _process: Box::new(server) }
    }
}

fn serve() -> Command {
    let mut command = Command::new(LEASEHOLD);
    command.args(["serve", "--port", "0"]);
    command
}

/// leasehold, Redis and Valkey, in memory.
pub fn all() -> [Server; 3] {
    Product::ALL.map(|product| product.start(None))
}

/// The same three, each syncing every write, and their directories.
pub fn all_durable() -> ([Server; 3], [tempfile::TempDir; 3]) {
    let dirs = Product::ALL.map(|_| data_dir());
    (Product::ALL.map(|product| product.start(Some(dirs[product as usize].path()))), dirs)
}

/// A directory on the disk that the build is on, since the system's temporary one may be in memory.
pub fn data_dir() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub struct Server {
    pub name: &'static str,
    pub addr: SocketAddr,
    pid: u32,
    _process: Box<dyn Any>,
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

impl Server {
    /// Starts a program that prints its URL once it listens.
    pub fn spawn(name: &'static str, command: &mut Command) -> Server {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = KillOnDrop(on_server_core(|| command.spawn()).unwrap());
        let mut url = String::new();
        BufReader::new(child.0.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let addr = url.trim().strip_prefix("redis://").unwrap_or_else(|| panic!("{command:?} did not start"));
        Server { name, addr: addr.parse().unwrap(), pid: child.0.id(), _process: Box::new(child) }
    }

    pub fn sandbox() -> Server {
        Server::spawn(Product::Leasehold.name(), Command::new(LEASEHOLD).arg("sandbox"))
    }

    pub fn echo() -> Server {
        Server::spawn("echo", Command::new(env::current_exe().unwrap()).arg(ECHO_FLAG))
    }

    pub fn is_leasehold(&self) -> bool {
        self.name == Product::Leasehold.name()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// The time that all its threads have spent on a core, in the kernel too.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).unwrap();
        let times =
            threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        Duration::from_nanos(times.map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap()).sum())
    }

    pub fn resident_bytes(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0
    }
}

/// A server that only sends back what it reads, which shows what the kernel alone costs.
#[tokio::main(flavor = "current_thread")]
pub async fn echo() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("redis://{}", listener.local_addr().unwrap());
    while let Ok((mut stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            let mut buffer = [0; 1024];
            while let Ok(count @ 1..) = stream.read(&mut buffer).await
                && stream.write_all(&buffer[..count]).await.is_ok()
            {}
        });
    }
}
