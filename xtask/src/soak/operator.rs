//! Changes every variable that the server lists, and now and then changes the release.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Mutex,
};

use anyhow::{Error, Result, bail, ensure};
use fastrand::Rng;
use sluice_clients::{Client, Endpoint};
use sluice_harness::{Server, ServerKind, mysql, wait_until};

use super::round::{Round, lock};

const PLUGIN_EXISTS: [u16; 2] = [1125, 1968];
const WRONG_VALUE_OR_TYPE: [u16; 2] = [1231, 1232];
const READ_ONLY: u16 = 1238;

/// These must meet all the rest, so they have every other turn.
const FAVOURITES: [&str; 4] = [
    "user_limits",
    "statement_limits",
    "queue_timeout",
    "enabled",
];

const RELEASES: [&str; 2] = [env!("CARGO_PKG_VERSION"), "9.0.2"];

const MOST_GROUPS: u32 = 8;

/// So few stay changed that the pool is mostly enabled.
const MOST_CHANGED: usize = 4;

/// Flags and choices take small numbers too, and the server clamps what is out of range.
const NUMBERS: [u32; 9] = [0, 1, 2, 3, 8, 20, 100, 5000, u32::MAX];
const TEXTS: [&str; 7] = [
    "'root'",
    "'vandal'",
    "'vandal,root'",
    "'root=0'",
    "'root=2, vandal=1'",
    // The tellers' UPDATE.
    "'91c9fb8626d8590d=0'",
    "'91c9fb8626d8590d=1'",
];

/// More than this would be a hang, or a heap of descriptors, that the operator asked for.
fn ceiling(name: &str) -> u32 {
    match name {
        "thread_pool_size" => MOST_GROUPS,
        "thread_pool_transaction_delay" => 20,
        _ => u32::MAX,
    }
}

fn code(error: &Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(mysql::Error::MySqlError(error)) => Some(error.code),
        _ => None,
    }
}

struct Variable {
    name: String,
    /// Its value at the start.
    usual: String,
}

impl Variable {
    /// False if it is read-only.
    fn change(&self, server: &Server, random: &mut Rng) -> Result<bool> {
        let name = &self.name;
        let numbers = NUMBERS.iter().filter(|&&number| number <= ceiling(name));
        let mut values = Vec::from_iter(numbers.map(u32::to_string).chain(TEXTS.map(String::from)));
        random.shuffle(&mut values);
        for value in values {
            let Err(error) = server.set_global(name, value) else {
                let (_, now): (String, String) =
                    server.value(&format!("SHOW GLOBAL VARIABLES LIKE '{name}'"))?;
                if now != self.usual {
                    return Ok(true);
                }
                continue;
            };
            match code(&error) {
                Some(READ_ONLY) => return Ok(false),
                Some(code) if WRONG_VALUE_OR_TYPE.contains(&code) => {}
                _ => return Err(error),
            }
        }
        bail!("no value changes {name}")
    }

    fn restore(&self, server: &Server) -> Result<()> {
        match self.usual.parse::<u64>() {
            Ok(number) => server.set_global(&self.name, number),
            Err(_) => server.set_global(&self.name, format!("'{}'", self.usual)),
        }
    }
}

pub struct Variables {
    all: Vec<Variable>,
    /// The places in `all` of those whose turn has not come in this pass.
    turns: Mutex<Vec<usize>>,
    ever_changed: Mutex<BTreeSet<usize>>,
}

impl Variables {
    pub fn find(server: &Server) -> Result<Self> {
        let rows = server.rows(r"SHOW GLOBAL VARIABLES LIKE 'thread\_pool\_%'")?;
        ensure!(!rows.is_empty(), "the server lists no variable of the pool");
        let variable = |(name, usual)| Variable { name, usual };
        Ok(Self {
            all: rows.into_iter().map(variable).collect(),
            turns: Mutex::default(),
            ever_changed: Mutex::default(),
        })
    }

    pub fn coverage(&self) -> String {
        let changed = lock(&self.ever_changed);
        let others = (0..self.all.len()).filter(|place| !changed.contains(place));
        let others = Vec::from_iter(others.map(|place| self.all[place].name.as_str()));
        let (count, others) = (changed.len(), others.join(", "));
        format!("{count:9} variables changed; not changed: {others}")
    }

    /// Works through the admin port, since its own settings may hold up the pool. It leaves the
    /// plugin installed and the variables as they were.
    pub fn act(&self, round: &Round<'_>, random: &mut Rng) -> Result<()> {
        let server = round.server;
        let mut changed: VecDeque<&Variable> = VecDeque::new();
        let mut beats_to_reinstall = random.u32(..10);
        while round.amid_next_beat(random) {
            let kept = match beats_to_reinstall {
                0 => 0,
                _ => MOST_CHANGED - 1,
            };
            let mut expired = changed.split_off(kept.min(changed.len())).into_iter();
            expired.try_for_each(|variable| variable.restore(server))?;
            if beats_to_reinstall == 0 {
                reinstall(round, random)?;
                beats_to_reinstall = random.u32(..60);
                continue;
            }
            beats_to_reinstall -= 1;
            let favourites = (0..self.all.len()).filter(|&it| {
                FAVOURITES
                    .iter()
                    .any(|end| self.all[it].name.ends_with(end))
            });
            let favourite = random
                .choice(Vec::from_iter(favourites))
                .filter(|_| random.bool());
            let place = favourite.unwrap_or_else(|| self.next_turn(random));
            if self.all[place].change(server, random)? {
                changed.push_front(&self.all[place]);
                lock(&self.ever_changed).insert(place);
                round.tally.add("SET GLOBAL");
            }
        }
        changed.iter().try_for_each(|it| it.restore(server))
    }

    fn next_turn(&self, random: &mut Rng) -> usize {
        let mut turns = lock(&self.turns);
        if turns.is_empty() {
            turns.extend(0..self.all.len());
        }
        let any = random.usize(..turns.len());
        turns.swap_remove(any)
    }
}

fn reinstall(round: &Round<'_>, random: &mut Rng) -> Result<()> {
    let (server, release) = (round.server, RELEASES[random.usize(..RELEASES.len())]);
    let is_change = server.running_release()? != release;
    server.put_in_place(server.release_file(release)?)?;
    server.uninstall_plugin()?;
    for _ in 0..random.u32(..4) {
        round.amid_next_beat(random);
    }
    let _alone = (server.kind() == ServerKind::MySql8028).then(|| round.variables.write());
    install(server, release)?;
    round.tally.add(match is_change {
        true => "upgrades and rollbacks",
        false => "UNINSTALL and INSTALL of one release",
    });
    Ok(())
}

fn install(server: &Server, release: &str) -> Result<()> {
    // The server puts off an UNINSTALL until no statement uses one of the plugin's variables.
    wait_until("INSTALL succeeds", || match server.install_plugin() {
        Err(error) if code(&error).is_some_and(|code| PLUGIN_EXISTS.contains(&code)) => Ok(false),
        outcome => outcome.map(|()| true),
    })?;
    ensure!(
        server.running_release()? == release,
        "{release} does not run"
    );
    Ok(())
}

/// A release keeps each group that it has made. If chance made them late, they would look like a leak.
pub fn make_all_groups(server: &Server) -> Result<()> {
    for release in RELEASES {
        server.put_in_place(server.release_file(release)?)?;
        server.uninstall_plugin()?;
        install(server, release)?;
        let usual: u32 = server.value("SELECT @@global.thread_pool_size")?;
        server.set_global("thread_pool_size", MOST_GROUPS)?;
        let endpoint = Endpoint::local(server.port());
        let clients = Client::connect_many(&endpoint, 2 * MOST_GROUPS as usize)?;
        clients.into_iter().try_for_each(Client::quit)?;
        server.set_global("thread_pool_size", usual)?;
    }
    Ok(())
}
