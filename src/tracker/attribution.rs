//! Decides who sent a request that changed a held lock, when the holder's owner id is not among the
//! request's arguments. A plain `DEL` or `EXPIRE` is such a request.
//!
//! The evidence is the request's connection, its other arguments, and the *unaware holder*: an earlier owner
//! that lost the lock and has shown no sign of knowing it. If the evidence does not settle the question, the
//! module `late_requests` may settle it from later requests.

use super::actor::{Actor, UNKNOWN_OWNER};
use super::holds::Hold;
use super::lock::{KeyContext, Lock};
use super::request::Request;
use super::text::abridged;
use crate::engine::store::Value;
use crate::model::{self, Class, LockKind};

pub(super) enum Attribution {
    /// Nothing suggests anyone but the holder.
    Holder,
    /// The sender is known not to be the holder.
    Other(Actor),
    /// The evidence does not show whether the holder sent the request.
    Ambiguous,
}

impl Lock {
    /// Decides who sent a request, from its arguments and its connection.
    pub(super) fn attribute(&self, ctx: &KeyContext, request: &Request, hold: &Hold) -> Attribution {
        let (sender, holder) = (request.sender(), &hold.actor.client);
        let unaware_holder = self.former_holders.unaware_holder().map(|former| &former.ended.actor);
        // A request with a former holder's owner id among its arguments comes from that former holder.
        if let Some(former) = request.values().find_map(|value| self.former_holders.get(value)) {
            return Attribution::Other(former.ended.actor.with_client(sender));
        } else if request.is_watching {
            // A request under `WATCH` is assumed to have compared the value with its own owner id first.
            return Attribution::Holder;
        }
        // `is_same_process` and `is_other_process` are both false if there is no evidence either way.
        match unaware_holder {
            Some(unaware) if unaware.client.is_same_process(sender) && !holder.is_same_process(sender) => {
                Attribution::Other(unaware.with_client(sender))
            }
            _ if sender.is_other_process(holder) => {
                Attribution::Other(self.actor(ctx, UNKNOWN_OWNER, request))
            }
            // The connection does not single out the holder, so the unaware holder may have sent the request.
            Some(unaware) if !holder.is_same_process(sender) || unaware.client.is_same_process(sender) => {
                Attribution::Ambiguous
            }
            _ => Attribution::Holder,
        }
    }

    /// Decides who deleted or overwrote the lock, by asking whether the holder of this kind of lock would
    /// ever send that command.
    pub(super) fn attribute_by_command(
        &self,
        ctx: &KeyContext,
        request: &Request,
        hold: &Hold,
    ) -> Attribution {
        let (sender, owner) = (request.sender(), &hold.actor.owner.name);
        let may_be_other_process = !sender.is_same_process(&hold.actor.client);
        let attribute_to = |owner| Attribution::Other(self.actor(ctx, owner, request));
        if self.kind != LockKind::String {
            // A lock in a hash or a sorted set is released with a script, so a plain command that may come
            // from another process is not the holder's. The exception is a Redisson lock that nobody renews:
            // the test that took the lock may be deleting it to clean up.
            let cannot_be_cleanup = hold.is_renewing() || !model::is_redisson_owner(owner);
            return if request.script.is_none() && may_be_other_process && cannot_be_cleanup {
                attribute_to(UNKNOWN_OWNER)
            } else {
                Attribution::Ambiguous
            };
        } else if !ctx.key_exists() || ctx.activity.calls.set_if_present {
            // A holder releases a string lock by deleting it, and may renew it with `SET XX`.
            return Attribution::Holder;
        }
        match ctx.entry.filter(|entry| entry.class() == Class::Lock).map(|entry| &entry.value) {
            // The key was overwritten. If the value is a deadline, the holder may have rewritten it to renew
            // the lock. Otherwise the value is an owner id, which a holder has no reason to change.
            Some(Value::String(value))
                if may_be_other_process && model::parse_timestamp_ms(value).is_none() =>
            {
                let new_owner = abridged(value);
                attribute_to(&new_owner)
            }
            _ => Attribution::Ambiguous,
        }
    }
}
