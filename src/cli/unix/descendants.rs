//! All descendants of this process, including those that have moved to another process group or session.
//!
//! On Linux this process is a subreaper: an orphan becomes its child rather than init's. So once it has no
//! children, it has no descendants. Elsewhere a process whose parent has exited cannot be found.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// How many times to list and signal the descendants. A process that forks during one such sweep leaves a
/// child for the next sweep to find.
const MAX_SWEEPS: usize = 8;

#[derive(Default)]
pub struct Descendants {
    /// The system's processes, as they were when last refreshed.
    system: System,
}

impl Descendants {
    /// From now on, orphans among the descendants become this process's children, where the system allows.
    pub fn adopt() -> io::Result<Descendants> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        Ok(Descendants { system: System::new() })
    }

    /// Reaps the children that have exited, and calls `on_exit` for each. Returns whether any child is left.
    pub fn reap(&self, mut on_exit: impl FnMut(Pid, ExitStatus)) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => on_exit(pid, ExitStatus::from_raw(status.as_raw())),
                Ok(None) => return true,
                // `wait` fails when this process has no children.
                Err(_) => return false,
            }
        }
    }

    /// Sends each descendant the signal once, parents first.
    pub fn signal_all(&mut self, signal: Signal) {
        // Only `STOP` and `KILL` get several sweeps. A process may handle any other signal by starting a
        // child to clean up, and that child must not be signalled.
        let sweeps = if matches!(signal, Signal::STOP | Signal::KILL) { MAX_SWEEPS } else { 1 };
        let mut signalled = HashSet::new();
        for _ in 0..sweeps {
            let signalled_before = signalled.len();
            for pid in self.list().into_iter().filter(|&pid| signalled.insert(pid)) {
                // This fails if the process has exited since it was listed.
                let _ = kill_process(pid, signal);
            }
            if signalled.len() == signalled_before {
                break;
            }
        }
    }

    /// Kills the descendants, and returns once none is left.
    pub async fn kill_all(&mut self) {
        while self.reap(|_, _| {}) {
            self.signal_all(Signal::KILL);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Whether a process, which need not be a descendant, is stopped by a signal.
    pub fn is_stopped(&mut self, pid: Pid) -> bool {
        let pid = sysinfo::Pid::from_u32(pid.as_raw_pid() as u32);
        self.refresh(ProcessesToUpdate::Some(&[pid]));
        self.system.process(pid).is_some_and(|process| process.status() == ProcessStatus::Stop)
    }

    /// The descendants' ids, parents first.
    fn list(&mut self) -> Vec<Pid> {
        self.refresh(ProcessesToUpdate::All);
        let mut children = HashMap::<_, Vec<_>>::new();
        for (pid, process) in self.system.processes() {
            children.entry(process.parent()).or_default().push(*pid);
        }
        let (mut process_tree, mut visited) = (vec![sysinfo::Pid::from_u32(getpid().as_raw_pid() as u32)], 0);
        while let Some(&parent) = process_tree.get(visited) {
            process_tree.extend(children.remove(&Some(parent)).unwrap_or_default());
            visited += 1;
        }
        // The first process in the tree is this process itself.
        process_tree[1..].iter().filter_map(|pid| Pid::from_raw(pid.as_u32() as i32)).collect()
    }

    fn refresh(&mut self, which: ProcessesToUpdate) {
        let remove_dead_processes = true;
        self.system.refresh_processes_specifics(
            which,
            remove_dead_processes,
            ProcessRefreshKind::nothing().without_tasks(),
        );
    }
}
