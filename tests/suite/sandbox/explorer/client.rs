//! Our own client gets no finding, with native locks or with the scripts that it would send to Redis.

use leasehold::{Client, ClientOptions, Error, Exploration, ExploreOptions, Lock, Sandbox, Wait};

use super::{App, assert_all_passed, lasting_rival, short_lived_rival, stories};
use crate::sandbox::Peer;

async fn explore(
    client_options: ClientOptions,
    options: ExploreOptions,
    program: impl AsyncFn(&Client, &mut App) -> Result<(), Error>,
) -> Exploration {
    let sandbox = Sandbox::start().unwrap();
    let test = async || {
        program(&sandbox.client_with(client_options.clone()), &mut App(Peer::in_process(&sandbox))).await
    };
    sandbox.explore(options, test).await.unwrap()
}

/// Native locks, and scripts.
fn modes() -> [ClientOptions; 2] {
    [ClientOptions::new(), ClientOptions::new().scripts_only()]
}

#[tokio::test]
async fn every_kind_of_lock_passes() {
    let kinds: [fn(&Client) -> Lock; 6] = [
        |client| client.lock("door"),
        |client| client.fair_lock("door"),
        |client| client.read_lock("door"),
        |client| client.spin_lock("door"),
        |client| client.token_lock("door"),
        |client| client.deadline_lock("door"),
    ];
    for mode in modes() {
        for kind in kinds {
            let program = async |client: &Client, app: &mut App| {
                let guard = kind(client).acquire(Wait::FOREVER).await?;
                app.work().unwrap();
                guard.release().await
            };
            assert_all_passed(&explore(mode.clone(), short_lived_rival(), program).await);
        }
    }
}

#[tokio::test]
async fn a_dropped_guard_releases_the_first_lock_when_the_second_is_refused() {
    for mode in modes() {
        let program = async |client: &Client, _: &mut App| {
            // In the trial where a rival holds the second lock, `?` returns early and drops this guard.
            let source = client.lock("account:1").acquire(Wait::NONE).await?;
            client.lock("account:2").fenced().acquire(Wait::NONE).await?.release().await?;
            source.release().await
        };
        assert_all_passed(&explore(mode, lasting_rival(), program).await);
    }
}

#[tokio::test]
async fn forcing_a_busy_lock_open_is_a_finding() {
    for mode in modes() {
        let program = async |client: &Client, _: &mut App| match client.lock("door").acquire(Wait::NONE).await
        {
            Err(Error::Busy { .. }) => client.lock("door").force_release().await.map(drop),
            granted => granted?.release().await,
        };
        let exploration = explore(mode, lasting_rival(), program).await;
        let story = "a rival held \"door\" when you asked for it; your script removed the rival's lock";
        assert_eq!(stories(&exploration), [story]);
    }
}
