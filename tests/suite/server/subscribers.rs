//! Which servers queue a lock's subscribers, and how our own client fares as one. The queue's rules are
//! tested in `src/engine/locks/tests`, where a test can set real time too.

use futures_util::FutureExt;
use leasehold::{ClientOptions, Server, Wait};
use tokio::task::JoinSet;

use super::{PATIENCE, Talk, frozen};

pub const CHANNEL: &str = "redisson_lock__channel:{door}";

/// How many messages a subscriber gets for two releases, after each of which the lock is taken again at once.
pub fn messages_for_two_releases(
    mut run: impl FnMut(&str),
    mut next_message: impl FnMut() -> String,
) -> usize {
    let release = ["DEL door", &format!("PUBLISH {CHANNEL} 0"), "HSET door ann 1"];
    [&["HSET door ann 1", "MULTI"][..], &release, &release, &["EXEC"]]
        .concat()
        .into_iter()
        .for_each(&mut run);
    assert_eq!(next_message(), "0");
    run(&format!("PUBLISH {CHANNEL} end"));
    1 + std::iter::repeat_with(next_message).take_while(|message| message != "end").count()
}

#[test]
fn the_embedded_server_merges_releases_and_the_sandbox_broadcasts_each() {
    let broadcasting = Server::builder().broadcast_releases().start().unwrap();
    let sandbox = Server::builder().start_sandbox().unwrap();
    for (server, messages) in [(&frozen(), 1), (&broadcasting, 2), (&*sandbox, 2)] {
        let [talk, subscriber] = [(); 2].map(|()| Talk::to(server));
        subscriber.ask(&format!("SUBSCRIBE {CHANNEL}"));
        let _confirmation = subscriber.pushes();
        let next_message = || super::show(&subscriber.0.next_push(PATIENCE).unwrap()[2]);
        assert_eq!(messages_for_two_releases(|command| drop(talk.ask(command)), next_message), messages);
    }
}

/// The second subscriber is woken 5 ms of real time after the first. A loaded machine can let those 5 ms
/// pass before the test looks, so it makes several attempts. The later client is polled first, so if both
/// were always woken together, it would win every attempt.
#[tokio::test]
async fn our_clients_that_wait_by_subscription_are_woken_in_order() {
    for _ in 0..50 {
        let server = frozen();
        let lock = || server.client_with(ClientOptions::new().scripts_only()).lock("door");
        let (holder, locks) = (lock().acquire(Wait::NONE).await.unwrap(), [lock(), lock()]);
        let [mut first, mut second] = locks.each_ref().map(|lock| Box::pin(lock.acquire(Wait::FOREVER)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        assert!(Talk::to(&server).ask("LOCK.INFO door").contains("subscribers 2"));
        holder.release().await.unwrap();
        if (&mut second).now_or_never().is_none() {
            first.await.unwrap().release().await.unwrap();
            second.await.unwrap().release().await.unwrap();
            return;
        }
    }
    panic!("the later client always won");
}

/// The clock is frozen, so the clients never try again unless they are woken.
#[tokio::test]
async fn no_task_hangs_among_native_clients_and_clients_with_many_tasks_on_one_subscription() {
    let (server, mut tasks) = (frozen(), JoinSet::new());
    let scripted = ClientOptions::new().scripts_only();
    for options in [ClientOptions::new(), scripted.clone(), scripted.clone(), scripted] {
        for lock in std::iter::repeat_n(server.client_with(options).lock("door"), 4) {
            tasks.spawn(async move {
                for _ in 0..25 {
                    let guard = lock.acquire(Wait::FOREVER).await.unwrap();
                    tokio::task::yield_now().await;
                    guard.release().await.unwrap();
                }
            });
        }
    }
    tokio::time::timeout(PATIENCE, tasks.join_all()).await.unwrap();
}
