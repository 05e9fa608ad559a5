//! Tells a session that its socket is being closed, and keeps it open while the pool uses its number.
//!
//! Galera closes other sessions' sockets with no callback. epoll then reports nothing, and the
//! number is soon another client's.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::vio::Vio;

/// By the address of the `Vio`, which is closed before it is freed.
static WATCHED: Mutex<BTreeMap<usize, Arc<Watch>>> = Mutex::new(BTreeMap::new());

pub struct Watch {
    is_open: Mutex<bool>,
    on_close: Box<dyn Fn() + Send + Sync>,
}

impl Watch {
    pub fn start(vio: Vio, on_close: Box<dyn Fn() + Send + Sync>) -> Arc<Self> {
        let is_open = Mutex::new(true);
        let watch = Arc::new(Self { is_open, on_close });
        WATCHED.lock().insert(vio.addr(), watch.clone());
        watch
    }

    pub fn while_open<R>(&self, action: impl FnOnce() -> R) -> Option<R> {
        let is_open = self.is_open.lock();
        is_open.then(action)
    }
}

pub fn forget(vio: Vio) {
    WATCHED.lock().remove(&vio.addr());
}

/// When this returns, the pool has done with the socket's number for good.
pub fn announce(vio: Vio) {
    let watch = WATCHED.lock().remove(&vio.addr());
    if let Some(watch) = watch {
        *watch.is_open.lock() = false;
        (watch.on_close)();
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::ptr::without_provenance_mut;
    use std::sync::mpsc::channel;
    use std::thread;

    use super::*;

    #[test]
    fn a_close_waits_for_the_use_in_progress_and_allows_no_other() {
        let vio = || without_provenance_mut(8);
        let (told, notices) = channel();
        let watch = Watch::start(vio(), Box::new(move || told.send(()).unwrap()));
        let closer = watch.while_open(|| {
            let closer = thread::spawn(move || announce(vio()));
            while !WATCHED.lock().is_empty() {
                thread::yield_now();
            }
            assert!(!closer.is_finished() && notices.try_recv().is_err());
            closer
        });
        closer.unwrap().join().unwrap();
        announce(vio());
        assert_eq!(notices.try_iter().count(), 1);
        assert_eq!(watch.while_open(|| ()), None);
    }
}
