//! A pool on the fake server and the fake clock.

use super::*;
use crate::pool::runtime::Monitor;

pub struct World {
    pub pool: Pool,
    pub server: Arc<Server>,
    pub machine: Arc<Machine>,
    monitor: Monitor,
    clients: Vec<Arc<Client>>,
}

impl World {
    pub fn new(config: Config) -> Self {
        let machine = Arc::new(Machine::default());
        let server = Arc::new(Server {
            config: config.into(),
            timeout: TIMEOUT.into(),
            spawn_fault: Fault::default(),
            warnings: Default::default(),
            started: Default::default(),
            live_threads: AtomicUsize::new(0),
            has_successor: false.into(),
        });
        let pool = Pool::new(Box::new(server.clone()), Box::new(machine.clone()));
        pool.set_serving(true);
        Self {
            pool,
            server,
            machine,
            monitor: Monitor::default(),
            clients: Vec::new(),
        }
    }

    /// All clients are one user.
    pub fn cap(&self, limit: Option<usize>) {
        let user = Capped::User(Default::default());
        self.pool.set_limits(Limits(
            limit.map(|limit| (user, limit)).into_iter().collect(),
        ));
    }

    pub fn configure(&self, edit: impl FnOnce(&mut Config)) {
        edit(&mut self.server.config.write().unwrap());
    }

    pub fn connect(&mut self) -> Arc<Client> {
        self.connect_with(Priority::Auto)
    }

    /// Logs in on the calling thread, so the connection is parked on return.
    pub fn connect_with(&mut self, priority: Priority) -> Arc<Client> {
        let client = self.new_client(priority);
        let connection = runtime::enrol(&self.pool.0, |handle| self.session(&client, handle));
        runtime::log_in(&self.pool.0, &connection.unwrap());
        self.clients.push(client.clone());
        client
    }

    /// Goes the server's way, through the login threads.
    pub fn try_admit(&mut self) -> Option<Arc<Client>> {
        let client = self.new_client(Priority::Auto);
        self.pool
            .admit(|handle| self.session(&client, handle))
            .then(|| {
                self.clients.push(client.clone());
                client
            })
    }

    fn new_client(&self, priority: Priority) -> Arc<Client> {
        let (number, socket) = self.machine.new_socket();
        Arc::new(Client {
            number,
            server: self.server.clone(),
            socket,
            handle: OnceLock::new(),
            priority,
            dialogue: Mutex::default(),
            changed: Condvar::default(),
            release: Mailbox::new(),
            has_reply: AtomicBool::new(false),
            trap: Default::default(),
        })
    }

    fn session(&self, client: &Arc<Client>, handle: Handle) -> Box<dyn Session> {
        client.handle.get_or_init(|| handle);
        Box::new(FakeSession(client.clone(), self.machine.clone()))
    }

    /// Moves the clock and runs the monitor once. Returns how long it would then sleep.
    pub fn tick(&mut self, span: Nanos) -> Option<Nanos> {
        self.machine.advance(span);
        self.monitor.step(&self.pool.0)
    }

    /// Kills every client as a server does at shutdown, and checks that nothing is left.
    pub fn shut_down(mut self) -> Vec<String> {
        for client in &self.clients {
            client.kill(&self.pool);
            client.release();
        }
        self.pool.set_serving(false);
        let start = std::time::Instant::now();
        while self.tick(MILLISECOND).is_some() || self.server.live_threads.load(SeqCst) > 0 {
            assert!(
                start.elapsed().as_secs() < 30,
                "the pool does not drain: {:?}",
                self.pool.totals().threads()
            );
            #[cfg(loom)]
            thread::yield_now();
            #[cfg(not(loom))]
            crate::pool::tests::rig::pause();
        }
        let load = self.pool.0.context().load;
        let (runtime, queued) = (
            &self.pool.0,
            self.pool
                .totals()
                .queued(|it| it.high + it.low + it.dear + it.delayed),
        );
        assert_eq!(
            [load.engaged, load.open_groups, load.transactions, queued],
            [0; 4]
        );
        assert_eq!(
            (
                runtime.gauges.workers(),
                runtime.timers.next_due(),
                load.has_lock_waiters
            ),
            (0, None, false)
        );
        assert!(runtime.capping.caps.lock().is_unused());
        self.server.warnings.lock().unwrap().clone()
    }

    pub fn finish(self) {
        assert_eq!(self.shut_down(), [""; 0]);
    }
}
