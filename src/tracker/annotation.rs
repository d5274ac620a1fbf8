//! Annotations, which tell the tracker which thread and source line a lock's owner comes from, so that
//! findings can show them. A test supplies them with `SANDBOX.ANNOTATE`, or a test framework through a
//! [`CallerLookup`].

use super::text::to_text;
use crate::model;

#[derive(Default)]
pub(crate) struct Annotation {
    pub(super) thread: Option<String>,
    /// The source file and line.
    pub(super) location: Option<String>,
}

impl Annotation {
    pub fn new(thread: Option<&[u8]>, location: Option<&[u8]>) -> Annotation {
        Annotation { thread: thread.map(to_text), location: location.map(to_text) }
    }
}

/// A callback that finds the thread and the source line that sent the running request. Its argument is the
/// owner that the request is for.
pub(super) type CallerLookup = Box<dyn Fn(&[u8]) -> Option<Annotation> + Send>;

/// The owners that an [`Annotation`] applies to.
#[derive(Clone, Copy, Hash)]
pub(crate) enum AnnotationTarget<'a> {
    Owner(&'a [u8]),
    /// The Redisson owners that end in this thread number.
    ThreadId(&'a [u8]),
}

impl AnnotationTarget<'_> {
    /// Returns the targets that match this owner, the most specific first.
    pub(super) fn matching(owner: &[u8]) -> impl Iterator<Item = AnnotationTarget<'_>> {
        let thread_id = model::thread_id(owner).map(AnnotationTarget::ThreadId);
        [
            Some(AnnotationTarget::Owner(owner)),
            // Redisson appends `:write` to the owner of a write lock.
            Some(AnnotationTarget::Owner(model::without_write_suffix(owner))),
            thread_id,
        ]
        .into_iter()
        .flatten()
    }
}
