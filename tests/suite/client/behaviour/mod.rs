//! What the client promises, written once for every kind of lock and every back end.
//!
//! A back end implements [`Servers`] and calls `promises!` and, if it has a network, `network_promises!`.
//! These macros make a test of each promise, and most tests cover all kinds of lock at once. Real Redis has
//! no clock to move, so a lease that must run out is short, a lease that must not is long, and every test
//! waits for events.

pub mod cancelling;
pub mod faults;
pub mod holding;
pub mod kinds;
pub mod limits;
pub mod proxy;
pub mod site;
pub mod waiting;

pub use site::{Servers, Site};

/// For each name, defines a test that runs the function of that name in its module.
macro_rules! tests {
    ($servers:expr; $($module:ident: [$($name:ident,)+])+) => {$($(
        #[tokio::test]
        async fn $name() {
            behaviour::Site::run($servers, behaviour::$module::$name).await;
        }
    )+)+};
}

/// The promises that hold on every back end.
macro_rules! promises {
    ($servers:expr) => {
        behaviour::tests! { $servers;
            holding: [
                a_held_lock_is_busy_until_it_is_released,
                two_tasks_on_one_thread_exclude_each_other,
                a_dropped_guard_releases,
                every_call_can_move_to_another_task,
                a_reentered_lock_is_held_until_its_last_guard_goes,
                a_fixed_lease_runs_out_and_the_holder_knows_first,
                a_renewed_lease_outlives_its_term,
                extending_lengthens_a_lease_and_never_shortens_it,
                info_names_the_holder_and_the_time_left,
                a_forced_release_is_a_loss_to_the_holder,
                a_stale_guard_cannot_release_its_successor,
                run_returns_the_result_and_releases,
                run_stops_the_work_when_the_lock_is_lost,
                tokens_rise_across_clients_and_kinds,
                bad_settings_are_refused_and_change_nothing,
                a_key_of_another_type_is_refused_and_left_alone,
            ]
            limits: [
                an_early_release_leaves_the_lock_taken_for_the_minimum_hold_time,
                a_renewed_lease_ends_at_the_maximum_hold_time,
            ]
            waiting: [
                a_release_wakes_a_waiter,
                a_wait_that_runs_out_is_busy_and_leaves_nothing,
                a_long_wait_yields_a_whole_lease,
                contenders_never_overlap,
            ]
            cancelling: [
                a_cancelled_waiter_is_passed_over,
                acquires_cancelled_at_random_leave_nothing,
            ]
            kinds: [
                a_fair_lock_goes_in_order_of_arrival,
                a_fair_waiter_keeps_its_place_behind_redisson,
                readers_share_and_the_last_one_admits_a_writer,
                a_reader_refuses_an_exclusive_lock,
                a_reader_renews_its_hold_key_and_relies_on_at_most_thirty_seconds,
                releasing_the_longest_read_lease_shortens_the_ttl,
                a_downgrade_admits_readers_and_no_writer,
                a_leased_semaphore_admits_as_many_as_it_has_permits,
                a_semaphore_counts_permits_out_and_back,
                a_latch_opens_for_all_at_zero,
                the_token_lock_excludes_set_nx,
                the_deadline_lock_takes_over_only_a_stale_deadline,
                the_deadline_lock_never_releases_a_foreign_one,
                a_multi_lock_is_all_or_nothing,
                multi_locks_in_opposite_orders_do_not_deadlock,
                a_multi_lock_renews_what_it_has_while_it_waits,
                a_multi_lock_is_lost_with_any_member,
                a_fenced_multi_lock_has_each_members_token,
            ]
        }
    };
}

/// The promises about a network that fails, for back ends that have one.
macro_rules! network_promises {
    ($servers:expr) => {
        behaviour::tests! { $servers;
            faults: [
                an_acquire_whose_reply_is_lost_counts_once,
                a_release_whose_reply_is_lost_succeeds,
                a_lost_reply_mints_no_permit_and_skips_no_count,
                the_deadline_fires_while_a_renewal_hangs,
                a_lost_guard_still_releases,
                a_late_grant_is_renewed_before_it_is_used,
                a_lease_is_timed_from_the_request,
                a_cancelled_acquire_is_released_behind_its_request,
                a_hold_whose_release_cannot_be_sent_lasts_one_lease_at_most,
                an_outage_is_not_contention,
                holders_and_waiters_survive_a_reconnection,
                every_hold_is_checked_once_the_connection_is_back,
                a_lease_is_renewed_even_if_replies_outlast_the_timeout,
                locks_of_one_name_on_two_servers_are_never_held_while_waiting,
                a_half_open_connection_cannot_hang_a_waiter,
                forgotten_scripts_are_sent_again,
                connections_and_requests_do_not_grow_with_waiters,
                busy_tasks_share_script_runs_but_not_errors,
                many_leases_share_a_renewal,
                a_spin_lock_uses_no_pub_sub,
                redlock_survives_a_minority_outage_and_reports_a_majority_outage,
                redlock_releases_a_failed_round_and_takes_a_new_owner,
                redlock_refuses_one_server_under_two_addresses,
            ]
        }
    };
}

pub(crate) use {network_promises, promises, tests};
