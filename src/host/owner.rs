//! The one value through which the pool can call the server for a client. Whatever safe code does
//! with it, the server sees its calls one at a time and in an order that it allows.

use std::cell::OnceCell;
use std::ffi::c_void;
use std::os::fd::RawFd;
use std::sync::Arc;

use super::handover::{self, Seat, Transfer};
use super::{census, guard, with_pool};
use crate::pool::{
    Handle, Idle, Look, Names, Nanos, Outcome, Refusal, Session, SessionView, Task, Timeouts,
};

/// A client of one family. The server keeps pointers to it until it has closed.
pub trait Client: SessionView + 'static {
    /// # Safety
    /// No other thread may be in one of these functions, and `Task::Login` is for the first
    /// call only. None may follow `Outcome::Closed`.
    unsafe fn serve(&self, task: Task) -> Outcome;
    /// # Safety
    /// As for `serve`, whose last outcome must have been `Outcome::Idle`.
    unsafe fn read_ahead(&self, may_keep_reply: bool, look: Look);
    /// # Safety
    /// As for `read_ahead`.
    unsafe fn park(&self, arm: &mut dyn FnMut(RawFd));
    /// # Safety
    /// As for `read_ahead`. The calling thread must be one of the pool's, between two requests.
    unsafe fn show_waiting(&self, waited: Nanos) -> Timeouts;
    /// # Safety
    /// As for `read_ahead`.
    unsafe fn is_cancelled(&self) -> bool;
    /// # Safety
    /// As for `read_ahead`.
    unsafe fn refuse(&self, refusal: Refusal, statement_at: usize) -> bool;
    /// # Safety
    /// As for `read_ahead`.
    unsafe fn names(&self) -> Names;
    fn take_text(&self) -> Option<Box<[u8]>>;
    /// What another release needs to take the session.
    fn seat(&self) -> Option<Seat>;
    /// Undoes what we have changed in the THD, but for its pointer to us.
    ///
    /// # Safety
    /// As for `read_ahead`. No other call may follow.
    unsafe fn let_go(&self);
    /// Whether the server has resumed the suspended command. True once for each time.
    fn take_resume(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Accepted,
    /// Seen only after a panic.
    Serving,
    Idle,
    Suspended,
    Closed,
}

pub struct Owner<C> {
    client: Arc<C>,
    stage: Stage,
}

impl<C: Client> Owner<C> {
    pub fn of(client: C) -> Box<dyn Session> {
        Box::new(Self {
            client: Arc::new(client),
            stage: Stage::Accepted,
        })
    }

    /// As `Pool::adopt`.
    pub fn adopt(
        client: impl FnOnce(Handle) -> C,
        has_request: bool,
        move_in: impl FnOnce(&C) -> Idle,
    ) -> bool {
        let made = OnceCell::new();
        let session = |handle| -> Box<dyn Session> {
            Box::new(Self {
                client: Arc::clone(made.get_or_init(|| Arc::new(client(handle)))),
                stage: Stage::Idle,
            })
        };
        let move_in = || {
            census::note_adoption();
            made.get().map(|it| move_in(it)).unwrap_or_default()
        };
        with_pool(|pool| pool.adopt(session, has_request, move_in)) == Some(true)
    }

    fn if_idle<R: Default>(&mut self, call: impl FnOnce(&C) -> R) -> R {
        match self.stage {
            Stage::Idle => call(&self.client),
            _ => R::default(),
        }
    }
}

impl<C: Client> Session for Owner<C> {
    fn serve(&mut self, task: Task) -> Outcome {
        let task = match (self.stage, task) {
            (Stage::Closed, _) => return Outcome::Closed,
            (Stage::Suspended, _) if !self.client.take_resume() => return Outcome::Suspended,
            (Stage::Accepted, _) => Task::Login,
            (Stage::Idle, Task::Expire) => Task::Expire,
            _ => Task::Request,
        };
        self.stage = Stage::Serving;
        // SAFETY: this is the client's only owner, and the stage has chosen the task.
        let outcome = unsafe { self.client.serve(task) };
        self.stage = match outcome {
            Outcome::Idle(_) => Stage::Idle,
            Outcome::Suspended => Stage::Suspended,
            Outcome::Closed => Stage::Closed,
        };
        outcome
    }

    fn read_ahead(&mut self, may_keep_reply: bool, look: Look) {
        // SAFETY: this is the only owner, and the client is idle.
        self.if_idle(|client| unsafe { client.read_ahead(may_keep_reply, look) });
    }

    fn park(&mut self, arm: &mut dyn FnMut(RawFd)) {
        // SAFETY: as in `read_ahead`.
        self.if_idle(|client| unsafe { client.park(arm) });
    }

    fn show_waiting(&mut self, waited: Nanos) -> Timeouts {
        // SAFETY: as in `read_ahead`. Only `serve` attaches a session to a thread, until it returns.
        self.if_idle(|client| unsafe { client.show_waiting(waited) })
    }

    fn is_cancelled(&mut self) -> bool {
        // SAFETY: as in `read_ahead`.
        self.if_idle(|client| unsafe { client.is_cancelled() })
    }

    fn refuse(&mut self, refusal: Refusal, statement_at: usize) -> bool {
        // SAFETY: as in `read_ahead`.
        self.if_idle(|client| unsafe { client.refuse(refusal, statement_at) })
    }

    fn names(&mut self) -> Names {
        // SAFETY: as in `read_ahead`.
        self.if_idle(|client| unsafe { client.names() })
    }

    fn take_text(&mut self) -> Option<Box<[u8]>> {
        self.client.take_text()
    }

    fn give(&mut self, idle: &Idle) -> bool {
        let seat = self.if_idle(C::seat);
        let Some((successor, seat)) = handover::successor().zip(seat) else {
            return false;
        };
        let giver = Arc::as_ptr(&self.client).cast_mut().cast();
        let transfer = Transfer::new(seat, idle, giver, let_go::<C>, release::<C>);
        // SAFETY: this is the only owner, and the client is idle.
        let is_taken = unsafe { (successor.take)(&transfer) };
        if is_taken {
            self.stage = Stage::Closed;
        }
        is_taken
    }

    fn view(&self) -> Arc<dyn SessionView> {
        self.client.clone()
    }
}

unsafe extern "C" fn let_go<C: Client>(client: *mut c_void) {
    // SAFETY: `give` is waiting for the successor, which makes this call once.
    guard(|| unsafe {
        Arc::increment_strong_count(client.cast::<C>());
        (*client.cast::<C>()).let_go();
    });
}

unsafe extern "C" fn release<C: Client>(client: *mut c_void) {
    // SAFETY: the count that `let_go` has added.
    guard(|| unsafe { Arc::decrement_strong_count(client.cast::<C>()) });
}

impl<C> Drop for Owner<C> {
    fn drop(&mut self) {
        if self.stage != Stage::Closed {
            // The server may still follow its pointers.
            std::mem::forget(self.client.clone());
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use parking_lot::Mutex;

    use super::*;

    /// Suspends at its login, and closes at its next call.
    #[derive(Default)]
    struct Recorder {
        tasks: Mutex<Vec<Task>>,
        is_resumed: AtomicBool,
    }

    impl SessionView for Recorder {
        fn is_resident(&self) -> bool {
            false
        }

        fn id(&self) -> u64 {
            0
        }

        fn has_hung_up(&self) -> bool {
            false
        }

        fn interrupt(&self) {}
    }

    impl Client for Recorder {
        unsafe fn serve(&self, task: Task) -> Outcome {
            self.tasks.lock().push(task);
            match task {
                Task::Login => Outcome::Suspended,
                _ => Outcome::Closed,
            }
        }

        fn take_text(&self) -> Option<Box<[u8]>> {
            None
        }

        fn seat(&self) -> Option<Seat> {
            panic!("it is never idle")
        }

        unsafe fn let_go(&self) {
            panic!("it is never idle")
        }

        unsafe fn read_ahead(&self, _: bool, _: Look) {
            panic!("it is never idle")
        }

        unsafe fn park(&self, _: &mut dyn FnMut(RawFd)) {
            panic!("it is never idle")
        }

        unsafe fn show_waiting(&self, _: Nanos) -> Timeouts {
            panic!("it is never idle")
        }

        unsafe fn is_cancelled(&self) -> bool {
            panic!("it is never idle")
        }

        unsafe fn refuse(&self, _: Refusal, _: usize) -> bool {
            panic!("it is never idle")
        }

        unsafe fn names(&self) -> Names {
            panic!("it is never idle")
        }

        fn take_resume(&self) -> bool {
            self.is_resumed.swap(false, Relaxed)
        }
    }

    fn owner() -> (Owner<Recorder>, Arc<Recorder>) {
        let (client, stage) = (Arc::new(Recorder::default()), Stage::Accepted);
        let same = client.clone();
        (Owner { client, stage }, same)
    }

    #[test]
    fn calls_in_a_wrong_order_do_not_reach_the_server() {
        let (mut owner, client) = owner();
        let misuse = |owner: &mut Owner<Recorder>| {
            for task in [Task::Expire, Task::Login, Task::Request] {
                owner.read_ahead(true, &mut |_| Default::default());
                assert!(!owner.give(&Idle::default()));
                owner.park(&mut |_| {});
                owner.show_waiting(0);
                assert!(!owner.is_cancelled() && !owner.refuse(Refusal::Cancelled, 0));
                owner.names();
                owner.serve(task);
            }
        };
        misuse(&mut owner);
        assert_eq!(*client.tasks.lock(), [Task::Login]);
        client.is_resumed.store(true, Relaxed);
        misuse(&mut owner);
        assert_eq!(*client.tasks.lock(), [Task::Login, Task::Request]);
        drop(owner);
        assert_eq!(Arc::strong_count(&client), 1);
    }

    #[test]
    fn an_open_client_outlives_its_owner() {
        let (mut owner, client) = owner();
        owner.serve(Task::Login);
        drop(owner);
        assert_eq!(Arc::strong_count(&client), 2);
    }
}
