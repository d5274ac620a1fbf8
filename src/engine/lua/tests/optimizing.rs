//! Tests that a script behaves the same once it is optimized, which happens before its second run.
//!
//! A script's *inputs* are the elements of `KEYS` and `ARGV`. Where it is safe, the optimizer rewrites the
//! script to receive them as function parameters. Any other script still reads them from those two tables.
//!
//! The commands `ok` and `echo` belong to [`FakeHost`](super::FakeHost).

use super::Fixture;

/// Runs a script before and after it is optimized, and asserts that the replies are equal. Returns whether
/// the script was rewritten to take its inputs as parameters.
fn compare_runs(lua: &mut Fixture, script: &str) -> bool {
    let replies = [(); 3].map(|()| lua.eval_with(script, &[b"key"], &[b"7", b"text"]));
    assert!(replies.iter().all(|reply| *reply == replies[0]), "{script}\n{replies:?}");
    lua.scripts.parameters(script.as_bytes()).is_some()
}

#[test]
fn a_script_that_only_passes_on_and_compares_its_inputs_takes_them_as_parameters() {
    for script in [
        "if redis.call('echo', KEYS[1])[1] == ARGV[1]then return 1 end return tonumber(ARGV[1])",
        "-- KEYS[1]: the lock\nlocal key = KEYS[1]\nreturn {key, ARGV[2], ARGV[3], ARGV[1]}",
        "local function second() return {ARGV[2]} end\nreturn second()",
        "\n\nreturn redis.call(ARGV[2], KEYS[1])",
        "local absent = KEYS[2] return absent .. 1",
        "#!lua\nreturn redis.call('echo', 'é', ARGV[1])",
    ] {
        assert!(compare_runs(&mut Fixture::default(), script), "{script}");
    }
}

#[test]
fn only_an_input_that_goes_straight_to_commands_is_passed_by_reference() {
    for (script, expected) in [
        ("return redis.call('echo', KEYS[1], -1, ARGV[2])", &[true, true][..]),
        ("return redis.call(ARGV[2], KEYS[2])", &[true, true]),
        ("return pcall(function() return redis.call('echo', KEYS[1], cjson.null) end)", &[true]),
        ("return {redis.call('echo', KEYS[1], ARGV[1]), ARGV[1]}", &[true, false]),
        ("return redis.call('echo', type(1, KEYS[1]), {1, ARGV[1], 2})", &[false, false]),
        ("return redis.call('echo', 'key' == KEYS[1], ARGV[1] and 1)", &[false, false]),
        ("redis.call('ok') return 1, KEYS[1], 2", &[false]),
        ("return {redis.call('echo', ')'), -- redis.call(\n1, KEYS[1], 2}", &[false]),
    ] {
        let mut lua = Fixture::default();
        assert!(compare_runs(&mut lua, script), "{script}");
        let parameters = lua.scripts.parameters(script.as_bytes()).unwrap();
        let by_reference: Vec<_> = parameters.iter().map(|it| it.is_only_passed_to_commands).collect();
        assert_eq!(by_reference, expected, "{script}");
    }
}

#[test]
fn any_other_script_still_reads_its_inputs_from_tables() {
    // Lua allows a function 200 locals, so this script has no room for the parameters.
    let with_200_locals = format!("local {} return {{KEYS[1]}}", ["a"; 200].join(","));
    for script in [
        "return {KEYS[1], #ARGV, redis.call('echo', ARGV[1])}",
        "local function first() return KEYS[1] end\nreturn first() .. KEYS[2]",
        "return KEYS[1] .. KEYS",
        "return 1, ARGV[2]\n+ 1",
        "return 1 + -- one,\nARGV[2]",
        "return {'see, KEYS[1], redis.call(', KEYS[1]}",
        "local KEYS = {'mine'} return {KEYS[1]}",
        "local own = {redis = {call = type}} return own.redis.call(1)",
        "local KEYS_1 = 1 return {KEYS[1]}",
        // The highest index that can become a parameter is 32.
        "return {KEYS[33]}",
        "redis.call('ok') redis = 1",
        "KEYS[2] = ARGV[1] return loadstring('return KEYS')()",
        "return {redis.call('ok') == redis.call('ok'), select('#', ...)}",
        "#!lua\nreturn redis.absent(KEYS[1])",
        &with_200_locals,
    ] {
        assert!(!compare_runs(&mut Fixture::default(), script), "{script}");
    }
}

#[test]
fn misusing_the_redis_library_gives_the_same_error() {
    for script in ["redis.call('ok') redis()", "(redis.call)('absent')", "return redis.call('ok') + 1"] {
        compare_runs(&mut Fixture::default(), script);
    }
}

/// Lua's error messages name the bad operand, as in "global 'x'". Lua takes that name from the instruction
/// that last wrote the operand's register. Optimizing these scripts would change the name.
#[test]
fn an_error_names_the_same_operand() {
    // Lua names a field only if the name is among the function's first 256 constants. These 255 numbers make
    // `x` the 256th, so one more constant before it would change the message.
    let numbers: String = (2..=256).map(|number| format!("{number},")).collect();
    for script in [
        "for k in {1, 1, ARGV[1]} do end",
        "do local a, b, c; c = #KEYS end for k in 1 do end",
        "return #(type and 5 or KEYS)",
        &format!("local t = {{{numbers}}} t.x() return #KEYS"),
    ] {
        compare_runs(&mut Fixture::default(), script);
    }
}

/// A random Lua expression, which often fails when it runs.
fn expression(random: &mut fastrand::Rng, depth: usize) -> String {
    const OPERANDS: &[&str] = &["KEYS[1]", "KEYS[2]", "ARGV[1]", "ARGV[2]", "1", "nil", "', ARGV[1],'", "x"];
    /// Each `@` stands for another expression.
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "@ == @", "@ ~= @", "@ <= @", "@ + @", "@ .. @", "@ and @", "@ or @", "#@", "- @",
        "(@)", "(@)(@)", "(@).name", "{@, @}", "({@})[1]",
        "tonumber(@)", "tonumber(@, @)", "redis.call('echo', @, @)", "redis.call(@)",
        "(function(ARGV) return {@} end)({@})", "select(2, pcall(function() return 1, @ end))",
    ];
    if depth == 0 || random.u8(..4) == 0 {
        return OPERANDS[random.usize(..OPERANDS.len())].into();
    }
    let form = FORMS[random.usize(..FORMS.len())];
    form.chars()
        .map(|symbol| if symbol == '@' { expression(random, depth - 1) } else { symbol.into() })
        .collect()
}

#[test]
fn random_scripts_give_the_same_replies_and_errors() {
    let (mut lua, mut random, mut rewritten) = (Fixture::default(), fastrand::Rng::with_seed(1), 0);
    for number in 0..3000 {
        let [first, second] = [(); 2].map(|()| expression(&mut random, 3));
        // The number makes each script new, so that its first run is not optimized.
        let script = format!("local x = {first}\nreturn {{{number}, {second}}}");
        rewritten += usize::from(compare_runs(&mut lua, &script));
    }
    // The scripts that were rewritten, and those that were not, must each be at least a tenth of the total.
    assert!((300..2700).contains(&rewritten), "{rewritten}");
}
