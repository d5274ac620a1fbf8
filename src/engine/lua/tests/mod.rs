//! Tests that run scripts against a fake host, with no engine.

mod cache;
mod calls;
mod isolation;
mod limits;
mod optimizing;

use super::{Host, Scripts};
use crate::resp::{Args, Error, Outcome, Protocol, Reply, Writer};

/// Stands in for the engine, and runs the commands that a script calls. It has a command for each kind of
/// reply. The command `halfway` fails after it has begun to reply. The command `many count size` replies with
/// `count` strings of up to `size` bytes. If it completes that reply, it adds the word `finished` to `calls`.
#[derive(Default)]
struct FakeHost {
    /// The names of the commands that have been called.
    calls: Vec<String>,
}

impl Host for FakeHost {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome {
        self.calls.push(String::from_utf8_lossy(args[0]).into());
        match args[0] {
            b"echo" => reply.bulks(args.rest(1)),
            b"ok" => reply.ok(),
            b"null" => reply.null(),
            // The reply is the map `{"set": {1.5}, "empty": []}`.
            b"nested" => {
                reply.map(2)?;
                reply.text("set")?;
                reply.set(1)?;
                reply.double(1.5)?;
                reply.text("empty")?;
                reply.array(0)
            }
            b"halfway" => reply.array(2).and(reply.integer(1)).and(Err(Error::WRONG_TYPE)),
            b"many" => {
                let (count, value) = (args.integer(1)?, vec![b'x'; args.integer(2)? as usize]);
                reply.array(count as usize)?;
                // The strings differ in length, because Lua would store equal strings only once.
                (0..count).try_for_each(|at| reply.bulk(&value[at as usize % value.len()..]))?;
                self.calls.push("finished".into());
                Ok(())
            }
            _ => Err(Error::new("ERR Unknown Redis command called from script")),
        }
    }

    /// Only `redis.acl_check_cmd` calls this, and one known command is enough to test it.
    fn has_command(&self, args: Args) -> bool {
        args[0] == b"echo"
    }
}

#[derive(Default)]
struct Fixture {
    scripts: Scripts,
    host: FakeHost,
    protocol: Protocol,
}

impl Fixture {
    /// Runs a script, and returns its reply in RESP with spaces in place of line ends.
    fn eval_with(&mut self, body: &str, keys: &[&[u8]], arguments: &[&[u8]]) -> String {
        let mut writer = Writer { protocol: self.protocol, ..Writer::default() };
        let script = self.scripts.find_or_compile(body.as_bytes());
        match script
            .and_then(|script| self.scripts.run(script, (keys, arguments), &mut self.host, &mut writer))
        {
            Ok(()) => String::from_utf8_lossy(&writer.bytes).trim_end().replace("\r\n", " "),
            Err(error) => format!("-{}", String::from_utf8_lossy(error.text())),
        }
    }

    fn eval(&mut self, body: &str) -> String {
        self.eval_with(body, &[], &[])
    }
}
