//! `math.random` and `math.randomseed`.
//!
//! These use the same generator as Redis, POSIX's `lrand48`, so that a seed gives the same numbers. Lua's own
//! functions would share their state with the rest of the process.

use crate::engine::lua::vm::{Lua, NativeResult, Return, native};

// These constants are those of `lrand48`, a linear congruential generator.
const STATE_BITS: u32 = 48;
/// The generator's output is this many of the highest bits of its state.
const OUTPUT_BITS: u32 = 31;
const MULTIPLIER: u64 = 0x5_DEEC_E66D;
const INCREMENT: u64 = 0xB;
/// The low 16 bits of the state after seeding.
const SEED_LOW_BITS: u64 = 0x330E;
const DEFAULT_SEED: u32 = 0x1234_ABCD;

pub(super) fn install(lua: Lua) {
    seed(lua, DEFAULT_SEED);
    lua.set_functions(&[("random", native(random)), ("randomseed", native(randomseed))]);
}

fn seed(lua: Lua, seed: u32) {
    lua.shared.random.set(u64::from(seed) << 16 | SEED_LOW_BITS);
}

fn randomseed(lua: Lua) -> NativeResult {
    seed(lua, lua.i32_argument(1)? as u32);
    Ok(Return::Values(0))
}

fn random(lua: Lua) -> NativeResult {
    let state = lua.shared.random.get().wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) % (1 << STATE_BITS);
    lua.shared.random.set(state);
    let output = (state >> (STATE_BITS - OUTPUT_BITS)) as i32;
    // Taking the remainder keeps the fraction below 1, even for the largest output.
    let fraction = f64::from(output % i32::MAX) / f64::from(i32::MAX);
    let argument_count = lua.top();
    let (low, high) = match argument_count {
        0 => return lua.return_number(fraction),
        1 => (1, lua.i32_argument(1)?),
        2 => (lua.i32_argument(1)?, lua.i32_argument(2)?),
        _ => return Err(lua.fail("wrong number of arguments")),
    };
    lua.check_argument(low <= high, argument_count, "interval is empty")?;
    let (low, high) = (f64::from(low), f64::from(high));
    lua.return_number((fraction * (high - low + 1.0)).floor() + low)
}
