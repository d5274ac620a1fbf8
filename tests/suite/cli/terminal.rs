//! `leasehold run` typed into an interactive shell, on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};

use rustix::process::Pid;
use rustix::pty::{OpenptFlags, grantpt, ioctl_tiocgptpeer, openpt, unlockpt};

use super::supervision::state;
use super::support::{BINARY, PATIENCE, Served, program, until};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

struct Terminal {
    keyboard: File,
    screen: Receiver<u8>,
    shell: Child,
}

impl Terminal {
    /// Starts a shell in which `$L COMMAND` runs a command under the lock `job`. The prompt shows the last
    /// exit status: `prompt:0>` after success, `prompt:130>` after Ctrl-C and `prompt:148>` after Ctrl-Z.
    fn open(server: &Served) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let device = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let shell = program("setsid")
            .args(["--ctty", "env", "--default-signal", "bash", "--norc", "--noediting", "-i"])
            .envs([("L", &*format!("{BINARY} run job --")), ("LEASEHOLD_URL", &server.url)])
            .envs([("PS1", "prompt:$?>"), ("HISTFILE", ""), ("PROMPT_COMMAND", "stty -echo")])
            .stdin(device())
            .stdout(device())
            .stderr(device())
            .spawn()
            .unwrap();
        let (display, (sender, screen)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        let mut bytes = std::io::BufReader::new(display).bytes().map_while(Result::ok);
        std::thread::spawn(move || bytes.try_for_each(|byte| sender.send(byte)));
        let terminal = Terminal { keyboard, screen, shell };
        terminal.see("prompt:0>");
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Terminal {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text`, and returns what came before it.
    #[track_caller]
    fn see(&self, text: &str) -> String {
        let mut seen = String::new();
        while !seen.ends_with(text) {
            let Ok(byte) = self.screen.recv_timeout(PATIENCE) else { panic!("no {text:?} in {seen:?}") };
            seen.push(byte.into());
        }
        seen[..seen.len() - text.len()].into()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _already_gone = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

#[test]
fn the_command_and_the_rest_of_its_pipeline_can_both_read_the_terminal() {
    let server = Served::plain();
    let mut terminal = Terminal::open(&server);
    let first = "sh -c 'echo asking >&2; read x; echo $x; sleep 1'";
    terminal.press(&format!("$L {first} | sh -c 'read x; echo got $x; read y </dev/tty; echo and $y'\n"));
    terminal.see("asking");
    terminal.press("one\n").see("got one");
    terminal.press("two\n").see("and two");
    terminal.see("prompt:0>");
}

#[test]
fn ctrl_c_reaches_the_command_once() {
    let server = Served::plain();
    let mut terminal = Terminal::open(&server);
    let script = "trap \"echo caught\" INT; echo in; until read x; do :; done; sleep 0.3; echo out";
    terminal.press(&format!("$L sh -c '{script}'\n")).see("in");
    terminal.press(CTRL_C).see("caught");
    assert!(!terminal.press("\n").see("prompt:0>").contains("caught"));
}

#[test]
fn ctrl_c_reaches_a_command_that_has_made_a_group_of_its_own() {
    let server = Served::plain();
    let mut terminal = Terminal::open(&server);
    terminal.press("$L timeout 120 sh -c 'echo in; exec sleep 120'\n").see("in");
    terminal.press(CTRL_C).see("prompt:130>");
}

#[test]
fn ctrl_c_releases_the_lock_and_ends_the_script_that_ran_the_command() {
    let server = Served::plain();
    let mut terminal = Terminal::open(&server);
    terminal.press("bash -c '$L sh -c \"echo in; read x\"; echo carried on'\n").see("in");
    assert!(!terminal.press(CTRL_C).see("prompt:130>").contains("carried on"));
    server.talk().expect("EXISTS job", "0");
}

#[test]
fn ctrl_z_stops_even_a_command_that_ignores_it_and_fg_brings_it_back() {
    let server = Served::plain();
    let mut terminal = Terminal::open(&server);
    // The command will wait on a pipe, descriptor 3, and read the terminal only after `fg`.
    terminal.press("mkfifo ${P:=$(mktemp -u)}; exec 3<>$P; rm $P\n").see("prompt:0>");
    terminal.press("$L sh -c 'trap \"\" TSTP; echo $$.; read x <&3; read y; echo got $y'\n");
    let command = Pid::from_raw(terminal.see(".").trim().parse().unwrap()).unwrap();
    terminal.press(CTRL_Z).see("prompt:148>");
    until("the command stops", || state(command) == Some('T'));
    // `fg` prints the command line that it resumes.
    terminal.press("echo >&3; fg\n").see("got $y'");
    terminal.press("back\n").see("got back");
    terminal.see("prompt:0>");
}

#[test]
fn a_long_wait_is_announced() {
    let server = Served::plain();
    let (mut talk, mut terminal) = (server.talk(), Terminal::open(&server));
    talk.expect("LOCK.ACQUIRE job ann LEASE 600000", "OK");
    terminal.press("$L true\n").see("waiting for the lock \"job\"");
    talk.expect("LOCK.RELEASE job ann", "1");
    terminal.see("prompt:0>");
}
