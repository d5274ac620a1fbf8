//! Tests that run random commands, and check that replaying the journal gives the same data as the live
//! server has. A `Run` is a running engine together with its journal. A restart creates a new `Run`.

use std::collections::BTreeSet;

use super::disk::Disk;
use super::{Run, START_MS, clock_at};
use crate::engine::commands::{Commands, flag};
use crate::engine::store::Store;
use crate::journal::effects::{self, Encoder};

/// Commands, separated by semicolons, whose placeholders are filled at random:
///
/// - `%s`, `%h`, `%l`, `%t`, `%x`, `%z`: a key that is usually a string, hash, list, set, stream or sorted
///   set.
/// - `%k`: any of those keys.
/// - `%v`: a value.
/// - `%n`, `%i`: a small number, and a small number that may be negative.
/// - `%p`, `%u`: a TTL and a Unix time, in milliseconds.
/// - `%e`: `left` or `right`.
/// - `%d`: an entry ID that may exist in the stream `x`, to which `xadd x %n-*` adds IDs such as `3-0`.
///
/// The Unix time 1800000002 is two seconds after [`START_MS`].
const TEMPLATES: &str = "\
    set %s %v; set %k %v nx px %p; set %s %v keepttl; setnx %s %v; setex %s 1 %v; psetex %s %p %v; \
    getset %s %v; getdel %s; getex %s px %p; getex %s persist; delex %s ifeq %v; mset %s %v %k %v; \
    msetnx %s %v %s %v; append %s %v; setrange %s %n %v; incr %s; decr %s; incrby %s %i; decrby %s %i; \
    incrbyfloat %s 0.5; del %k; unlink %k; rename %k %k; renamenx %k %k; copy %k %k db %n replace; \
    expire %k %i; pexpire %k %p; expireat %k 1800000002; pexpireat %k %u; persist %k; select %n; \
    hset %h %v %v; hmset %h %v %v %v %v; hsetnx %h %v %v; hdel %h %v %v; hincrby %h %v %i; \
    hincrbyfloat %h %v 0.25; lpush %l %v %v; rpush %l %v %v %v; lpushx %l %v; rpushx %l %v; \
    linsert %l before %v %v; lset %l %i %v; lrem %l %i %v; ltrim %l %n %i; lpop %l %n; rpop %l; \
    lmove %l %l %e %e; rpoplpush %l %l; lmpop 2 %l %l %e count 2; blpop %l 1; brpop %l 1; \
    blmove %l %l %e %e 1; brpoplpush %l %l 1; blmpop 1 1 %l %e; sadd %t %v %v; srem %t %v %v; spop %t; \
    smove %t %t %v; zadd %z %i %v -inf %v; zincrby %z 0.1 %v; zrem %z %v; zpopmin %z; zpopmax %z 2; \
    zmpop 1 %z min; bzpopmin %z 1; bzpopmax %z 1; bzmpop 1 1 %z max; zrangestore %z %z 0 %i; \
    zremrangebyrank %z 0 %n; zremrangebyscore %z %i %n; lock.acquire %h %v lease %p; \
    lock.acquire lock me lease %p; lock.acquire lock me lease %p fenced; lock.release lock me; \
    msetex 2 %s %v %s %v px %p; increx %s byint %i px %p; hgetdel %h fields 2 %v %v; \
    sdiffstore %t %t %t; sinterstore %t %t %t; sunionstore %t %t %t; zdiffstore %z 2 %z %t; \
    zinterstore %z 2 %z %t; zunionstore %z 2 %z %z weights %i 2; zremrangebylex %z [1 (3; move %k %n; \
    swapdb %n %n; \
    sort %l alpha store %l; setbit %s %p 1; bitfield %s incrby i5 %p %i; bitop xor %s %s %s; pfadd p %p %p; \
    pfcount p; pfmerge q p; xadd %x * %v %v; xadd %x * a 1 b 2; xadd %x maxlen %n %u a b; xadd %x %n a b; \
    xadd %x idmp %n %n * a b; xadd x %n-* a b; xadd x %n-* a b; xdel x %d; xdelex x delref ids 1 %d; \
    xtrim %x maxlen %n acked; xsetid %x %u; xcfgset %x idmp-duration 1 idmp-maxsize %n; \
    xidmprecord x %n %n %d; xgroup create %x g 0 mkstream; xgroup create x g 0 mkstream; \
    xgroup setid %x g 0; xgroup destroy %x g; xgroup createconsumer %x g %n; xgroup delconsumer %x g %n; \
    xreadgroup group g %n streams x >; xreadgroup group g %n count 1 claim %p streams %x >; xack x g %d %d; \
    xreadgroup group g %n streams %x 0; xackdel x g ids 2 %d %d; xnack x g silent ids 2 %d %d force; \
    xclaim x g %n 0 %d %d idle %p force; xautoclaim %x g %n %p 0; \
    lock.renew %p lock me; eval redis.call('del',KEYS[1])redis.call('hset',KEYS[1],1,2)error() 1 %k";
/// These commands are chosen rarely, so that data can build up between them.
const RARE_TEMPLATES: [&str; 2] = ["flushdb", "flushall"];

fn random_command(random: &mut fastrand::Rng) -> String {
    let templates: Vec<_> = TEMPLATES.split("; ").collect();
    // The generator is cloned because `choice` has already borrowed it.
    let template =
        random.choice(if random.clone().u32(..400) == 0 { &RARE_TEMPLATES } else { &templates[..] });
    let words = template.unwrap().split(' ').map(|word| match word {
        "%k" => format!("{}{}", random.choice(['s', 'h', 'l', 't', 'x', 'z']).unwrap(), random.u8(..3)),
        "%s" | "%h" | "%l" | "%t" | "%x" | "%z" => format!("{}{}", &word[1..], random.u8(..3)),
        "%v" if random.u8(..20) == 0 => "long".repeat(70),
        "%v" | "%n" => random.u8(..4).to_string(),
        "%n-*" => format!("{}-*", random.u8(..4)),
        "%i" => random.i8(-3..4).to_string(),
        "%p" => random.u32(1..3000).to_string(),
        "%u" => (START_MS + random.u64(..9000)).to_string(),
        "%d" => format!("3-{}", random.u8(..3)),
        "%e" => random.choice(["left", "right"]).unwrap().into(),
        unknown if unknown.contains('%') => panic!("{unknown} is not a placeholder"),
        word => word.into(),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Runs a few random commands. They are sent in a transaction, where blocking commands return at once.
fn run_random_commands(run: &mut Run, random: &mut fastrand::Rng) {
    run.send("multi");
    for _ in 0..random.u8(1..4) {
        let command = random_command(random);
        assert_eq!(run.send(&command), "+QUEUED", "{command}");
    }
    run.send("exec");
}

#[test]
fn every_command_that_writes_has_a_template() {
    let covered: BTreeSet<_> = TEMPLATES
        .split("; ")
        .chain(RARE_TEMPLATES)
        .filter_map(|template| template.split(' ').next())
        .collect();
    let commands = Commands::new();
    let writers =
        commands.iter().filter(|(_, command)| command.has(flag::WRITE)).map(|(_, command)| command.name);
    let missing: Vec<_> = writers.filter(|name| !covered.contains(name)).collect();
    assert!(missing.is_empty(), "add {missing:?} to TEMPLATES in {}", file!());
}

#[test]
fn replay_gives_the_live_state_at_any_step_of_a_compaction() {
    let (mut compactions, mut interrupted) = (0, 0);
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        // `SPOP` uses the thread's own generator.
        fastrand::seed(seed);
        let mut disk = Disk::default();
        let mut run = Run::start(&disk, START_MS);
        for _ in 0..600 {
            match random.u8(..40) {
                0..4 => run.advance_clock(random.u64(..200)),
                4..18 => {
                    let has_finished = run.step_compaction();
                    compactions += usize::from(has_finished);
                }
                // Simulate a power cut, five times as often during a compaction as otherwise.
                choice @ 18..23 if choice == 18 || run.compaction.is_some() => {
                    // A heartbeat is an empty record, which tells the restarted server when this one stopped.
                    run.journal.record_heartbeat(run.engine.now());
                    run.wait_until_persisted();
                    let disk_after_cut = disk.after_power_cut(&mut random);
                    let mut restarted = Run::start(&disk_after_cut, run.engine.now().unix_ms() as u64);
                    assert_eq!(restarted.dump(), run.dump(), "seed {seed}");
                    interrupted += usize::from(run.compaction.is_some());
                    // Sometimes the test continues with the restarted server.
                    if random.u8(..8) == 0 {
                        (disk, run) = (disk_after_cut, restarted);
                    }
                }
                // The choices 19 to 22 reach this arm only when no compaction is under way.
                19..25 => run.wait_until_persisted(),
                _ => run_random_commands(&mut run, &mut random),
            }
        }
    }
    assert!(compactions > 25 && interrupted > 25, "{compactions} compactions, {interrupted} cut short");
}

#[test]
fn the_files_grow_and_shrink_with_the_live_data() {
    let disk = Disk::default();
    let mut run = Run::start(&disk, START_MS);
    let bytes_after_compaction = |run: &mut Run| {
        for _ in 0..2000 {
            run.step_compaction();
        }
        assert!(run.compaction.is_none());
        run.journal.queue.usage().bytes
    };
    for index in 0..3000 {
        run.send(&format!("lock.acquire lock:{} owner lease {}", index % 500, 1000 + index));
    }
    run.wait_until_persisted();
    // Each of the 500 locks needs about 60 bytes. Half of those bytes record who acquired the lock.
    let bytes = bytes_after_compaction(&mut run);
    assert!((25_000..40_000).contains(&bytes), "{bytes}");
    // Let every lease expire.
    run.advance_clock(5000);
    run.wait_until_persisted();
    assert!(bytes_after_compaction(&mut run) < 200);
    run.journal.close().unwrap();
    assert!(disk.files().values().map(Vec::len).sum::<usize>() < 300);
}

#[test]
fn a_malformed_record_is_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut run = Run::start(&Disk::default(), START_MS);
    (0..300).for_each(|_| run_random_commands(&mut run, &mut random));
    let (mut encoder, store) = (Encoder { bytes: Vec::new(), origin_ms: 0 }, run.engine.store());
    // Encode one valid record that puts every key of the four databases in use into one database.
    let target_db = 0;
    for (key, entry) in (0..4).flat_map(|db| store.database(db).entries.iter()) {
        encoder.effect(target_db, key, crate::engine::store::Effect::Put { entry, deadline_ms: Some(9) });
    }
    // Replay many copies of the record, each with three random bytes overwritten.
    let refused = (0..3000).filter(|_| {
        let mut body = encoder.bytes.clone();
        for _ in 0..3 {
            // A small byte is likely to be read as the code of another effect.
            let max_byte = if random.bool() { 31 } else { u8::MAX };
            body[random.usize(..encoder.bytes.len())] = random.u8(..=max_byte);
        }
        let to_store_time = |ms: u64| ms;
        effects::replay(&body, &mut Store::new(clock_at(START_MS).ms()), to_store_time).is_none()
    });
    // Some damage must be refused, while some happens to leave the record well formed.
    assert!((1..3000).contains(&refused.count()));
}
