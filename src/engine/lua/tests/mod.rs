//! Scripts against a host that only echoes.

use super::{Host, Scripts};
use crate::resp::{Args, Error, Outcome, Protocol, Reply, Writer};

/// Remembers its commands, and has one for each kind of reply.
#[derive(Default)]
struct Echo(Vec<String>);

impl Host for Echo {
    fn call(&mut self, args: Args, reply: &mut dyn Reply) -> Outcome {
        self.0.push(String::from_utf8_lossy(args[0]).into());
        match args[0] {
            b"echo" => reply.bulks(args.rest(1)),
            b"ok" => reply.ok(),
            b"null" => reply.null(),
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
                (0..count).try_for_each(|at| reply.bulk(&value[at as usize % value.len()..]))?;
                self.0.push("finished".into());
                Ok(())
            }
            _ => Err(Error::new("ERR Unknown Redis command called from script")),
        }
    }

    fn has_command(&self, args: Args) -> bool {
        args[0] == b"echo"
    }
}

#[derive(Default)]
struct Fixture {
    scripts: Scripts,
    host: Echo,
    protocol: Protocol,
}

impl Fixture {
    /// The reply as on the wire, with spaces for line ends.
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

#[test]
fn a_script_passes_its_inputs_to_a_command_and_returns_the_reply() {
    let script = "return redis.call('echo', KEYS[1], ARGV[1], 7, 0.5)";
    assert_eq!(Fixture::default().eval_with(script, &[b"k"], &[b"v"]), "*4 $1 k $1 v $1 7 $3 0.5");
}

#[test]
fn a_failed_command_names_the_script_and_the_line() {
    let script = "local x = 1\nreturn redis.call('halfway')";
    let digest = String::from_utf8(super::cache::digest(script.as_bytes()).into()).unwrap();
    assert_eq!(
        Fixture::default().eval(script),
        format!(
            "-WRONGTYPE Operation against a key holding the wrong kind of value script: {digest}, on @user_script:2."
        )
    );
}
