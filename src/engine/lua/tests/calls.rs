//! Tests of the commands that scripts call. The commands belong to [`FakeHost`](super::FakeHost): `echo`
//! replies with its arguments, `ok` and `null` reply as their names say, `halfway` fails after it has begun
//! to reply, and `nested` replies with the map `{"set": {1.5}, "empty": []}`, whose values are a set and an
//! array. Expected replies are written in RESP, with spaces in place of line ends.

use super::Fixture;
use crate::resp::Protocol;

#[test]
fn a_script_passes_its_inputs_to_a_command_and_returns_the_reply() {
    let script = "return redis.call('echo', KEYS[1], ARGV[1], 7, 0.5)";
    assert_eq!(Fixture::default().eval_with(script, &[b"k"], &[b"v"]), "*4 $1 k $1 v $1 7 $3 0.5");
}

#[test]
fn the_error_from_a_failed_command_gives_the_script_and_the_line() {
    let script = "local x = 1\nreturn redis.call('halfway')";
    let digest = String::from_utf8(crate::engine::lua::cache::digest(script.as_bytes()).into()).unwrap();
    assert_eq!(
        Fixture::default().eval(script),
        format!(
            "-WRONGTYPE Operation against a key holding the wrong kind of value script: {digest}, on @user_script:2."
        )
    );
}

#[test]
fn a_caught_error_replaces_the_partial_reply_of_the_command() {
    let mut lua = Fixture::default();
    assert_eq!(lua.eval("return select('#', redis.pcall('halfway'))"), ":1");
    assert_eq!(lua.eval("return redis.pcall('halfway').err:sub(1, 9)"), "$9 WRONGTYPE");
    assert_eq!(lua.eval("return select(2, pcall(redis.call, 'halfway')):sub(1, 9)"), "$9 WRONGTYPE");
}

#[test]
fn replies_use_the_protocol_that_the_script_chose() {
    let mut lua = Fixture { protocol: Protocol::Resp3, ..Fixture::default() };
    assert_eq!(lua.eval("redis.setresp(3) return redis.call('nested').map.set"), "~1 ,1.5");
    assert_eq!(lua.eval("redis.setresp(3) return type(redis.call('null'))"), "$3 nil");
    assert_eq!(lua.eval("return redis.call('nested')"), "*4 $3 set *1 $3 1.5 $5 empty *0");
    assert_eq!(lua.eval("return {type(redis.call('null')), redis.call('ok')}"), "*2 $7 boolean +OK");
}

#[test]
fn a_coroutine_can_call_commands() {
    assert_eq!(
        Fixture::default().eval("return coroutine.wrap(function() return redis.call('ok') end)()"),
        "+OK"
    );
}

#[test]
fn a_command_can_have_thousands_of_arguments() {
    // 7997 is just under Lua's limit of 8000 values on the stack of one C function, such as `unpack`.
    let script = "local t = {} for i = 1, 7997 do t[i] = i end return redis.call('echo', unpack(t))[7997]";
    assert_eq!(Fixture::default().eval(script), "$4 7997");
}

#[test]
fn line_breaks_in_an_error_cannot_forge_a_reply() {
    assert_eq!(
        Fixture::default().eval(r"return {{err = 'a\r\n+OK'}, {ok = 'b\r\n:1'}}"),
        "*2 -a  +OK +b  :1"
    );
}

#[test]
fn json_prints_an_integer_in_full_only_within_its_precision() {
    // The precision is 3 significant digits. `-zero` is computed at run time, because Lua's compiler would
    // treat the constants `0` and `-0` as one.
    let script = "local zero = 0 cjson.encode_number_precision(3) return cjson.encode({999, -999, 1000, 1, zero, -zero, 2^63})";
    assert_eq!(Fixture::default().eval(script), "$32 [999,-999,1e+03,1,0,-0,9.22e+18]");
}
