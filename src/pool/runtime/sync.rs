//! Every primitive that the pool's protocols rest on, so that loom can swap in its own.

#[cfg(loom)]
pub use model::*;
#[cfg(not(loom))]
pub use real::*;
pub use std::sync::atomic::Ordering;

use super::effort;

#[cfg(not(loom))]
mod real {
    pub use parking_lot::MutexGuard;
    pub use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
    pub use std::thread_local;

    use crossbeam_deque::{Injector, Steal};
    use std::time::Duration;

    use crate::pool::runtime::effort::{self, Effort};

    #[derive(Default)]
    pub struct Mutex<T>(parking_lot::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(parking_lot::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            #[cfg(test)]
            crate::pool::tests::jitter::maybe_stall();
            effort::note(Effort::Lock);
            effort::note_write(self);
            self.0.lock()
        }

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock()
        }
    }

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
    }
}

#[cfg(loom)]
mod model {
    pub use loom::sync::MutexGuard;
    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};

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

        pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            self.0.try_lock().ok()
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

    /// loom cannot see inside crossbeam. This orders nothing in the model, so a missing fence shows.
    pub struct Fifo<T>(std::sync::Mutex<VecDeque<T>>);

    impl<T> Fifo<T> {
        pub fn new() -> Self {
            Self(std::sync::Mutex::default())
        }

        pub fn push(&self, item: T) {
            self.0.lock().unwrap().push_back(item);
        }

        pub fn pop(&self) -> Option<T> {
            self.0.lock().unwrap().pop_front()
        }
    }
}

/// A number that orders nothing, so loom need not explore it.
#[derive(Default)]
pub struct Hint(std::sync::atomic::AtomicU64);

impl Hint {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    /// Reads first, so that a steady value stays in its readers' caches.
    pub fn set(&self, value: u64) {
        if self.get() != value {
            effort::note_write(self);
            self.0.store(value, Ordering::Relaxed);
        }
    }

    /// Wraps round, and returns the value before.
    pub fn add(&self, more: u64) -> u64 {
        effort::note_write(self);
        self.0.fetch_add(more, Ordering::Relaxed)
    }

    pub fn raise_to(&self, least: u64) {
        effort::note_write(self);
        self.0.fetch_max(least, Ordering::Relaxed);
    }
}

/// What a parked thread is told.
#[derive(PartialEq, Eq)]
pub enum Order {
    Work,
    Exit,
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
}
