//! A simulated disk, in memory, that can fail, fill up and lose power.
//!
//! At a power cut, each sector of each unsynced write is independently kept, lost or cut short, and each
//! unsynced change to the directory is kept or lost. A failed sync behaves as on Linux: the data is never
//! written, reads still return it, and a later sync succeeds.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::journal::directory::{Directory, File};

const SECTOR_BYTES: usize = 512;
/// The capacity of a disk with no limit. It is small enough that adding a file's length cannot overflow.
const UNLIMITED_BYTES: usize = usize::MAX / 2;
/// Each power cut picks one of these as the probability that an unsynced sector is kept whole. With 0, not
/// even part of a sector is kept.
const KEEP_PROBABILITIES: [f64; 3] = [0.0, 0.5, 0.9];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process has been killed, so every operation that would change the disk fails.
    Halt,
    /// No file can grow.
    Full,
    /// The next sync of a file fails.
    FailedSync,
}

#[derive(Clone, Default)]
pub struct Disk {
    state: Arc<Mutex<State>>,
    /// A test locks this mutex to make every sync of a file block.
    pub sync_gate: Arc<Mutex<()>>,
}

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    /// The directory as a running process sees it.
    names: Names,
    /// The directory as of its last sync.
    synced_names: Names,
    unsynced_directory_changes: Vec<DirectoryChange>,
    /// The scheduled fault, and how many more operations succeed before it starts.
    fault: Option<(Fault, usize)>,
    /// The most that the files can hold together, if there is a limit.
    capacity_bytes: Option<usize>,
}

/// Maps a file's name to its index in `State::inodes`.
type Names = BTreeMap<String, usize>;

#[derive(Clone, Default)]
struct Inode {
    /// The contents that reads return.
    cached: Vec<u8>,
    /// The contents that are sure to survive a power cut.
    synced: Vec<u8>,
    /// The changes since the last sync.
    unsynced: Vec<Change>,
    failed_syncs: usize,
}

/// A change to a file's contents.
#[derive(Clone)]
enum Change {
    /// Writes bytes at an offset.
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Change {
    fn apply(&self, contents: &mut Vec<u8>) {
        match self {
            Change::Truncate(len) => contents.resize(*len, 0),
            Change::Write(offset, bytes) => {
                let end = offset + bytes.len();
                contents.extend_from_slice(&vec![0; end.saturating_sub(contents.len())]);
                contents[*offset..end].copy_from_slice(bytes);
            }
        }
    }
}

/// Creates, renames or removes a file.
#[derive(Clone)]
struct DirectoryChange {
    /// The name that is removed, if any.
    from: Option<String>,
    /// The name that is added, if any, and its inode.
    to: Option<(String, usize)>,
}

impl DirectoryChange {
    fn apply(&self, names: &mut Names) {
        names.retain(|name, _| Some(name) != self.from.as_ref());
        names.extend(self.to.clone());
    }
}

impl State {
    fn free_bytes(&self) -> usize {
        let used_bytes = self.names.values().map(|&inode| self.inodes[inode].cached.len()).sum();
        self.capacity_bytes.unwrap_or(UNLIMITED_BYTES).saturating_sub(used_bytes)
    }

    /// Counts down to the scheduled fault. Once the fault has started, returns it, except that `Halt` is
    /// returned as an error.
    fn begin_operation(&mut self) -> io::Result<Option<Fault>> {
        match &mut self.fault {
            Some((Fault::Halt, 0)) => Err(io::Error::other("halted")),
            Some((fault, 0)) => Ok(Some(*fault)),
            Some((_, operations_until_fault)) => {
                *operations_until_fault -= 1;
                Ok(None)
            }
            None => Ok(None),
        }
    }

    fn change_directory(&mut self, from: Option<&str>, to: Option<(&str, usize)>) -> io::Result<()> {
        self.begin_operation()?;
        let change =
            DirectoryChange { from: from.map(Into::into), to: to.map(|(name, inode)| (name.into(), inode)) };
        change.apply(&mut self.names);
        self.unsynced_directory_changes.push(change);
        Ok(())
    }
}

impl Disk {
    /// Schedules `fault` to start after this many more operations. Writes, truncations, syncs and changes to
    /// the directory count as operations, and reads do not.
    pub fn fail(&self, fault: Fault, after_operations: usize) {
        self.state.lock().fault = Some((fault, after_operations));
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.state.lock().capacity_bytes = Some(bytes);
    }

    pub fn clear_fault(&self) {
        self.state.lock().fault = None;
    }

    pub fn with_files(files: BTreeMap<String, Vec<u8>>) -> Disk {
        let mut state = State::default();
        for (name, contents) in files {
            state.names.insert(name, state.inodes.len());
            state.inodes.push(Inode { cached: contents.clone(), synced: contents, ..Inode::default() });
        }
        state.synced_names = state.names.clone();
        Disk { state: Arc::new(Mutex::new(state)), sync_gate: Arc::default() }
    }

    /// The name and contents of each file, as a running process would read them now.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state.lock();
        state.names.iter().map(|(name, &inode)| (name.clone(), state.inodes[inode].cached.clone())).collect()
    }

    /// Returns a new disk in one of the states that a power cut at this moment could leave, chosen at random.
    pub fn after_power_cut(&self, random: &mut fastrand::Rng) -> Disk {
        let state = self.state.lock();
        let keep_probability = KEEP_PROBABILITIES[random.usize(..KEEP_PROBABILITIES.len())];
        let mut names = state.synced_names.clone();
        state
            .unsynced_directory_changes
            .iter()
            .filter(|_| random.bool())
            .for_each(|change| change.apply(&mut names));
        let mut surviving_contents = |inode: &Inode| {
            let mut contents = inode.synced.clone();
            for change in &inode.unsynced {
                match change {
                    Change::Write(offset, bytes) => {
                        for (sector, at) in bytes.chunks(SECTOR_BYTES).zip((*offset..).step_by(SECTOR_BYTES))
                        {
                            // A sector that is not kept whole gets a random length. If that length exceeds
                            // the sector's, as about half do, the sector is lost. Otherwise it is cut short.
                            let kept_bytes = if random.f64() < keep_probability {
                                sector.len()
                            } else {
                                random.usize(..2 * sector.len())
                            };
                            if keep_probability > 0.0 && kept_bytes <= sector.len() {
                                Change::Write(at, sector[..kept_bytes].to_vec()).apply(&mut contents);
                            }
                        }
                    }
                    truncation if random.bool() => truncation.apply(&mut contents),
                    _ => {}
                }
            }
            contents
        };
        Disk::with_files(
            names.into_iter().map(|(name, inode)| (name, surviving_contents(&state.inodes[inode]))).collect(),
        )
    }
}

impl Directory for Disk {
    fn path(&self) -> &Path {
        Path::new("disk")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state.lock().names.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        let state = self.state.lock();
        let inode = *state.names.get(name).ok_or(ErrorKind::NotFound)?;
        let failures_seen = state.inodes[inode].failed_syncs;
        Ok(Box::new(Handle { disk: self.clone(), inode, offset: 0, failures_seen }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut state = self.state.lock();
        let inode = state.inodes.len();
        state.inodes.push(Inode::default());
        state.change_directory(None, Some((name, inode)))?;
        drop(state);
        self.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        let inode = state.names[from];
        state.change_directory(Some(from), Some((to, inode)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state.lock().change_directory(Some(name), None)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.begin_operation()?;
        state.synced_names = state.names.clone();
        state.unsynced_directory_changes.clear();
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state.lock().free_bytes() as u64)
    }
}

/// An open file.
struct Handle {
    disk: Disk,
    inode: usize,
    offset: usize,
    /// The inode's `failed_syncs` when this handle was opened or last synced. As on Linux, each handle
    /// reports a failure once.
    failures_seen: usize,
}

impl Handle {
    /// Calls [`State::begin_operation`], and returns this file's inode with the fault that is in effect.
    fn begin_operation(&self) -> io::Result<(MappedMutexGuard<'_, Inode>, Option<Fault>)> {
        let mut state = self.disk.state.lock();
        let fault = state.begin_operation()?;
        Ok((MutexGuard::map(state, |state| &mut state.inodes[self.inode]), fault))
    }
}

impl Inode {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }
}

impl Read for Handle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let state = self.disk.state.lock();
        let count = state.inodes[self.inode].cached.get(self.offset..).unwrap_or_default().read(buffer)?;
        self.offset += count;
        Ok(count)
    }
}

impl Write for Handle {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        let free_bytes = self.disk.state.lock().free_bytes();
        let (mut inode, fault) = self.begin_operation()?;
        let free_bytes = if fault == Some(Fault::Full) { 0 } else { free_bytes };
        let room = (inode.cached.len() + free_bytes).saturating_sub(self.offset).min(bytes.len());
        bytes = Some(&bytes[..room]).filter(|fits| !fits.is_empty()).ok_or(ErrorKind::StorageFull)?;
        inode.change(Change::Write(self.offset, bytes.to_vec()));
        drop(inode);
        self.offset += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Handle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(offset) = to else { return Err(ErrorKind::Unsupported.into()) };
        self.offset = offset as usize;
        Ok(offset)
    }
}

impl File for Handle {
    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let (mut inode, _fault) = self.begin_operation()?;
        inode.change(Change::Truncate(len as usize));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        drop(self.disk.sync_gate.lock());
        // If the server wrongly replies before the sync, this delay gives the reply time to reach its client.
        std::thread::sleep(Duration::from_micros(100));
        let (mut inode, fault) = self.begin_operation()?;
        let changes = std::mem::take(&mut inode.unsynced);
        if fault == Some(Fault::FailedSync) {
            inode.failed_syncs += 1;
        } else {
            changes.iter().for_each(|change| change.apply(&mut inode.synced));
        }
        let failures = inode.failed_syncs;
        drop(inode);
        if fault == Some(Fault::FailedSync) {
            self.disk.clear_fault();
        }
        if std::mem::replace(&mut self.failures_seen, failures) == failures {
            Ok(())
        } else {
            Err(io::Error::other("the sync failed"))
        }
    }
}
