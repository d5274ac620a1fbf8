//! Compiles and runs scripts.
//!
//! A script runs in one of two environments, which [`globals`] builds:
//!
//! - A script whose bytecode changes no table runs in the quicker *direct* environment. It cannot change
//!   `KEYS` and `ARGV` either, so the same two tables are refilled for each run.
//! - Any other script runs in the *guarded* environment, whose globals are read-only proxies, and gets new
//!   `KEYS` and `ARGV` tables.
//!
//! The elements of `KEYS` and `ARGV` are a script's *inputs*. A simple script in the direct environment needs
//! neither table, once it has been rewritten to take its inputs as [`parameters`](super::parameters).
//!
//! The *meter* enforces the limits on time and memory, and is restarted for each run or compilation.
//!
//! The values that every run needs stay at the bottom of Lua's stack, where they are reached without a
//! look-up.

use super::bytecode::Usage;
use super::helpers::until_nul;
use super::limits::Stop;
use super::parameters::{Element, INPUT_NAMES, Parameter, Rewritten};
use super::vm::{Index, Inputs, Lua, NativeResult, RegistryKey, Return, Shared, Value, Vm, native};
use super::{Host, globals, result};
use crate::resp::{Error, Outcome, Protocol, Reply};

// The indexes of the permanent values on the stack. Index 3 is the guarded environment. That index has no
// constant, because newly compiled functions get the guarded environment by default.
const DIRECT_ENVIRONMENT: Index = 1;
/// The real table behind the guarded environment's proxy.
const GUARDED_BACKING: Index = 2;
const ERROR_HANDLER: Index = 4;
/// The `KEYS` and `ARGV` of the direct environment.
const REUSED_TABLES: [Index; 2] = [5, 6];
/// The function `redis.call`.
const REDIS_CALL: Index = 7;
/// How many values stay on the stack between runs.
const PERMANENT_VALUES: Index = 7;

const SOURCE_NAME: &[u8] = b"@user_script";
/// The globals that scripts read so often that they are worth copying into locals.
const COMMON_GLOBALS: [&str; 3] = ["redis", "KEYS", "ARGV"];
/// Lua's errors name a field only if its name is among the function's first 256 constants. Optimizing
/// reorders the constants and can add those of [`COMMON_GLOBALS`], so it could change the errors of a larger
/// function.
const MAX_OPTIMIZED_CONSTANTS: usize = 256 - COMMON_GLOBALS.len();
/// The size of the array parts of the reused `KEYS` and `ARGV`. A run with more keys or arguments than this
/// gets new tables. In a reused table the extra elements could land in the hash part, and `pairs` would then
/// visit them in a different order than on Redis.
const REUSED_TABLE_CAPACITY: usize = 32;
/// An estimate of the memory that one element of `KEYS` or `ARGV` takes besides its text.
const INPUT_OVERHEAD_BYTES: usize = 48;

/// A compiled script.
pub(super) struct Function {
    /// Where Lua's registry keeps the function.
    registered: RegistryKey,
    /// Whether the script provably changes no table, and so runs in the direct environment.
    is_direct: bool,
    /// The elements of `KEYS` and `ARGV` that the function takes as parameters. `None` if the function reads
    /// the two tables instead.
    pub parameters: Option<Vec<Parameter>>,
    /// An estimate of the compiled script's memory.
    pub bytes: usize,
}

impl Function {
    /// Pops a newly compiled function, and reads its bytecode to choose its environment.
    fn from_stack(lua: Lua) -> Function {
        let bytecode = lua.bytecode();
        let usage = Usage::of(&bytecode);
        let can_write = usage.sets_field
            || usage.sets_global
            || globals::GUARDED_ONLY.iter().any(|name| usage.reads(name));
        Function {
            registered: register(lua, !can_write),
            is_direct: !can_write,
            parameters: None,
            // In memory, a function takes up to about three times the size of its bytecode.
            bytes: 3 * bytecode.len(),
        }
    }

    /// Recompiles the script in a quicker form, if it has one that behaves the same.
    fn optimize(&mut self, lua: Lua, source: &[u8]) {
        lua.push_registered(self.registered);
        let bytecode = lua.bytecode();
        let usage = Usage::of(&bytecode);
        if usage.max_constants > MAX_OPTIMIZED_CONSTANTS {
            return;
        }
        let uses_parameters = self.is_direct && self.use_parameters(lua, source, &usage);
        if !uses_parameters && !usage.sets_global {
            self.copy_globals_to_locals(lua, source, &usage);
        }
    }

    /// Recompiles the script to take its inputs as parameters. Returns false if it cannot be rewritten.
    fn use_parameters(&mut self, lua: Lua, source: &[u8], usage: &Usage) -> bool {
        let Some(rewritten) = Rewritten::from_source(source) else { return false };
        let succeeded = lua.compile(rewritten.source.as_bytes(), SOURCE_NAME).is_ok()
            && rewritten.is_equivalent(usage, &Usage::of(&lua.bytecode()));
        if succeeded {
            self.replace_from_stack(lua);
            self.parameters = Some(rewritten.parameters);
        }
        succeeded
    }

    /// Recompiles the script with a prefix such as `local redis,KEYS=redis,KEYS;`, which saves a look-up at
    /// each use of those globals. The prefix goes on the first line, so line numbers do not change. If the
    /// script would then have too many locals, it stays as it was.
    fn copy_globals_to_locals(&mut self, lua: Lua, source: &[u8], usage: &Usage) {
        let names: Vec<_> = COMMON_GLOBALS.into_iter().filter(|name| usage.only_indexes(name)).collect();
        let names = names.join(",");
        let prefix = format!("local {names}={names};");
        if !names.is_empty() && lua.compile(&[prefix.as_bytes(), source].concat(), SOURCE_NAME).is_ok() {
            self.replace_from_stack(lua);
        }
    }

    /// Pops a new compilation of the same script, which replaces the old one.
    fn replace_from_stack(&mut self, lua: Lua) {
        lua.unregister(self.registered);
        self.registered = register(lua, self.is_direct);
    }
}

/// Pops a newly compiled function into the registry. The function gets the direct environment if `is_direct`,
/// and otherwise keeps the guarded environment.
fn register(lua: Lua, is_direct: bool) -> RegistryKey {
    if is_direct {
        lua.push_copy(DIRECT_ENVIRONMENT);
        lua.set_environment(-2);
    }
    lua.register()
}

pub(super) struct Interpreter {
    vm: Vm,
    /// How many elements the reused `KEYS` and `ARGV` have.
    reused_lens: [i32; 2],
    /// The table `{ok = "OK"}`, which scripts in the direct environment reuse for their first `+OK` reply.
    ok_table: RegistryKey,
}

impl Interpreter {
    pub fn new() -> Interpreter {
        let mut vm = Vm::new();
        let ok_table = vm.enter(|lua| {
            lua.start_meter();
            globals::push_environments(lua);
            let upvalue_count = 0;
            lua.push_native(native(record_error_location), upvalue_count);
            for environment in [DIRECT_ENVIRONMENT, GUARDED_BACKING] {
                lua.push_copy(ERROR_HANDLER);
                lua.set_field(environment, "__redis__err__handler");
            }
            for name in INPUT_NAMES {
                lua.push_table(REUSED_TABLE_CAPACITY, 0);
                lua.push_copy(-1);
                lua.set_field(DIRECT_ENVIRONMENT, name);
            }
            lua.push_field(DIRECT_ENVIRONMENT, "redis");
            lua.push_field(-1, "call");
            // The function takes the place of the `redis` table, which was pushed at index `REDIS_CALL`.
            lua.replace(REDIS_CALL);
            debug_assert_eq!(lua.top(), PERMANENT_VALUES);
            lua.push_bytes(b"OK");
            lua.wrap_in_table("ok");
            lua.register()
        });
        Interpreter { vm, reused_lens: [0; 2], ok_table }
    }

    pub fn shared(&self) -> &Shared {
        self.vm.shared()
    }

    pub fn compile(&mut self, source: &[u8]) -> Outcome<Function> {
        self.vm.enter(|lua| {
            lua.start_meter();
            let compiled = match lua.compile(source, SOURCE_NAME) {
                Ok(()) => Ok(Function::from_stack(lua)),
                Err(_) => Err(lua.with_string(-1, |message| {
                    Error::quoting("ERR Error compiling script (new function): ", message, "")
                })),
            };
            clean_up(lua, &mut self.reused_lens);
            compiled
        })
    }

    /// Compiles a script again in a quicker form, if there is such a form that behaves the same.
    #[cold]
    pub fn optimize(&mut self, function: &mut Function, source: &[u8]) {
        self.vm.enter(|lua| {
            lua.start_meter();
            function.optimize(lua, source);
            clean_up(lua, &mut self.reused_lens);
        });
    }

    /// Lets the garbage collector free a compiled script.
    pub fn forget(&mut self, function: Function) {
        self.vm.enter(|lua| lua.unregister(function.registered));
    }

    /// Runs a script, and replies with its result. `digest` names the script in error messages, and `host`
    /// runs the commands that the script calls.
    #[inline]
    pub fn run(
        &mut self,
        function: &Function,
        digest: &[u8],
        inputs: Inputs,
        host: &mut (dyn Host + 'static),
        reply: &mut dyn Reply,
    ) -> Outcome {
        self.vm.enter(|lua| {
            lua.start_meter();
            lua.shared.runs.set(lua.shared.runs.get() + 1);
            lua.shared.protocol.set(Protocol::Resp2);
            lua.shared.reusable_ok_table.set(function.is_direct.then_some(self.ok_table));
            lua.shared.failed_at.take();
            count_inputs(lua, inputs)?;
            let can_reuse_tables =
                || function.is_direct && inputs.iter().all(|values| values.len() <= REUSED_TABLE_CAPACITY);
            let (mut argument_count, mut has_new_tables) = (0, false);
            lua.push_registered(function.registered);
            match &function.parameters {
                Some(parameters) => argument_count = push_parameters(lua, parameters, inputs),
                None if can_reuse_tables() => refill_reused_tables(lua, &mut self.reused_lens, inputs),
                None => {
                    set_new_tables(lua, function, inputs);
                    has_new_tables = true;
                }
            }
            let call = || lua.call_with_handler(argument_count, ERROR_HANDLER);
            let outcome = match lua.provide_host(host, || lua.provide_inputs(&inputs, call)) {
                Ok(()) if lua.shared.meter.stopped().is_none() => result::reply_with(lua, reply),
                _ => Err(error_reply(lua, digest)),
            };
            if has_new_tables {
                remove_new_tables(lua, function);
            }
            clean_up(lua, &mut self.reused_lens);
            outcome
        })
    }
}

/// Leaves only the permanent values on the stack, and collects garbage if that is due.
#[inline]
fn clean_up(lua: Lua, reused_lens: &mut [i32; 2]) {
    lua.set_top(PERMANENT_VALUES);
    if lua.collection_is_due() {
        // Empty the reused `KEYS` and `ARGV`, so that the last inputs can be collected too.
        refill_reused_tables(lua, reused_lens, [&[], &[]]);
        lua.collect();
    }
}

/// Counts the inputs towards the script's limits, before Lua copies them.
#[inline]
fn count_inputs(lua: Lua, inputs: Inputs) -> Result<(), Stop> {
    let bytes_of =
        |values: &[&[u8]]| values.iter().map(|value| value.len() + INPUT_OVERHEAD_BYTES).sum::<usize>();
    lua.count_bytes(bytes_of(inputs[0]) + bytes_of(inputs[1]))
}

/// Pushes `redis.call`, and then the elements of `KEYS` and `ARGV` that are parameters. An element that the
/// request lacks is nil. Returns how many values were pushed.
#[inline]
fn push_parameters(lua: Lua, parameters: &[Parameter], inputs: Inputs) -> i32 {
    lua.push_copy(REDIS_CALL);
    for &Parameter { element: Element { table, position }, is_only_passed_to_commands } in parameters {
        match inputs[table].get(position) {
            Some(_) if is_only_passed_to_commands => lua.push_reference(table, position),
            Some(value) => lua.push_bytes(value),
            None => lua.push_nil(),
        }
    }
    1 + parameters.len() as i32
}

#[inline]
fn refill_reused_tables(lua: Lua, lens: &mut [i32; 2], inputs: Inputs) {
    for ((table, len), values) in REUSED_TABLES.into_iter().zip(lens).zip(inputs) {
        let old_len = std::mem::replace(len, values.len() as i32);
        let positions_to_clear = *len + 1..old_len + 1;
        lua.set_strings(table, values, positions_to_clear);
    }
}

fn set_new_tables(lua: Lua, function: &Function, inputs: Inputs) {
    for (name, values) in INPUT_NAMES.into_iter().zip(inputs) {
        lua.push_table(values.len(), 0);
        let nothing_to_clear = 0..0;
        lua.set_strings(-1, values, nothing_to_clear);
        lua.set_field(if function.is_direct { DIRECT_ENVIRONMENT } else { GUARDED_BACKING }, name);
    }
}

/// Undoes [`set_new_tables`], so that the tables can be collected.
fn remove_new_tables(lua: Lua, function: &Function) {
    lua.set_top(PERMANENT_VALUES);
    for (name, reused) in INPUT_NAMES.into_iter().zip(REUSED_TABLES) {
        if function.is_direct {
            lua.push_copy(reused);
            lua.set_field(DIRECT_ENVIRONMENT, name);
        } else {
            lua.push_nil();
            lua.set_field(GUARDED_BACKING, name);
        }
    }
}

/// The scripts' error handler. It records the script's line while the failed function is still on the call
/// stack.
fn record_error_location(lua: Lua) -> NativeResult {
    /// The most native (Rust or C) functions that can be on the call stack above the script: a library
    /// function that takes a callback, a wrapper around the callback, and the callback itself.
    const MAX_NATIVE_FRAMES: u8 = 3;
    let mut callers = (1..=MAX_NATIVE_FRAMES + 1).map_while(|level| lua.function_at(level));
    let script = callers.find(|caller| !caller.is_native);
    lua.shared
        .failed_at
        .set(script.map(|script| [script.source, format!(":{}", script.line).into()].concat()));
    // Return the handler's one argument, which is the error value, unchanged.
    lua.set_top(1);
    Ok(Return::Values(1))
}

/// The error for a script that exceeded a limit, or that failed with the value on top of the stack.
#[cold]
fn error_reply(lua: Lua, digest: &[u8]) -> Error {
    let top_text = || lua.with_bytes(-1, |text| until_nul(text).to_vec());
    let mut text = match (lua.shared.meter.stopped(), lua.value(-1)) {
        (Some(reason), _) => Error::from(reason).text().to_vec(),
        (None, Value::Table) => {
            lua.push_field(-1, "err");
            top_text().unwrap_or_else(|| "ERR unknown error".into())
        }
        (None, Value::Boolean(value)) => format!("ERR {value}").into(),
        (None, value) => [b"ERR ".into(), top_text().unwrap_or_else(|| value.type_name().into())].concat(),
    };
    if let Some(place) = lua.shared.failed_at.take() {
        text.extend([&b" script: "[..], digest, b", on ", &place, b"."].concat());
    }
    text.into()
}
