//! Every primitive that the pool's protocols rest on, so that loom can swap in its own.

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;
pub use std::sync::atomic::Ordering;

use super::time::Nanos;

#[cfg(not(loom))]
mod real {
    pub use parking_lot::{Mutex, MutexGuard};
    pub use std::sync::atomic::{AtomicU64, AtomicUsize, fence};
    pub use std::thread_local;

    use crossbeam_deque::{Injector, Steal};
    use std::time::Duration;

    #[derive(Default)]
    pub struct Condvar(parking_lot::Condvar);

    impl Condvar {
        pub fn wait<'a, T>(
            &self,
            mut guard: MutexGuard<'a, T>,
            limit: Option<Duration>,
        ) -> MutexGuard<'a, T> {
            match limit {
                Some(limit) => drop(self.0.wait_for(&mut guard, limit)),
                None => self.0.wait(&mut guard),
            }
            guard
        }

        pub fn notify_one(&self) {
            self.0.notify_one();
        }
    }

    pub struct Fifo<T>(Injector<T>);

    impl<T> Fifo<T> {
        pub fn new() -> Self {
            Self(Injector::new())
        }

        pub fn push(&self, item: T) {
            self.0.push(item);
        }

        pub fn pop(&self) -> Option<T> {
            std::iter::repeat_with(|| self.0.steal())
                .find(|attempt| !attempt.is_retry())
                .and_then(Steal::success)
        }

        pub fn len(&self) -> usize {
            self.0.len()
        }

        pub fn is_empty(&self) -> bool {
            self.0.is_empty()
        }
    }
}

#[cfg(loom)]
mod model {
    pub use loom::sync::MutexGuard;
    pub use loom::sync::atomic::{AtomicU64, AtomicUsize, fence};

    use super::Ordering::Relaxed;
    use std::collections::VecDeque;
    use std::time::Duration;

    /// loom's macro does not know `const` initialisers.
    macro_rules! model_thread_local {
        (static $name:ident: $type:ty = const { $value:expr };) => {
            loom::thread_local! { static $name: $type = $value; }
        };
    }
    pub(crate) use model_thread_local as thread_local;

    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    #[derive(Default)]
    pub struct Condvar(loom::sync::Condvar);

    impl Condvar {
        pub fn wait<'a, T>(
            &self,
            guard: MutexGuard<'a, T>,
            _never_expires: Option<Duration>,
        ) -> MutexGuard<'a, T> {
            self.0.wait(guard).unwrap()
        }

        pub fn notify_one(&self) {
            self.0.notify_one();
        }
    }

    /// loom cannot see inside crossbeam. The length is relaxed so that a missing fence shows.
    pub struct Fifo<T> {
        items: std::sync::Mutex<VecDeque<T>>,
        len: AtomicUsize,
    }

    impl<T> Fifo<T> {
        pub fn new() -> Self {
            Self {
                items: std::sync::Mutex::default(),
                len: AtomicUsize::new(0),
            }
        }

        pub fn push(&self, item: T) {
            self.items.lock().unwrap().push_back(item);
            self.len.fetch_add(1, Relaxed);
        }

        pub fn pop(&self) -> Option<T> {
            let taken = self
                .len
                .fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
            taken
                .ok()
                .and_then(|_| self.items.lock().unwrap().pop_front())
        }

        pub fn len(&self) -> usize {
            self.len.load(Relaxed)
        }

        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }
    }
}

/// Hands one message to one sleeping thread. A message sent early waits for it.
pub struct Mailbox<T> {
    message: Mutex<Option<T>>,
    delivered: Condvar,
}

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        Self {
            message: Mutex::new(None),
            delivered: Condvar::default(),
        }
    }

    pub fn send(&self, message: T) {
        *self.message.lock() = Some(message);
        self.delivered.notify_one();
    }

    pub fn receive(&self) -> T {
        let mut slot = self.message.lock();
        loop {
            if let Some(message) = slot.take() {
                return message;
            }
            slot = self.delivered.wait(slot, None);
        }
    }

    pub fn receive_within(&self, limit: Nanos) -> Option<T> {
        let mut slot = self.message.lock();
        if slot.is_none() {
            let limit = std::time::Duration::from_nanos(limit);
            slot = self.delivered.wait(slot, Some(limit));
        }
        slot.take()
    }
}
