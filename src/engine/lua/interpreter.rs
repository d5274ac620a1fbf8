//! Compiles and runs scripts.
//!
//! What every run needs stays at the bottom of the main thread's stack, where it costs no look-up. A
//! script that changes no table (see `bytecode`) runs in the direct environment, and gets the `KEYS` and
//! `ARGV` tables of the run before, refilled. Any other gets the guarded environment and new tables.

use super::bytecode::Usage;
use super::helpers::until_zero;
use super::limits::Exceeded;
use super::vm::{Index, Lua, REGISTRY, Return, Returned, Value, Vm, native};
use super::{Host, result, sandbox};
use crate::resp::{Error, Outcome, Protocol, Reply};

// The guarded environment itself is at 3, and is also the one that new functions get.
const DIRECT: Index = 1;
const BEHIND_GUARDED: Index = 2;
const HANDLER: Index = 4;
const REUSED: [Index; 2] = [5, 6];
const RESIDENT: Index = 6;

const NAME: &[u8] = b"@user_script";
const HOISTED: [&str; 3] = ["redis", "KEYS", "ARGV"];
const INPUT_NAMES: [&str; 2] = ["KEYS", "ARGV"];
/// The length of the reused tables' array parts. Within it, `pairs` goes in the order of a new table.
const REUSED_LEN: usize = 32;

/// `KEYS` and `ARGV`.
type Inputs<'a> = [&'a [&'a [u8]]; 2];

/// A compiled script.
pub(super) struct Function {
    position: i32,
    only_reads: bool,
    /// The globals that could be locals with no script the wiser.
    hoistable: Vec<&'static str>,
    pub bytes: usize,
}

impl Function {
    /// Takes the function on top of the stack.
    fn adopt(lua: Lua) -> Function {
        let bytecode = lua.bytecode();
        let usage = Usage::of(&bytecode);
        let can_write = usage.sets_field
            || usage.sets_global
            || sandbox::GUARDED_ONLY.iter().any(|name| usage.reads(name));
        let hoistable = HOISTED.into_iter().filter(|name| !usage.sets_global && usage.only_indexes(name));
        // In memory, constants and prototypes take up to about three times their dumped size.
        let bytes = 3 * bytecode.len();
        set_environment(lua, !can_write);
        Function { position: lua.register(), only_reads: !can_write, hoistable: hoistable.collect(), bytes }
    }
}

/// For the function on top of the stack, which has the guarded environment to begin with.
fn set_environment(lua: Lua, only_reads: bool) {
    if only_reads {
        lua.push_copy(DIRECT);
        lua.set_environment(-2);
    }
}

pub(super) struct Interpreter {
    vm: Vm,
    /// How many elements each reused table has.
    filled: [usize; 2],
    /// Where the registry has the table that stands for `+OK`, which is reused as `KEYS` and `ARGV` are.
    ok: i32,
}

impl Interpreter {
    pub fn new() -> Interpreter {
        let vm = Vm::new();
        let lua = vm.lua();
        lua.start_meter();
        sandbox::push_environments(lua);
        lua.push_native(native(note_failure), 0);
        lua.push_copy(HANDLER);
        lua.set_field(DIRECT, "__redis__err__handler");
        lua.push_copy(HANDLER);
        lua.set_field(BEHIND_GUARDED, "__redis__err__handler");
        for name in INPUT_NAMES {
            lua.push_table(REUSED_LEN as i32, 0);
            lua.push_copy(-1);
            lua.set_field(DIRECT, name);
        }
        lua.push_bytes(b"OK");
        lua.wrap_in("ok");
        let ok = lua.register();
        debug_assert_eq!(lua.top(), RESIDENT);
        Interpreter { vm, filled: [0; 2], ok }
    }

    pub fn lua(&self) -> Lua<'_> {
        self.vm.lua()
    }

    pub fn compile(&mut self, source: &[u8]) -> Outcome<Function> {
        let lua = self.lua();
        lua.start_meter();
        let compiled = match lua.compile(source, NAME) {
            Ok(()) => Ok(Function::adopt(lua)),
            Err(_) => {
                let message = lua.to_bytes(-1).unwrap_or_default();
                Err(Error::quoting("ERR Error compiling script (new function): ", message, ""))
            }
        };
        self.tidy();
        compiled
    }

    /// Compiles a script again with locals for the globals that it uses most, which saves a look-up at
    /// each use. They go on its first line, so line numbers stay. If they are too many, nothing changes.
    #[cold]
    pub fn optimize(&mut self, function: &Function, source: &[u8]) {
        let (lua, names) = (self.lua(), function.hoistable.join(","));
        lua.start_meter();
        if !names.is_empty()
            && lua.compile(&[format!("local {names}={names};").as_bytes(), source].concat(), NAME).is_ok()
        {
            set_environment(lua, function.only_reads);
            lua.set_at(REGISTRY, function.position);
        }
        self.tidy();
    }

    pub fn forget(&mut self, function: Function) {
        self.lua().unregister(function.position);
    }

    #[inline]
    pub fn run(
        &mut self,
        function: &Function,
        digest: &[u8],
        inputs: Inputs,
        host: &mut dyn Host,
        reply: &mut dyn Reply,
    ) -> Outcome {
        let lua = self.vm.lua();
        lua.start_meter();
        lua.shared.runs.set(lua.shared.runs.get() + 1);
        lua.shared.protocol.set(Protocol::Resp2);
        lua.shared.spare_ok.set(function.only_reads.then_some(self.ok));
        lua.shared.failed_at.take();
        let reuses = function.only_reads && inputs.iter().all(|input| input.len() <= REUSED_LEN);
        let environment = if function.only_reads { DIRECT } else { BEHIND_GUARDED };
        let prepared =
            if reuses { refill(lua, &mut self.filled, inputs) } else { supply(lua, environment, inputs) };
        let outcome = prepared.map_err(Error::from).and_then(|()| {
            lua.get_at(REGISTRY, function.position);
            match lua.lend(host, || lua.call_handled(0, Some(1), HANDLER)) {
                Ok(()) if lua.shared.meter.exceeded().is_none() => result::reply_with(lua, reply),
                _ => Err(failure(lua, digest)),
            }
        });
        if !reuses {
            lua.set_top(RESIDENT);
            for (name, table) in INPUT_NAMES.into_iter().zip(REUSED) {
                if function.only_reads {
                    lua.push_copy(table)
                } else {
                    lua.push_nil()
                }
                lua.set_field(environment, name);
            }
        }
        self.tidy();
        outcome
    }

    #[inline]
    fn tidy(&mut self) {
        let lua = self.vm.lua();
        lua.set_top(RESIDENT);
        if lua.collection_is_due() {
            for (table, filled) in REUSED.into_iter().zip(&mut self.filled) {
                shorten(lua, table, filled, 0);
            }
            lua.collect();
        }
    }
}

#[inline]
fn fill(lua: Lua, table: Index, values: &[&[u8]]) -> Result<(), Exceeded> {
    for (value, position) in values.iter().zip(1..) {
        lua.work_on_bytes(value.len())?;
        lua.push_bytes(value);
        lua.set_at(table, position);
    }
    Ok(())
}

#[inline]
fn shorten(lua: Lua, table: Index, filled: &mut usize, len: usize) {
    for position in len..std::mem::replace(filled, len) {
        lua.push_nil();
        lua.set_at(table, position as i32 + 1);
    }
}

#[inline]
fn refill(lua: Lua, filled: &mut [usize; 2], inputs: Inputs) -> Result<(), Exceeded> {
    for ((table, filled), values) in REUSED.into_iter().zip(filled).zip(inputs) {
        shorten(lua, table, filled, values.len());
        fill(lua, table, values)?;
    }
    Ok(())
}

fn supply(lua: Lua, environment: Index, inputs: Inputs) -> Result<(), Exceeded> {
    for (name, values) in INPUT_NAMES.into_iter().zip(inputs) {
        lua.work_on_bytes(values.len().saturating_mul(16))?;
        lua.push_bytes(name.as_bytes());
        lua.push_table(values.len() as i32, 0);
        fill(lua, -2, values)?;
        lua.set(environment);
    }
    Ok(())
}

/// The error handler, which runs while the failed function is still on the call stack.
fn note_failure(lua: Lua) -> Returned {
    /// A library function, its guard on a callback, and that callback.
    const NATIVE_FRAMES: i32 = 3;
    let frame = (1..=NATIVE_FRAMES + 1).map_while(|level| lua.frame(level)).find(|frame| !frame.is_native);
    let place = frame.map(|frame| [frame.source, format!(":{}", frame.line).into()].concat());
    lua.shared.failed_at.set(place);
    lua.set_top(1);
    Ok(Return::Values(1))
}

/// The reply to a script that failed with the value on top of the stack, or went past a limit.
#[cold]
fn failure(lua: Lua, digest: &[u8]) -> Error {
    let mut text = match (lua.shared.meter.exceeded(), lua.value(-1)) {
        (Some(limit), _) => Error::from(limit).text().to_vec(),
        (None, Value::Table) => {
            lua.field(-1, "err");
            lua.to_bytes(-1).map_or(&b"ERR unknown error"[..], until_zero).to_vec()
        }
        (None, Value::Boolean(value)) => format!("ERR {value}").into(),
        (None, value) => {
            [&b"ERR "[..], lua.to_bytes(-1).map_or(value.type_name().as_bytes(), until_zero)].concat()
        }
    };
    if let Some(place) = lua.shared.failed_at.take() {
        text.extend([&b" script: "[..], digest, b", on ", &place, b"."].concat());
    }
    text.into()
}
