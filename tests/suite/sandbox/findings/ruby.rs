//! Correct use of Ruby's lock libraries, as the commands that their source shows them to send.
//!
//! The libraries are not run, and the scripts are not theirs.
//!
//! The parent module describes the notation of scenarios. Here `l` is the lock's key, `A` and `B` are tokens,
//! `give` is a release that checks the token, and `assert_found("", ..)` expects no finding.

use super::*;

fn script(body: &str, keys_and_arguments: &str) -> String {
    format!("EVAL '{}' {keys_and_arguments}", body.replace("call(", "redis.call("))
}

#[test]
fn redlock_rb_acquires_and_extends_with_one_script_and_unlocks_after_a_refusal() {
    let body = r#"if call("exists", KEYS[1]) == 1 and call("get", KEYS[1]) ~= ARGV[1] then return end
        call("set", KEYS[1], ARGV[1], "PX", ARGV[2])"#;
    let [ann, bob] = ["A", "B"].map(|token| script(body, &format!("1 l {token} 9000 yes")));
    let refused = format!("{bob}; give l B; {bob}; give l B");
    assert_found("", &[&format!("{ann}; {refused}; wait 5000; {ann}; wait 5000; give l A; {bob}; give l B")]);
    assert_found("expired-while-held", &[&format!("{ann}; wait 10000; give l A")]);
}

#[test]
fn redis_mutex_and_redis_objects_keep_a_deadline_with_a_fraction() {
    // These are deadlines in Unix seconds. `first` and `second` are far in the future.
    let (past, first, second) = ("1600000000.25", "4000000000.25", "4000000001.5");
    let refused = format!("SETNX l {second}; GET l");
    let take_over = format!("SETNX l {past}; close; SETNX l {first}; GET l; GETSET l {first}");
    // redis-mutex reads the value before it deletes the key, and redis-objects only looks at its clock.
    for unlock in ["GET l; DEL l", "DEL l"] {
        assert_found(
            "",
            &[
                &format!(
                    "SETNX l {first}; {refused}; {refused}; {unlock}; SETNX l {second}; {unlock}; DEL l"
                ),
                &format!("{take_over}; {unlock}"),
                &format!("{take_over}; pool2: GETSET l {second}; {unlock}"),
            ],
        );
    }
    let sweep = format!("SETNX l {past}; close; MGET l; GETSET l {first}; DEL l");
    assert_found("", &[&sweep]);
}

#[test]
fn sidekiq_unique_jobs_marks_a_job_with_no_ttl() {
    let job = "2 uniquejobs:7c1e uniquejobs:7c1e:LOCKED A";
    let queue = script(r#"if not call("get", KEYS[1]) then call("set", KEYS[1], ARGV[1]) end"#, job);
    let lock = script(r#"if call("hlen", KEYS[2]) == 0 then call("hset", KEYS[2], ARGV[1], 1.5) end"#, job);
    let unlock = script(r#"call("hdel", KEYS[2], ARGV[1]) call("unlink", KEYS[1], KEYS[2])"#, job);
    assert_found("", &[&format!("web: {queue}; web: {lock}; wait 60000; worker: {unlock}")]);
}
