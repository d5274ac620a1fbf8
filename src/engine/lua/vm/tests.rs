//! Tests that each misuse of the Lua wrapper panics and leaves the VM usable.
//!
//! `start_meter` resets the limits on a script's time and memory, and `collect` runs the garbage collector.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Lua, Native, Raised, Return, Value, Vm, native};

/// Runs `work`, which must panic with `message`, and checks that the VM still works afterwards.
#[track_caller]
fn assert_panics(message: &str, work: impl FnOnce(Lua)) {
    let mut vm = Vm::new();
    vm.enter(|lua| lua.start_meter());
    let payload = panic::catch_unwind(AssertUnwindSafe(|| vm.enter(work))).expect_err(message);
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    assert!(text.is_some_and(|text| text.contains(message)), "{text:?} is not {message:?}");
    vm.enter(|lua| {
        lua.set_top(0);
        lua.start_meter();
        lua.collect();
        run(lua, "return 1 + 1", &[]).unwrap();
        assert_eq!(lua.value(-1), Value::Number(2.0));
    });
}

/// Runs `source` with `functions` as its arguments. The source `(...)()` thus calls the first function.
fn run(lua: Lua, source: &str, functions: &[Native]) -> Result<(), Raised> {
    lua.compile(source.as_bytes(), b"test")?;
    let upvalue_count = 0;
    functions.iter().for_each(|&function| lua.push_native(function, upvalue_count));
    lua.call(functions.len() as i32)
}

#[test]
fn a_borrowed_string_cannot_leave_the_stack() {
    // The stack will hold a table, the borrowed string and a nil. Each of these operations would remove or
    // move the string. Some pop the nil first, so that the string is the value that they consume.
    let removals: &[fn(Lua)] = &[
        |lua| lua.pop(2),
        |lua| lua.set_top(1),
        |lua| lua.replace(2),
        |lua| lua.insert(1),
        |lua| lua.raw_set(1),
        |lua| {
            let upvalue_count = 2;
            lua.push_native(native(|_| Ok(Return::Values(0))), upvalue_count);
        },
        |lua| _ = lua.call(1),
        |lua| _ = (lua.pop(1), lua.raw_get(1)),
        |lua| _ = (lua.pop(1), lua.set_element(1, 1)),
        |lua| _ = (lua.pop(1), lua.set_field(1, "name")),
        |lua| _ = (lua.pop(1), lua.next(1)),
        |lua| _ = (lua.pop(1), lua.register()),
    ];
    let push_table_string_and_nil = |lua: Lua| {
        lua.push_table(0, 0);
        lua.push_bytes(b"borrowed");
        lua.push_nil();
    };
    for remove in removals {
        assert_panics("borrowed", |lua| {
            push_table_string_and_nil(lua);
            lua.to_bytes(2);
            remove(lua);
        });
        assert_panics("borrowed", |lua| {
            push_table_string_and_nil(lua);
            // This skips the table, borrows the string, and stops at the nil, whose 0-based position is 2.
            let start = 1;
            assert_eq!(lua.fill_with_strings(&mut [&[][..]; 5], start, Default::default()), 2);
            remove(lua);
        });
        assert_panics("borrowed", |lua| {
            push_table_string_and_nil(lua);
            lua.with_string(2, |_| remove(lua));
        });
    }
}

#[test]
fn a_borrow_by_to_bytes_outlives_an_enclosing_with_string() {
    assert_panics("borrowed", |lua| {
        lua.push_bytes(b"lasting");
        lua.push_bytes(b"scoped");
        let lasting = lua.with_string(2, |_| lua.to_bytes(1));
        lua.pop(1);
        lua.collect();
        assert_eq!(lasting, Some(&b"lasting"[..]));
        lua.pop(1);
    });
}

#[test]
fn a_table_operation_refuses_any_other_value() {
    let operations: &[fn(Lua)] = &[
        |lua| lua.raw_get(1),
        |lua| lua.raw_set(1),
        |lua| lua.push_element(1, 1),
        |lua| lua.set_element(1, 1),
        |lua| _ = lua.push_field(1, "name"),
        |lua| lua.set_field(1, "name"),
        |lua| lua.set_strings(1, &[b"text"], 0..0),
        |lua| _ = lua.next(1),
        |lua| _ = lua.length(1),
        |lua| _ = lua.summarize_keys(1),
        |lua| lua.set_metatable(1),
        |lua| lua.set_environment(1),
        |lua| lua.set_globals(),
    ];
    for operation in operations {
        assert_panics("not a table", |lua| {
            (0..3).for_each(|_| lua.push_number(7.0));
            operation(lua);
        });
    }
}

#[test]
fn an_index_must_be_within_the_stack() {
    // In the C API, indices of -10,000 and below refer to the registry, the globals and upvalues.
    for index in [0, -1, -10_000, -10_003, i32::MIN] {
        assert_panics("below the Lua stack", |lua| _ = lua.value(index));
    }
    assert_panics("above the Lua stack", |lua| lua.push_copy(1));
    assert_panics("below the Lua stack", |lua| _ = lua.call(0));
    assert_panics("missing", |lua| lua.pop(1));
    assert_panics("missing", |lua| lua.pop(-1));
    assert_panics("upvalue does not exist", |lua| lua.push_upvalue(1));
    Vm::new().enter(|lua| assert_eq!((lua.value(i32::MAX), lua.to_bytes(100)), (Value::Absent, None)));
}

#[test]
fn the_stack_grows_up_to_its_limit() {
    const MAX_STACK_VALUES: usize = 8_000;
    assert_panics("is full", |lua| {
        (0..MAX_STACK_VALUES).for_each(|_| lua.push_nil());
        assert!(!lua.try_reserve(1) && !lua.try_reserve(-1));
        lua.push_nil();
    });
    assert_panics("is full", |lua| lua.set_top(i32::MAX));
}

#[test]
fn a_native_function_cannot_return_values_that_are_not_on_the_stack() {
    for (message, function) in [
        ("not on the Lua stack", native(|_| Ok(Return::Values(1)))),
        ("not on the Lua stack", native(|_| Ok(Return::Values(-1)))),
        // The next two return the result of `a < b` and of `table[key]`, whose operands must be on the stack.
        ("not on the Lua stack", native(|_| Ok(Return::LessThan))),
        ("not on the Lua stack", native(|_| Ok(Return::IndexTable))),
        ("not on the Lua stack", native(|_| Err(Raised::OnStack))),
        (
            "upvalue does not exist",
            native(|lua| {
                lua.push_nil();
                lua.set_upvalue(1);
                Ok(Return::Values(0))
            }),
        ),
    ] {
        assert_panics(message, |lua| _ = run(lua, "(...)()", &[function]));
    }
}

#[test]
fn a_panic_ends_the_script_and_resumes_outside_lua() {
    let functions = [native(|_| panic!("on purpose")), native(|lua| lua.return_number(1.0))];
    assert_panics("on purpose", |lua| {
        // `pcall` catches the first error. The loop runs long enough for the script's limits to be checked.
        let source = "local fail, succeed = ... pcall(fail) for i = 1, 1000 do end return succeed()";
        assert!(run(lua, source, &functions).is_err());
    });
}

#[test]
fn a_lua_error_runs_the_destructors_of_a_native_function() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPS.fetch_add(1, Ordering::Relaxed);
        }
    }
    let function = native(|lua| {
        let _counted = Counted;
        // In Lua's C API, a nil key and an unknown key raise errors that would skip the destructor.
        lua.push_table(0, 0);
        lua.push_nil();
        lua.push_nil();
        assert_eq!(lua.try_raw_set(-3), Err("table index is nil"));
        lua.push_bytes(b"an unknown key");
        assert!(!lua.next(-2));
        // The first argument is Lua's `error` function.
        lua.push_copy(1);
        lua.call(0).map(|()| Return::Values(0))
    });
    Vm::new().enter(|lua| {
        lua.start_meter();
        assert!(run(lua, "(...)(error)", &[function]).is_err());
    });
    assert_eq!(DROPS.load(Ordering::Relaxed), 1);
}

#[test]
fn iteration_continues_from_a_key_whose_value_was_collected() {
    Vm::new().enter(|lua| {
        lua.start_meter();
        // `t` has weak values, which only the table `kept` keeps alive.
        let source = "kept = {} local t = setmetatable({}, {__mode = 'v'})
            for i = 1, 20 do kept['k' .. i] = {} t['k' .. i] = kept['k' .. i] end return t";
        run(lua, source, &[]).unwrap();
        let (weak_table, globals, kept) = (1, 2, 3);
        lua.push_globals();
        lua.push_field(globals, "kept");
        lua.push_nil();
        let mut seen = 0;
        while lua.next(weak_table) {
            seen += 1;
            // Remove the current key from `kept`, so that its value can be collected.
            lua.pop(1);
            lua.push_copy(-1);
            lua.push_nil();
            lua.raw_set(kept);
            lua.collect();
        }
        assert_eq!((seen, lua.summarize_keys(weak_table).count, lua.top()), (20, 0, 3));
    });
}
