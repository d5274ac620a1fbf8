//! Records the requests that an injected fault has hit, so that findings can take the fault into account.
//!
//! If a fault keeps a release from running, that explains why the lock stays held. If it keeps a renewal from
//! running, that explains why the lock expires. A fault can also leave an owner unsure whether its acquire
//! succeeded. Such an owner is *excused*: releasing a lock that it never got is not reported as a mistake.

use super::Tracker;
use super::activity::Intent;
use super::attempts::{failure_kind, guessed_intent, known_intent};
use super::request::Request;
use crate::engine::commands::Role;
use crate::engine::{DbKey, hooks};
use crate::model::{self, LockKind};

impl Tracker {
    /// Records a request that an injected fault has hit. If the fault kept a holder's release or renewal from
    /// running (`still_runs` is false), that failure is recorded on the hold.
    pub(super) fn note_faulted(&mut self, faulted: hooks::Request, still_runs: bool) {
        let hooks::Request { session, command, args } = faulted;
        let Some(command) = command.filter(|command| command.accepts(args.len())) else { return };
        let (shared, mut request) = (&mut self.shared, Request::default());
        request.start(shared.clients.identify(session, args), session);
        request.note_command(command, args, &mut shared.scripts);
        for key in command.keys(args).map(|key| DbKey::new(session.db(), key)) {
            // The owner may not know whether it has the lock, so it is excused.
            request.redisson_owner().into_iter().for_each(|owner| shared.excused.insert(&key, owner));
            let Some(lock) = self.locks.get_mut(&key).filter(|_| !still_runs) else { continue };
            // A plain `DEL` or `EXPIRE` has no owner among its arguments. Such a request is assumed to come
            // from the holder, unless it is known to come from another process.
            let is_plain_delete_or_expire =
                lock.kind == LockKind::String && matches!(command.role, Role::Deletes | Role::SetsTtl);
            // The holder whose owner is among the request's arguments, if there is one.
            let named_holder = request.values().find(|value| lock.holds.contains_key(*value));
            let hold = match named_holder {
                Some(owner) => lock.holds.get_mut(owner),
                None => lock.holds.values_mut().next().filter(|hold| {
                    is_plain_delete_or_expire && !request.sender().is_other_process(&hold.actor.client)
                }),
            };
            let Some(hold) = hold else { continue };
            let intent = match command.role {
                Role::Release | Role::Deletes => Intent::Release,
                Role::Renew | Role::SetsTtl if hold.lease.is_some() => Intent::Renew,
                _ if request.script.is_none() => continue,
                _ => known_intent(&request, &key.key, &shared.scripts)
                    .unwrap_or_else(|| guessed_intent(&request, hold.lease.map(|lease| lease.length_ms))),
            };
            if matches!(intent, Intent::Release | Intent::Renew) {
                let actor = hold.actor.with_client(request.sender());
                hold.failure =
                    Some(Box::new(shared.log.record(&lock.name, failure_kind(intent), actor).clone()));
                // A release or renewal can prove that a candidate is a lock. The store normally draws that
                // conclusion, but this request never reached the store, so the tracker draws it instead.
                let treatment = if intent == Intent::Release {
                    model::Treatment::Released
                } else {
                    model::Treatment::Renewed
                };
                let value_was_compared = named_holder.is_some();
                lock.is_confirmed_lock |=
                    model::proves_lock(&key.key, &hold.actor.owner.name, treatment, value_was_compared);
            }
        }
    }
}
